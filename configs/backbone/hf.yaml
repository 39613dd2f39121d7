name: hf
model: null
layers: null
pretrained: true
