# @package _global_
# Validation accuracy on the demo set has stopped rising by then.
train:
  epochs: 4
stages:
  flow_2d:
    epochs: 10
    size: ${train.size}
