# @package _global_
recipe: gpu
blocks: [rgb, flow, idt, speeds, xclip, dinov2]
train:
  optimizer: adamw
  weight_decay: 0.05
  lr: 0.0002
  rgb_lr_factor: 0.3
  temporal_reach: 0.9
  dropout: {rgb: 0.5, flow: 0.3}
  epochs: 15
  size: 224
  chunks: 8
  stride: [3, 12]
# ImageNet weights know nothing of flow, so that stream gets a head start.
stages:
  flow_2d:
    backbone: {name: resnet}
    streams: [flow]
    epochs: 60
    lr: 0.0004
    chunks: 3
    stride: [5, 25]
  main: {}
test:
  size: 224
  chunks: 8
  max_stride: 12
  clips: 2
frozen:
  chunks: 2
  max_stride: null
  clips: 1
  flip: false
