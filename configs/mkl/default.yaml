C: [1.0, 10.0, 100.0]
weighting: held_out
