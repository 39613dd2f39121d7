"""HOG, HOF and MBH histograms of square patches in one frame.

A pixel's eight directions fill one register. One row of an integral image of them moves down the frame, and each patch
reads it at its three edges.
"""

import numpy as np

from actionfuse.motion.lanes import LANES, floats, integers, load, maximum, minimum, root, store, total, where
from actionfuse.plumbing.compiled import compiled, inlined

PATCH, CELL = 32, 16
DIRECTIONS = LANES
STILL_FLOW = 0.4
SMOOTHING = 0.05
HOG, HOF = 0, 1  # then MBHx and MBHy
# A patch's values: for each type in turn, x cell, y cell and bin. HOF has a ninth bin for no motion.
TYPE_STARTS, PATCH_VALUES = (0, 32, 68, 100), 132
# Sums are integers, which may wrap around: a cell's total is exact, whichever other patches were asked for.
UNIT, LARGEST_WEIGHT = 2**14, 510
QUARTER = 128  # rows of VOTES for each quarter turn


def _vote_table() -> np.ndarray:
    """For vectors around the diamond |x| + |y| = 1, from (0, -1) on: their length, shared between two directions."""
    place = np.arange(4 * QUARTER + 1) / QUARTER
    y = 1 - abs(place - 2)
    x = np.sign(2 - place) * (1 - abs(y))
    offsets = np.arctan2(y, x)[:, None] * DIRECTIONS / (2 * np.pi) - np.arange(DIRECTIONS)
    distances = abs((offsets + DIRECTIONS / 2) % DIRECTIONS - DIRECTIONS / 2)
    return (UNIT * np.hypot(x, y)[:, None] * np.maximum(1 - distances, 0)).astype(np.float32)


VOTES = _vote_table()


def patch_histograms(
    greys: list[np.ndarray], flows: list[np.ndarray], levels: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """The rooted, normalised histograms (n, 132) of patches at `centres` (n, 2), shifted to lie in their levels."""
    histograms = np.empty((len(centres), PATCH_VALUES), np.float32)
    for level, (grey, flow) in enumerate(zip(greys, flows, strict=True)):
        if len(rows := (levels == level).nonzero()[0]):
            _describe(grey.astype(np.float32), flow, centres, rows, histograms)
    return histograms


@compiled
def _describe(grey: np.ndarray, flow: np.ndarray, centres: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    height, width = grey.shape
    left, order, firsts, blocks = _arrange(centres, rows, height, width)
    room = width + 2 * LANES
    integral, stills = np.empty((room, DIRECTIONS), np.int32), np.empty(room, np.float32)
    edges, still_edges = np.empty((len(rows), 3, 2, DIRECTIONS), np.int32), np.empty((len(rows), 3, 2), np.float32)
    vectors, weights, entries = np.zeros((2, room), np.float32), np.empty(room, np.float32), np.empty(room, np.int32)
    for kind in range(len(TYPE_STARTS)):
        for x in range(room):
            store(integral, (x, 0), 0)
            stills[x] = 0
        image = grey if kind <= HOF else flow[kind - 2]
        for row in range(height + 1):
            for edge in range(3):
                top = row - edge * CELL + PATCH
                for patch in range(firsts[top], firsts[top + 1]):
                    for half in range(2):
                        x = left[np.uint64(patch)] + half * CELL
                        store(edges, (patch, edge, half, 0), load(integral, (x + CELL, 0)) - load(integral, (x, 0)))
                        if kind == HOF:
                            still_edges[np.uint64(patch), edge, half] = total(
                                load(stills, (x,)) + load(stills, (x + LANES,))
                            )
            if blocks[row, 0] < 0:
                continue
            if kind == HOF:
                _copy_row(flow, row, vectors)
            else:
                _gradient(image, row, vectors)
            _weigh(vectors, blocks, row, kind == HOF, weights, entries, stills)
            _integrate(weights, entries, blocks, row, integral)
        _normalise(edges, still_edges, kind, order, out)


@compiled
def _arrange(centres: np.ndarray, rows: np.ndarray, height: int, width: int) -> tuple[np.ndarray, ...]:
    """Sort the patches by their top, and find the pixels that they cover; others would cancel out.

    Returns:
        Each patch's left edge and its entry of `rows`; the first patch of each top + PATCH; and for each row of
        the frame the x of its covered registers, closed by -1.
    """
    count, across = len(rows), width // LANES + 1
    corners, firsts = np.empty((count, 2), np.int64), np.zeros(height + PATCH + 3, np.int64)
    changes = np.zeros((height + 1, across), np.int64)
    for patch in range(count):
        x = min(max(int(np.rint(centres[rows[patch], 0])) - CELL, 0), width - PATCH)
        y = min(max(int(np.rint(centres[rows[patch], 1])) - CELL, 0), height - PATCH)
        corners[patch, 0], corners[patch, 1] = x, y
        firsts[y + PATCH + 2] += 1
        for block in range(PATCH // LANES + 1):
            changes[y, x // LANES + block] += 1
            changes[y + PATCH, x // LANES + block] -= 1
    for y in range(1, len(firsts)):
        firsts[y] += firsts[y - 1]
    left, order = np.empty(count, np.int64), np.empty(count, np.int64)
    for patch in range(count):
        y = corners[patch, 1] + PATCH + 1
        left[firsts[y]], order[firsts[y]] = corners[patch, 0], rows[patch]
        firsts[y] += 1
    blocks, cover = np.empty((height + 1, across + 1), np.int64), np.zeros(across, np.int64)
    for y in range(height + 1):
        found = 0
        for block in range(across):
            cover[block] += changes[y, block]
            blocks[y, np.uint64(found)] = block * LANES
            found += cover[block] > 0
        blocks[y, found] = -1
    return left, order, firsts, blocks


@inlined
def _copy_row(flow: np.ndarray, row: int, out: np.ndarray) -> None:
    width = flow.shape[2]
    for start in range(0, width, LANES):
        x = min(start, width - LANES)
        store(out, (0, x), load(flow, (0, row, x)))
        store(out, (1, x), load(flow, (1, row, x)))


@inlined
def _gradient(image: np.ndarray, row: int, out: np.ndarray) -> None:
    """Central differences along one row, and zero across the frame's edge."""
    height, width = image.shape
    reach = 1 if 0 < row < height - 1 else 0
    for start in range(0, width, LANES):
        x, inner = min(start, width - LANES), min(start, width - LANES - 2)
        store(out, (0, inner + 1), load(image, (row, inner + 2)) - load(image, (row, inner)))
        store(out, (1, x), load(image, (row + reach, x)) - load(image, (row - reach, x)))
    out[0, 0] = out[0, width - 1] = 0


@inlined
def _weigh(
    vectors: np.ndarray,
    blocks: np.ndarray,
    row: int,
    is_flow: bool,
    weights: np.ndarray,
    entries: np.ndarray,
    stills: np.ndarray,
) -> None:
    """Write each vector as a multiple of an entry of VOTES. Flow that is too slow counts in `stills` instead."""
    for block in range(blocks.shape[1]):
        x = blocks[row, block]
        if x < 0:
            break
        dx, dy = load(vectors, (0, x)), load(vectors, (1, x))
        weight = abs(dx) + abs(dy)
        rise = dy * QUARTER / maximum(weight, 1e-20)
        store(entries, (x,), integers(where(dx > 0, QUARTER + 0.5 + rise, 3 * QUARTER + 0.5 - rise)) * DIRECTIONS)
        if is_flow:
            still = dx * dx + dy * dy <= STILL_FLOW**2
            store(stills, (x,), load(stills, (x,)) + floats(still))
            weight = where(still, 0, weight)
        store(weights, (x,), minimum(weight, LARGEST_WEIGHT))


@inlined
def _integrate(weights: np.ndarray, entries: np.ndarray, blocks: np.ndarray, row: int, integral: np.ndarray) -> None:
    """Each column gains the votes of the pixels to its left."""
    running = integers(0)
    for block in range(blocks.shape[1]):
        first = blocks[row, block]
        if first < 0:
            break
        for lane in range(LANES):
            x = np.uint64(first + lane)
            store(integral, (x, 0), load(integral, (x, 0)) + running)
            running += integers(load(VOTES, (0, entries[x])) * weights[x])


@inlined
def _normalise(edges: np.ndarray, still_edges: np.ndarray, kind: int, rows: np.ndarray, out: np.ndarray) -> None:
    """A cell's sums are the difference between the edges above and below it."""
    bins, smoothing = DIRECTIONS + (kind == HOF), np.float32(SMOOTHING * UNIT)
    for patch in range(len(edges)):
        cells = (
            _cell(edges, patch, 0, 0),
            _cell(edges, patch, 0, 1),
            _cell(edges, patch, 1, 0),
            _cell(edges, patch, 1, 1),
        )
        whole = total(cells[0] + cells[1] + cells[2] + cells[3])
        if kind == HOF:
            count = (
                still_edges[patch, 2, 0]
                - still_edges[patch, 0, 0]
                + (still_edges[patch, 2, 1] - still_edges[patch, 0, 1])
            )
            whole += np.float32(UNIT) * count + np.float32(4) * smoothing
        scale, row = np.float32(1) / whole, np.uint64(rows[patch])
        for cell in range(4):
            first = TYPE_STARTS[kind] + cell * bins
            store(out, (row, first), root(cells[cell] * scale))
            if kind == HOF:
                count = still_edges[patch, cell % 2 + 1, cell // 2] - still_edges[patch, cell % 2, cell // 2]
                out[row, first + DIRECTIONS] = np.sqrt((np.float32(UNIT) * count + smoothing) * scale)


@inlined
def _cell(edges: np.ndarray, patch: int, x: int, y: int) -> object:
    return floats(load(edges, (patch, y + 1, x, 0)) - load(edges, (patch, y, x, 0))) + SMOOTHING * UNIT
