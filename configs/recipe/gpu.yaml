# @package _global_
recipe: gpu
blocks: [rgb, flow, idt, dinov2]
train:
  epochs: 30
  lr: 0.005
  size: 224
  chunks: 8
  stride: [3, 12]
  device_batch: 8
  dropout: {rgb: 0.5, flow: 0.5}
test:
  size: 224
  chunks: 8
  max_stride: 12
