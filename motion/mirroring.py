"""Descriptors as they would be in the video's mirror image."""

import numpy as np

from actionfuse.motion.histograms import DIRECTIONS
from actionfuse.motion.trajectories import STEPS, TIME_CELLS


def mirror_descriptors(name: str, descriptors: np.ndarray) -> np.ndarray:
    """Swap left and right in descriptors (N, d) of the named type."""
    if name == "trajectory":
        return descriptors * np.tile(np.array([-1, 1], np.float32), STEPS)
    columns = np.arange(descriptors.shape[1]).reshape(TIME_CELLS, 2, 2, -1)[:, ::-1]
    # A mirror negates each vector's x. It also negates dx itself, so for dx's gradient that leaves y negated.
    opposite = 0 if name == "mbhx" else DIRECTIONS // 2
    columns[..., :DIRECTIONS] = columns[..., (opposite - np.arange(DIRECTIONS)) % DIRECTIONS]
    return descriptors[:, columns.ravel()]
