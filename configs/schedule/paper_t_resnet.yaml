# @package _global_
defaults:
  - /schedule/flow_2d@stages.flow_2d
  - _self_

train:
  chunks: 16
  crop: anywhere
  mirror_short: true
stages:
  rgb:
    streams: [rgb]
    epochs: 40
    lr: 0.01
    lr_drops: [20, 30]
    batch_size: 256
  flow:
    streams: [flow]
test:
  chunks: 16
