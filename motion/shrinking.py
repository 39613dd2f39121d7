"""A Gaussian blur and a bilinear resize as one filter, which is evaluated only where the small image has a pixel."""

from functools import lru_cache

import cv2
import numpy as np

from actionfuse.motion.lanes import LANES, floats, load, store, total
from actionfuse.plumbing.compiled import compiled


def shrink(image: np.ndarray, scale: float) -> np.ndarray:
    """Float32 (H, W), made `scale` times smaller and blurred enough not to alias."""
    if scale == 1:
        return cv2.GaussianBlur(image, (3, 3), 0)
    return _filter(image, *_weights(image.shape[0], scale, 1), *_weights(image.shape[1], scale, LANES))


@lru_cache(256)
def _weights(length: int, scale: float, multiple: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, each output's first input and its weights, whose count is rounded up to a `multiple`."""
    sigma = (scale - 1) / 2
    blur = cv2.getGaussianKernel(max(3, round(5 * sigma) | 1), sigma).ravel()
    size = round(length / scale)
    before, share = np.divmod((np.arange(size) + 0.5) * length / size - 0.5, 1)
    taps = np.outer(1 - share, [*blur, 0]) + np.outer(share, [0, *blur])
    inputs = before.astype(np.int64)[:, None] + np.arange(len(blur) + 1) - len(blur) // 2
    inputs = length - 1 - abs(length - 1 - abs(inputs))  # mirrored at both ends
    weights = np.zeros((size, -(-taps.shape[1] // multiple) * multiple), np.float32)
    firsts = np.minimum(inputs.min(1), length - weights.shape[1])
    np.add.at(weights, (np.arange(size)[:, None], inputs - firsts[:, None]), taps)
    return firsts, weights


@compiled
def _filter(image: np.ndarray, tops: np.ndarray, down: np.ndarray, lefts: np.ndarray, across: np.ndarray) -> np.ndarray:
    width = image.shape[1]
    small, line = np.empty((len(tops), len(lefts)), np.float32), np.empty(width, np.float32)
    for row in range(len(tops)):
        for start in range(0, width, LANES):
            x, blurred = min(start, width - LANES), floats(0)
            for k in range(down.shape[1]):
                blurred += load(image, (tops[row] + k, x)) * down[row, k]
            store(line, (x,), blurred)
        for x in range(len(lefts)):
            small[row, x] = total(load(line, (lefts[x],)) * load(across, (x, 0)))
        for k in range(LANES, across.shape[1], LANES):
            for x in range(len(lefts)):
                small[row, x] += total(load(line, (lefts[x] + k,)) * load(across, (x, k)))
    return small
