# @package _global_
recipe: cpu
blocks: [rgb, flow, idt, dinov2]
data:
  flow_size: 128
train:
  epochs: 20
  lr: 0.005
  size: 112
  chunks: 3
  stride: [5, 15]
  dropout: {rgb: 0.5, flow: 0.5}
test:
  size: 112
  chunks: 3
  clips: 2
frozen:
  chunks: 8
  max_stride: null
  clips: 1
  flip: false
