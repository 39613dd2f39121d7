# @package _global_
defaults:
  - gpu
  - _self_

recipe: cpu
data:
  flow_size: 128
train:
  epochs: 8
  size: 112
  chunks: 3
  stride: [5, 15]
stages:
  flow_2d:
    epochs: 30
    chunks: 2
test:
  size: 112
  chunks: 3
  max_stride: 15
  clips: 3
