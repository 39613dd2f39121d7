backbone: {name: resnet}
streams: [rgb]
epochs: 40
lr: 0.01
lr_drops: [20, 30]
batch_size: 256
device_batch: 32
chunks: 1
