# Later entries win. The demo set comes last because it brings its own small sizes.
defaults:
  - actionfuse_schema
  - _self_
  - backbone: t_resnet
  - trainer: default
  - mkl: default
  - recipe: cpu
  - optional schedule: ${recipe}_${backbone}
  - data: demo
  - optional epochs: ${data}_${recipe}
