name: timm
model: null
weights: null
size: null
streams: [rgb, flow]
pretrained: true
