# @package _global_
blocks: [rgb, flow, idt]
fisher_components: 16
data:
  name: demo
  frame_size: 72
  flow_size: 72
train:
  size: 64
  chunks: 3
  stride: [3, 7]
test:
  size: 64
  chunks: 3
