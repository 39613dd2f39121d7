# @package _global_
defaults:
  - paper_resnet
  - _self_

stages:
  joint:
    backbone: {temporal_pooling: false}
    sum_positions: true
  pooled:
    epochs: 10
    lr: 0.0001
    lr_drops: [1]
    chunks: 11
    stride: [1, 15]
    sum_positions: true
