"""What tracking needs to know about one frame, at every scale."""

from dataclasses import dataclass

import cv2
import numpy as np

from actionfuse.motion.farneback import expand
from actionfuse.motion.histograms import PATCH

MOST_LEVELS = 8
CORNER_QUALITY = 0.001


@dataclass(frozen=True)
class Level:
    grey: np.ndarray
    texture: np.ndarray  # Corner strength, and zero where it is too weak to track.
    polynomials: np.ndarray


def level_scales(shape: tuple[int, ...]) -> list[float]:
    """Powers of sqrt(2), for as long as a patch fits."""
    return [scale for level in range(MOST_LEVELS) if min(shape) >= PATCH * (scale := 2 ** (level / 2))]


def level_shape(shape: tuple[int, ...], scale: float) -> tuple[int, int]:
    return round(shape[0] / scale), round(shape[1] / scale)


def build_pyramid(frame: np.ndarray) -> list[Level]:
    levels = []
    grey, precise = frame, frame.astype(np.float32)
    for scale in level_scales(frame.shape):
        size = level_shape(frame.shape, scale)[::-1]
        grey = cv2.resize(grey, size)
        strength = cv2.cornerMinEigenVal(grey, 3)
        _, texture = cv2.threshold(strength, CORNER_QUALITY * float(strength.max()), 0, cv2.THRESH_TOZERO)
        sigma = (scale - 1) / 2
        taps = max(3, round(5 * sigma) | 1)
        smooth = cv2.resize(cv2.GaussianBlur(precise, (taps, taps), sigma), size)
        levels.append(Level(grey, texture, expand(smooth)))
    return levels
