"""What settings, the cache and the networks must agree on."""

STREAMS = ("rgb", "flow")
NO_MOTION = 128  # in a stored flow field
