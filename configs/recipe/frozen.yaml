# @package _global_
defaults:
  - cpu
  - _self_

recipe: frozen
blocks: [xclip, dinov2, idt, speeds]
train:
  epochs: 0
stages:
  flow_2d:
    epochs: 0
test:
  size: 160
  chunks: 6
  clips: 1
