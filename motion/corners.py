"""Where a frame has enough texture to be tracked (Shi and Tomasi 1994)."""

import cv2
import numpy as np

from actionfuse.plumbing.compiled import compiled

QUALITY = 0.001


def trackable_texture(grey: np.ndarray) -> np.ndarray:
    """Each pixel's corner strength, float32 (H, W), and zero where it is below QUALITY times the frame's largest."""
    strength = np.empty(grey.shape, np.float32)
    _smaller_eigenvalues(cv2.copyMakeBorder(grey, 2, 2, 2, 2, cv2.BORDER_REFLECT_101), strength)
    return cv2.threshold(strength, QUALITY * float(strength.max()), 0, cv2.THRESH_TOZERO, strength)[1]


@compiled
def _smaller_eigenvalues(padded: np.ndarray, out: np.ndarray) -> None:
    """cv2.cornerMinEigenVal(grey, 3) up to a factor, in one pass that keeps three rows of gradient products."""
    height, width = out.shape
    products, sums = np.empty((3, 3, width + 2), np.int32), np.empty((3, width + 2), np.int32)
    for row in range(height + 2):
        slot = row % 3
        for i in range(width + 2):
            falling = np.int32(padded[row + 2, i + 2]) - np.int32(padded[row, i])
            rising = np.int32(padded[row, i + 2]) - np.int32(padded[row + 2, i])
            dx = falling + rising + 2 * (np.int32(padded[row + 1, i + 2]) - np.int32(padded[row + 1, i]))
            dy = falling - rising + 2 * (np.int32(padded[row + 2, i + 1]) - np.int32(padded[row, i + 1]))
            products[slot, 0, i], products[slot, 1, i], products[slot, 2, i] = dx * dx, dx * dy, dy * dy
        if row < 2:
            continue
        for k in range(3):
            for i in range(width + 2):
                sums[k, i] = products[0, k, i] + products[1, k, i] + products[2, k, i]
        for i in range(width):
            xx = np.float32(np.int32(sums[0, i] + sums[0, i + 1] + sums[0, i + 2]))
            xy = np.float32(np.int32(sums[1, i] + sums[1, i + 1] + sums[1, i + 2]))
            yy = np.float32(np.int32(sums[2, i] + sums[2, i + 1] + sums[2, i + 2]))
            out[row - 2, i] = xx + yy - np.sqrt((xx - yy) * (xx - yy) + np.float32(4) * xy * xy)
