# @package _global_
# schedule/ holds the stages of each network. A backbone with no file there trains in one stage, as set here.
defaults:
  - override /mkl: paper

recipe: paper
blocks: [rgb, flow, idt]
fisher_components: 256
fisher_vocabulary: fitted
data:
  flip: true
  trajectories: 4000
  track_size: 256
  tracked_frames: null
  brighten: false
  val_fraction: 0.0
train:
  optimizer: sgd
  epochs: 80
  lr: 0.001
  lr_drops: [30, 60]
  batch_size: 128
  device_batch: 4
  chunks: 5
  stride: [5, 15]
  crop: border
test:
  size: 256
  chunks: 25
  max_stride: null
  clips: 1
