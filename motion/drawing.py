"""A picture of trajectories over a frame."""

import cv2
import numpy as np

from actionfuse.motion.trajectories import STEPS, Trajectories

TAIL, HEAD = (40, 230, 90), (255, 40, 40)
SUBPIXEL_BITS = 4


def draw_trajectories(frame_rgb: np.ndarray, trajectories: Trajectories, frame_index: int) -> np.ndarray:
    """A copy of the frame with each trajectory that passes through it: its path so far in green, its point in red.

    The frame is uint8 (H, W, 3), at the size at which the video was tracked.
    """
    if frame_rgb.dtype != np.uint8 or frame_rgb.ndim != 3 or frame_rgb.shape[2] != 3:
        raise ValueError(f"Expected a uint8 RGB frame of shape (H, W, 3), got {frame_rgb.dtype} {frame_rgb.shape}.")
    ages = frame_index - trajectories.last_frame + STEPS
    passing = (ages >= 0) & (ages <= STEPS)
    points = np.rint(trajectories.points[passing] * 2**SUBPIXEL_BITS).astype(np.int32)
    tails = [path[: age + 1] for path, age in zip(points, ages[passing], strict=True)]
    picture = frame_rgb.copy()
    cv2.polylines(picture, tails, False, TAIL, 1, cv2.LINE_AA, SUBPIXEL_BITS)
    for tail in tails:
        cv2.circle(picture, tail[-1].tolist(), 2**SUBPIXEL_BITS, HEAD, cv2.FILLED, cv2.LINE_AA, SUBPIXEL_BITS)
    return picture
