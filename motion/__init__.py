"""Optical flow, improved dense trajectories and Fisher vectors: arrays in, arrays out."""

from actionfuse.motion.tvl1_flow import tvl1

__all__ = ["tvl1"]
