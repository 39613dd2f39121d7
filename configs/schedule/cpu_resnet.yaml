# @package _global_
# On a few hundred videos, RGB gains from larger frames, and not from training more of it.
# Flow has much to learn, and a shallow network learns it as well in far less time.
backbone:
  rgb_stages: 1
  flow_depth: 18
train:
  size: 160
stages:
  flow_2d:
    size: 112
  main:
    classifier_lr_factor: 15
test:
  size: 160
  clips: 2
