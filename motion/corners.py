"""Where a frame has enough texture to be tracked (Shi and Tomasi 1994)."""

from typing import Any

import cv2
import numpy as np

from actionfuse.motion.lanes import LANES, floats, integers, load, maximum, root, store, where
from actionfuse.plumbing.compiled import compiled, inlined

QUALITY = 0.001


def trackable_texture(grey: np.ndarray) -> np.ndarray:
    """Each pixel's corner strength, float32 (H, W), and zero where it is below QUALITY times the frame's largest."""
    strength = np.empty(grey.shape, np.float32)
    largest = _smaller_eigenvalues(cv2.copyMakeBorder(grey, 2, 2, 2, 2, cv2.BORDER_REFLECT_101), strength)
    return cv2.threshold(strength, QUALITY * largest, 0, cv2.THRESH_TOZERO, strength)[1]


@compiled
def strongest_corners(texture: np.ndarray, side: int) -> np.ndarray:
    """The best corner (x, y) of each square cell that has one, float32 (n, 2)."""
    height, width = texture.shape
    corners, count = np.empty(((height // side) * (width // side), 2), np.float32), 0
    strengths, rows = np.empty(width, np.float32), np.empty(width, np.float32)
    for top in range(0, height - side + 1, side):
        for start in range(0, width, LANES):
            x, strongest, row = min(start, width - LANES), floats(0), floats(0)
            for y in range(top, top + side):
                strength = load(texture, (y, x))
                strongest, row = maximum(strength, strongest), where(strength > strongest, y, row)
            store(strengths, (x,), strongest)
            store(rows, (x,), row)
        for left in range(0, width - side + 1, side):
            best = left
            for x in range(left, left + side):
                if strengths[x] > strengths[best] or (strengths[x] == strengths[best] and rows[x] < rows[best]):
                    best = x
            if strengths[best] > 0:
                corners[count, 0], corners[count, 1] = best, rows[best]
                count += 1
    return corners[:count]


@compiled
def _smaller_eigenvalues(padded: np.ndarray, out: np.ndarray) -> float:
    """cv2.cornerMinEigenVal(grey, 3) up to a factor, keeping only three rows of products. Returns the largest."""
    height, width = out.shape
    products, sums = np.zeros((9, width + 2), np.float32), np.empty((3, width + 2), np.float32)
    largest = floats(0)
    for row in range(height + 2):
        newest, second, third = row % 3 * 3, (row + 1) % 3 * 3, (row + 2) % 3 * 3
        for start in range(0, width + 2, LANES):
            x = min(start, width + 2 - LANES)
            falling = _difference(padded, (row + 2, x + 2), (row, x))
            rising = _difference(padded, (row, x + 2), (row + 2, x))
            dx = floats(falling + rising + 2 * _difference(padded, (row + 1, x + 2), (row + 1, x)))
            dy = floats(falling - rising + 2 * _difference(padded, (row + 2, x + 1), (row, x + 1)))
            fresh = dx * dx, dx * dy, dy * dy
            for k in range(3):
                store(sums, (k, x), fresh[k] + load(products, (second + k, x)) + load(products, (third + k, x)))
                store(products, (newest + k, x), fresh[k])
        for start in range(0, width if row >= 2 else 0, LANES):
            x = min(start, width - LANES)
            xx, xy, yy = _three(sums, 0, x), _three(sums, 1, x), _three(sums, 2, x)
            strength = xx + yy - root((xx - yy) * (xx - yy) + 4 * xy * xy)
            store(out, (row - 2, x), strength)
            largest = maximum(largest, strength)
    store(sums, (0, 0), largest)
    result = sums[0, 0]
    for lane in range(LANES):
        result = max(result, sums[0, lane])
    return result


@inlined
def _difference(image: np.ndarray, one: tuple[int, int], other: tuple[int, int]) -> Any:
    return integers(load(image, one)) - integers(load(image, other))


@inlined
def _three(sums: np.ndarray, k: int, x: int) -> Any:
    return load(sums, (k, x)) + load(sums, (k, x + 1)) + load(sums, (k, x + 2))
