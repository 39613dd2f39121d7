# @package _global_
defaults:
  - /schedule/rgb_2d@stages.rgb_2d
  - /schedule/flow_2d@stages.flow_2d
