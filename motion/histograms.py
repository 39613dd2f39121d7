"""HOG, HOF and MBH histograms of square patches in one frame."""

from itertools import pairwise

import numpy as np

from actionfuse.plumbing.compiled import compiled

PATCH, CELL = 32, 16
DIRECTIONS = 8
STILL_FLOW = 0.4
SMOOTHING = 0.05
# A pixel's bins: HOG, HOF with its extra bin for no motion, MBHx and MBHy; padded to whole vector registers.
FIRST_BINS = (0, 8, 17, 25, 33)
STILL_BIN = 16
BINS = 48
# Sums are integers, which may wrap around: a cell's total is exact, whichever other patches were asked for.
UNIT, LARGEST_MAGNITUDE = 2**14, 500
# A patch's values: for each type in turn, x cell, y cell and bin.
TYPE_ENDS = tuple(4 * first for first in FIRST_BINS[1:])
_LAYOUT = np.concatenate(
    [
        np.arange(4 * BINS, dtype=np.uint32).reshape(2, 2, BINS).swapaxes(0, 1)[..., a:b]
        for a, b in pairwise(FIRST_BINS)
    ],
    axis=None,
)


def patch_histograms(grey: np.ndarray, flow: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The rooted, normalised histograms (n, 132) of the patches at `centres` (n, 2), shifted to lie in the frame."""
    height, width = grey.shape
    corners = np.rint(centres).astype(np.int64) - CELL
    left, top = corners[:, 0].clip(0, width - PATCH), corners[:, 1].clip(0, height - PATCH)
    edges = np.empty((len(centres), 3, 2 * BINS), np.uint32)
    _sweep(grey.astype(np.float32), flow, left, top, np.argsort(top), edges)
    histograms = np.empty((len(centres), TYPE_ENDS[-1]), np.float32)
    _normalise(edges, _LAYOUT, histograms)
    return histograms


@compiled
def _sweep(
    grey: np.ndarray, flow: np.ndarray, left: np.ndarray, top: np.ndarray, order: np.ndarray, edges: np.ndarray
) -> None:
    """Go down the frame adding each pixel to its column's bins. A patch totals its two halves at its three edges.

    Pixels outside all patches would cancel out, so a row is added only across the patches that cover it.
    """
    height, width = grey.shape
    starts, stops = np.full(height + 1, width), np.full(height + 1, 0)
    for patch in range(len(top)):
        for n in range(PATCH):
            y = np.uint64(top[patch] + n)
            starts[y], stops[y] = min(starts[y], left[patch]), max(stops[y], left[patch] + PATCH)
    columns = np.zeros(width * BINS, np.uint32)
    vectors, votes = np.empty((2, width), np.float32), np.empty((4, width), np.uint32)
    waiting = np.full(3, 0)
    for row in range(height + 1):
        for edge in range(3):
            while waiting[edge] < len(order) and top[order[waiting[edge]]] + edge * CELL == row:
                patch = order[waiting[edge]]
                _total_halves(columns, left[patch], edges, patch, edge)
                waiting[edge] += 1
        if starts[row] >= stops[row]:
            continue
        for kind in range(4):
            if kind == 1:
                for i in range(width):
                    vectors[0, i], vectors[1, i] = flow[0, row, i], flow[1, row, i]
            else:
                _gradient(grey if kind == 0 else flow[kind - 2], row, vectors)
            _vote(vectors, FIRST_BINS[kind], kind == 1, votes)
            for n in range(stops[row] - starts[row]):
                x = np.uint64(starts[row] + n)
                one, other = votes[0, x], votes[2, x]
                columns[one], columns[other] = columns[one] + votes[1, x], columns[other] + votes[3, x]


@compiled
def _total_halves(columns: np.ndarray, left: int, edges: np.ndarray, patch: int, edge: int) -> None:
    bins = edges.shape[2] // 2
    for half in range(2):
        first = (left + half * CELL) * BINS
        for i in range(bins):
            total = np.uint32(0)
            for column in range(CELL):
                total = np.uint32(total + columns[np.uint64(first + column * BINS + i)])
            edges[patch, edge, np.uint64(half * BINS + i)] = total


@compiled
def _gradient(image: np.ndarray, row: int, out: np.ndarray) -> None:
    """Central differences along one row, and zero across the frame's edge."""
    height, width = image.shape
    reach = 1 if 0 < row < height - 1 else 0
    out[0, 0] = out[0, width - 1] = 0
    for i in range(width - 2):
        out[0, i + 1] = image[row, i + 2] - image[row, i]
    for i in range(width):
        out[1, i] = image[row + reach, i] - image[row - reach, i]


@compiled
def _vote(vectors: np.ndarray, first_bin: int, is_flow: bool, votes: np.ndarray) -> None:
    """Share each vector's length between the two nearest directions. A pixel's votes: bin, weight, bin, weight."""
    for i in range(vectors.shape[1]):
        x, y = vectors[0, i], vectors[1, i]
        length = min(np.sqrt(x * x + y * y), np.float32(LARGEST_MAGNITUDE))
        angle = _eighths_of_turn(x, y)
        still = is_flow & (length <= np.float32(STILL_FLOW))
        share = np.float32(0) if still else angle - np.floor(angle)
        weight = np.float32(UNIT) if still else length * np.float32(UNIT)
        direction = np.int32(angle)
        votes[0, i] = i * BINS + (STILL_BIN if still else first_bin + direction % DIRECTIONS)
        votes[2, i] = i * BINS + first_bin + (direction + 1) % DIRECTIONS
        votes[1, i], votes[3, i] = np.int32(weight - weight * share), np.int32(weight * share)


@compiled
def _eighths_of_turn(x: np.float32, y: np.float32) -> np.float32:
    """atan2(y, x) on a scale of 0 to 8, to within 0.1 degree, in a form that can be vectorised."""
    slope = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + np.float32(1e-20))
    angle = slope + slope * (np.float32(1) - slope) * (np.float32(0.3116) + np.float32(0.0844) * slope)
    angle = np.float32(2) - angle if abs(y) > abs(x) else angle
    angle = np.float32(4) - angle if x < 0 else angle
    return np.float32(8) - angle if y < 0 else angle


@compiled
def _normalise(edges: np.ndarray, layout: np.ndarray, histograms: np.ndarray) -> None:
    """A cell's sums are the difference between the edges above and below it."""
    cells = np.empty(4 * BINS, np.float32)
    for patch in range(len(edges)):
        for lower in range(2):
            for i in range(edges.shape[2]):
                sums = np.int32(edges[patch, lower + 1, i] - edges[patch, lower, i])
                cells[np.uint64(lower * 2 * BINS + i)] = np.float32(sums) + np.float32(SMOOTHING * UNIT)
        for kind in range(4):
            start, stop = 4 * FIRST_BINS[kind], 4 * FIRST_BINS[kind + 1]
            total = np.float32(0)
            for n in range(stop - start):
                total += cells[layout[np.uint64(start + n)]]
            scale = np.float32(1) / total
            for n in range(stop - start):
                place = np.uint64(start + n)
                histograms[patch, place] = cells[layout[place]] * scale
        for i in range(histograms.shape[1]):
            histograms[patch, i] = np.sqrt(histograms[patch, i])
