# @package _global_
defaults:
  - paper_resnet
  - _self_

stages:
  joint:
    epochs: 25
    lr_drops: [10, 15, 20]
    stride: [5, 35]
    dropout: {flow: 0.8}
    sum_positions: true
