"""A Gaussian blur and a bilinear resize as one separable filter, which is evaluated only at the new pixels."""

from functools import lru_cache

import cv2
import numpy as np

from actionfuse.motion.lanes import LANES, floats, load, permute, store
from actionfuse.plumbing.compiled import compiled, inlined

ROWS = 4  # are made together, which shares each weight among four sums


def shrink(image: np.ndarray, scale: float, shape: tuple[int, ...]) -> np.ndarray:
    """Float32 (H, W) at a `shape` that is about `scale` times smaller, blurred enough not to alias."""
    sigma, small = (scale - 1) / 2, np.empty(shape, np.float32)
    _resample(image, *_filters(image.shape, shape, max(3, round(5 * sigma) | 1), sigma), small)
    return small


def enlarge_flow(flow: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The same motion (2, H, W) on a grid that is at least 7/6 times as fine, in that grid's pixels."""
    return _enlarge(flow, *shape)


@compiled
def _enlarge(flow: np.ndarray, height: int, width: int) -> np.ndarray:
    _, rows, columns = flow.shape
    large, line = np.empty((2, height, width), np.float32), np.empty(columns + LANES, np.float32)
    store(line, (columns,), 0)
    lefts, shares = np.empty(width, np.int32), np.empty(width, np.float32)
    for x in range(width):
        lefts[x], shares[x] = _source(x, width, columns)
    for k in range(2):
        gain = height / rows if k else width / columns
        for y in range(height):
            top, share = _source(y, height, rows)
            for start in range(0, columns, LANES):
                x = min(start, columns - LANES)
                above, below = load(flow, (k, top, x)), load(flow, (k, min(top + 1, rows - 1), x))
                store(line, (x,), above * (gain - gain * share) + below * (gain * share))
            for start in range(0, width, LANES):
                x = min(start, width - LANES)
                first = lefts[np.uint64(x)]
                pixels, sources = load(line, (first,)), load(lefts, (x,)) - first
                left, right = permute(pixels, sources), permute(pixels, sources + 1)
                store(large, (k, y, x), left + (right - left) * load(shares, (x,)))
    return large


@inlined
def _source(pixel: int, size: int, length: int) -> tuple[int, float]:
    place = min(max((pixel + 0.5) * length / size - 0.5, 0), length - 1)
    return int(place), place - int(place)


@lru_cache(64)
def _filters(source: tuple[int, ...], target: tuple[int, ...], taps: int, sigma: float) -> tuple[np.ndarray, ...]:
    blur = cv2.getGaussianKernel(taps, sigma).ravel()
    return *_groups(source[0], target[0], blur, ROWS), *_groups(source[1], target[1], blur, LANES)


def _groups(length: int, size: int, blur: np.ndarray, group: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, for each group of outputs: its first input, and the weights (inputs, group) from there on.

    The last group overlaps the one before it, so that it ends with the axis.
    """
    outputs = np.minimum(np.arange(0, size, group), size - group)[:, None] + np.arange(group)
    before, share = np.divmod(((outputs[..., None] + 0.5) * length / size - 0.5).clip(0, length - 1), 1)
    taps = (1 - share) * [*blur, 0] + share * [0, *blur]
    inputs = before.astype(np.int64) + np.arange(len(blur) + 1) - len(blur) // 2
    inputs = length - 1 - abs(length - 1 - abs(inputs))  # mirrored at both ends
    weights = np.zeros((len(outputs), np.ptp(inputs, (1, 2)).max() + 1, group), np.float32)
    firsts = np.minimum(inputs.min((1, 2)), length - weights.shape[1])
    groups, members = np.arange(len(outputs))[:, None, None], np.arange(group)[:, None]
    np.add.at(weights, (groups, inputs - firsts[groups], members), taps)
    return firsts, weights


@compiled
def _resample(
    image: np.ndarray,
    tops: np.ndarray,
    down: np.ndarray,
    lefts: np.ndarray,
    across: np.ndarray,
    out: np.ndarray,
) -> None:
    width = image.shape[1]
    lines = np.empty((ROWS, width), np.float32)
    for band in range(len(tops)):
        for start in range(0, width, LANES):
            x = min(start, width - LANES)
            a = b = c = d = floats(0)
            for k in range(down.shape[1]):
                pixels = floats(load(image, (tops[band] + k, x)))
                a, b = a + pixels * down[band, k, 0], b + pixels * down[band, k, 1]
                c, d = c + pixels * down[band, k, 2], d + pixels * down[band, k, 3]
            sums = a, b, c, d
            for row in range(ROWS):
                store(lines, (row, x), sums[row])
        top = min(band * ROWS, out.shape[0] - ROWS)
        for block in range(len(lefts)):
            a = b = c = d = floats(0)
            for k in range(across.shape[1]):
                weights, i = load(across, (block, k, 0)), np.uint64(lefts[block] + k)
                a, b = a + weights * lines[0, i], b + weights * lines[1, i]
                c, d = c + weights * lines[2, i], d + weights * lines[3, i]
            sums = a, b, c, d
            for row in range(ROWS):
                store(out, (top + row, min(block * LANES, out.shape[1] - LANES)), sums[row])
