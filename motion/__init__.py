"""Optical flow, improved dense trajectories and Fisher vectors: arrays in, arrays out."""

from actionfuse.motion.drawing import draw_trajectories
from actionfuse.motion.fisher import FisherEncoder
from actionfuse.motion.tracker import Tracker, dense_trajectories
from actionfuse.motion.trajectories import Trajectories
from actionfuse.motion.tvl1_flow import tvl1

__all__ = ["FisherEncoder", "Tracker", "Trajectories", "dense_trajectories", "draw_trajectories", "tvl1"]
