# @package _global_
stages:
  flow_2d:
    epochs: 30
