"""What tracking needs to know about one frame, at every scale."""

from dataclasses import dataclass

import cv2
import numpy as np

from actionfuse.motion.corners import trackable_texture
from actionfuse.motion.farneback import expand
from actionfuse.motion.histograms import PATCH

MOST_LEVELS = 8


@dataclass(frozen=True)
class Level:
    grey: np.ndarray
    texture: np.ndarray  # Corner strength, and zero where it is too weak to track.
    polynomials: np.ndarray


def level_scales(shape: tuple[int, ...]) -> list[float]:
    """Powers of sqrt(2), for as long as a patch fits."""
    return [scale for level in range(MOST_LEVELS) if min(shape) >= PATCH * (scale := 2 ** (level / 2))]


def build_pyramid(frame: np.ndarray) -> list[Level]:
    levels = []
    grey, precise = frame, frame.astype(np.float32)
    for scale in level_scales(frame.shape):
        size = round(frame.shape[1] / scale), round(frame.shape[0] / scale)
        grey = cv2.resize(grey, size)
        sigma = (scale - 1) / 2
        taps = max(3, round(5 * sigma) | 1)
        smooth = cv2.resize(cv2.GaussianBlur(precise, (taps, taps), sigma), size)
        levels.append(Level(grey, trackable_texture(grey), expand(smooth)))
    return levels
