# @package _global_
defaults:
  - cpu
  - _self_

recipe: frozen
train:
  epochs: 0
