C: 1.0
weighting: margin
prune: false
calibration: shared
kernels:
  idt: rbf
