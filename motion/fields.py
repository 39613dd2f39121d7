"""Steps that coarse-to-fine flow methods take on a field of float32 (2, H, W)."""

import cv2
import numpy as np

from actionfuse.plumbing.compiled import compiled


def resize_flow(flow: np.ndarray, height: int, width: int) -> np.ndarray:
    """The same motion on a grid of another size, in that grid's pixels."""
    resized = np.empty((2, height, width), np.float32)
    cv2.resize(flow[0] * (width / flow.shape[2]), (width, height), resized[0])
    cv2.resize(flow[1] * (height / flow.shape[1]), (width, height), resized[1])
    return resized


@compiled
def median_flow(flow: np.ndarray) -> np.ndarray:
    """Remove outliers with the median of five column medians, which costs a fraction of the full 5x5 median."""
    _, height, width = flow.shape
    filtered, line = np.empty(flow.shape, np.float32), np.empty(width + 4, np.float32)
    for k in range(2):
        for row in range(height):
            a, b, c, d = max(row - 2, 0), max(row - 1, 0), min(row + 1, height - 1), min(row + 2, height - 1)
            for i in range(width):
                line[i + 2] = _median(flow[k, a, i], flow[k, b, i], flow[k, c, i], flow[k, d, i], flow[k, row, i])
            line[0] = line[1] = line[2]
            line[width + 3] = line[width + 2] = line[width + 1]
            for i in range(width):
                filtered[k, row, i] = _median(line[i], line[i + 1], line[i + 2], line[i + 3], line[i + 4])
    return filtered


@compiled
def _median(a: float, b: float, c: float, d: float, e: float) -> float:
    # Neither the least nor the greatest of four values can be the median of five.
    f, g = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(f, g), min(max(f, g), e))
