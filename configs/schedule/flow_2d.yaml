backbone: {name: resnet}
streams: [flow]
epochs: 400
lr: 0.01
lr_drops: [100, 200, 300]
batch_size: 128
device_batch: 32
dropout: {flow: 0.8}
chunks: 1
crop: corners
mirror_short: false
