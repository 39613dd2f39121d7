name: timm
model: null
weights: null
size: null
pretrained: true
