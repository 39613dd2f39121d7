"""What tracking needs to know about one frame, at every scale."""

from dataclasses import dataclass

import cv2
import numpy as np

from actionfuse.motion.corners import trackable_texture
from actionfuse.motion.farneback import expand
from actionfuse.motion.histograms import PATCH
from actionfuse.motion.matching import build_octaves
from actionfuse.motion.resampling import shrink

MOST_LEVELS = 8


@dataclass(frozen=True)
class Pyramid:
    """Each list has the finest level first."""

    greys: list[np.ndarray]
    textures: list[np.ndarray]  # Corner strength, and zero where it is too weak to track.
    polynomials: list[np.ndarray]
    octaves: list[np.ndarray]  # for matching the corners that give the camera's motion


def level_scales(shape: tuple[int, ...]) -> list[float]:
    """Powers of sqrt(2), for as long as a patch fits."""
    return [scale for level in range(MOST_LEVELS) if min(shape) >= PATCH * (scale := 2 ** (level / 2))]


def build_pyramid(frame: np.ndarray) -> Pyramid:
    """For a frame into which a patch fits."""
    scales, greys = level_scales(frame.shape), [frame.copy()]
    for scale in scales[1:]:
        greys.append(cv2.resize(greys[-1], (round(frame.shape[1] / scale), round(frame.shape[0] / scale))))
    polynomials = [expand(shrink(greys[0], scale, grey.shape)) for scale, grey in zip(scales, greys, strict=True)]
    return Pyramid(greys, [trackable_texture(grey) for grey in greys], polynomials, build_octaves(greys[0]))
