"""The camera's motion between two frames, as a homography."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from actionfuse.motion.corners import strongest_corners
from actionfuse.motion.matching import match_points
from actionfuse.plumbing.compiled import inlined

CELLS = 200
SMALLEST_CELL = 4
# A motion counts as the camera's only if this share of the frame's cells follows it; else it is an object's.
SMALLEST_SUPPORT = 0.2
TOLERANCE = 1.0

Homography = tuple[np.float32, ...]  # Row by row. Unlike an array's, a tuple's values can stay in registers.


def estimate_homography(previous: list[np.ndarray], following: list[np.ndarray], texture: np.ndarray) -> np.ndarray:
    """The map (3, 3) between two frames' octaves, or the identity if no motion is widely shared.

    `texture` (H, W) is each pixel's corner strength in `previous`, and zero where that is too weak to track.
    """
    side = min(max(SMALLEST_CELL, round(np.sqrt(texture.size / CELLS))), *texture.shape)
    # One vote per cell keeps a richly textured actor from outvoting a plain background.
    corners = strongest_corners(texture, side)
    needed = SMALLEST_SUPPORT * ((texture.shape[0] // side) * (texture.shape[1] // side))
    if len(corners) < needed:
        return np.eye(3)
    corners, moved = match_points(previous, following, corners)
    if len(corners) < needed:
        return np.eye(3)
    homography, inliers = cv2.findHomography(corners, moved, cv2.USAC_FAST, TOLERANCE, maxIters=200)
    if homography is None or inliers.sum() < needed or not _keeps_frame_in_front(homography, *texture.shape):
        return np.eye(3)
    return homography


def on_levels(homography: np.ndarray, shapes: list[tuple[int, ...]]) -> list[Homography]:
    """A frame's homography for each resized copy of it. The first shape is the frame's own."""
    there, back = _resizings(tuple(shapes))
    return [tuple(each) for each in (there @ homography @ back).astype(np.float32).reshape(-1, 9)]


@inlined
def follow_camera(homography: Homography, x: Any, y: Any) -> tuple[Any, Any]:
    """Where the camera's motion takes a point of float32, or lanes of points."""
    a, b, c, d, e, f, g, h, k = homography
    inverse = np.float32(1) / (g * x + (h * y + k))
    return (a * x + (b * y + c)) * inverse, (d * x + (e * y + f)) * inverse


@lru_cache(16)
def _resizings(shapes: tuple[tuple[int, ...], ...]) -> tuple[np.ndarray, np.ndarray]:
    """The maps that take each pixel's centre from the first shape to each, and their inverses."""
    factors = np.divide(shapes, shapes[0])
    there = np.array([[[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]] for sy, sx in factors])
    return there, np.linalg.inv(there)


def _keeps_frame_in_front(homography: np.ndarray, height: int, width: int) -> bool:
    """A fit across a cut can send part of the frame towards infinity."""
    depths = homography[2] @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
    return bool(depths.min() > 0.5)
