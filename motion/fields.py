"""Steps that both coarse-to-fine flow methods take on a field of float32 (2, H, W)."""

import cv2
import numpy as np


def resize_flow(flow: np.ndarray, height: int, width: int) -> np.ndarray:
    """The same motion on a grid of another size, in that grid's pixels."""
    resized = np.empty((2, height, width), np.float32)
    cv2.resize(flow[0] * (width / flow.shape[2]), (width, height), resized[0])
    cv2.resize(flow[1] * (height / flow.shape[1]), (width, height), resized[1])
    return resized


def median_flow(flow: np.ndarray) -> np.ndarray:
    """Remove outliers with a 5x5 median of each component."""
    filtered = np.empty(flow.shape, np.float32)
    for component, out in zip(flow, filtered, strict=True):
        cv2.medianBlur(component, 5, out)
    return filtered
