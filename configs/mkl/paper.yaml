C: 1.0
weighting: margin
kernels:
  idt: rbf
