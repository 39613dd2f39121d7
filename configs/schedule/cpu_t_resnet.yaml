# @package _global_
defaults:
  - cpu_resnet
