"""HOG, HOF and MBH histograms of square patches in one frame.

A pixel's eight directions fill one register. One row of an integral image of them moves down the frame, and each patch
reads it at its three edges.
"""

from itertools import accumulate
from typing import Any

import numpy as np

from actionfuse.motion.lanes import LANES, floats, integers, load, maximum, minimum, prefetch, root, store, total, where
from actionfuse.motion.trajectories import HISTOGRAM_SIZES, STEPS, TIME_CELLS
from actionfuse.plumbing.compiled import compiled, inlined

PATCH, CELL = 32, 16
DIRECTIONS = LANES
STILL_FLOW = 0.4
SMOOTHING = 0.05
HOG, HOF = 0, 1  # then MBHx and MBHy
CELL_STEPS = STEPS // TIME_CELLS
# A track's values: for each type in turn, time cell, x cell, y cell and bin. HOF has a ninth bin for no motion.
TYPE_STARTS = (0, *accumulate(HISTOGRAM_SIZES.values()))
TRACK_VALUES = TYPE_STARTS[-1]
# Sums are integers, which may wrap around: a cell's total is exact, whichever other patches were asked for.
UNIT, LARGEST_WEIGHT = 2**14, 510
AHEAD = 12  # patches; their sums are scattered, and are fetched this early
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


def add_histograms(greys: list[np.ndarray], flows: list[np.ndarray], patches: np.ndarray, sums: np.ndarray) -> None:
    """Add each patch's rooted, normalised histograms to the mean of a time cell in `sums` (tracks, TRACK_VALUES).

    `patches` is int32 (n, 5): the centre's x and y, the level, the track and the time cell. They are shifted to lie
    in their level's frame.
    """
    for level, (grey, flow) in enumerate(zip(greys, flows, strict=True)):
        arranged, firsts, blocks = _arrange(patches, level, *grey.shape)
        if len(arranged):
            _describe(grey, flow, arranged, firsts, blocks, sums)


def split_types(sums: np.ndarray) -> dict[str, np.ndarray]:
    return {name: sums[:, TYPE_STARTS[k] : TYPE_STARTS[k + 1]] for k, name in enumerate(HISTOGRAM_SIZES)}


@compiled
def _describe(
    grey: np.ndarray, flow: np.ndarray, patches: np.ndarray, firsts: np.ndarray, blocks: np.ndarray, sums: np.ndarray
) -> None:
    height, width = grey.shape
    room = width + 2 * LANES
    integral, stills = np.empty((room, DIRECTIONS), np.int32), np.empty(room, np.float32)
    edges, still_edges = (
        np.empty((len(patches), 3, 2, DIRECTIONS), np.int32),
        np.empty((len(patches), 3, 2), np.float32),
    )
    vectors, weights, entries = np.zeros((2, room), np.float32), np.empty(room, np.float32), np.empty(room, np.int32)
    for kind in range(len(TYPE_STARTS) - 1):
        for x in range(room):
            store(integral, (x, 0), 0)
            stills[x] = 0
        component = flow[max(kind - 2, 0)]
        for row in range(height + 1):
            for edge in range(3):
                top = row - edge * CELL + PATCH
                for patch in range(firsts[top], firsts[top + 1]):
                    for half in range(2):
                        x = patches[np.uint64(patch), 0] + half * CELL
                        store(edges, (patch, edge, half, 0), load(integral, (x + CELL, 0)) - load(integral, (x, 0)))
                        if kind == HOF:
                            still_edges[np.uint64(patch), edge, half] = total(
                                load(stills, (x,)) + load(stills, (x + LANES,))
                            )
            if blocks[row, 0] < 0:
                continue
            if kind == HOF:
                _copy_row(flow, row, vectors)
            elif kind == HOG:
                _gradient(grey, row, vectors)
            else:
                _gradient(component, row, vectors)
            _weigh(vectors, blocks, row, kind == HOF, weights, entries, stills)
            _integrate(weights, entries, blocks, row, integral)
        _normalise(edges, still_edges, kind, patches, sums)


@compiled
def _arrange(patches: np.ndarray, level: int, height: int, width: int) -> tuple[np.ndarray, ...]:
    """Sort a level's patches by their top, and find the pixels that they cover; others would cancel out.

    Returns:
        Each patch's left edge, track and time cell; for each top + PATCH, its first patch; and for each row of the
        frame, the x of its covered registers, closed by -1.
    """
    across = width // LANES + 1
    firsts, changes = np.empty(height + PATCH + 3, np.int32), np.empty((height + 2, across), np.int32)
    firsts[:] = 0
    changes[:] = 0
    chosen, count = np.empty(len(patches), np.int32), 0
    for patch in range(len(patches)):
        chosen[np.uint64(count)] = patch
        count += patches[patch, 2] == level
    for patch in chosen[:count]:
        x, y = _corner(patches, patch, height, width)
        firsts[y + PATCH + 2] += 1
        for block in range(PATCH // LANES + 1):
            changes[y, x // LANES + block] += 1
            changes[y + PATCH, x // LANES + block] -= 1
    for y in range(1, len(firsts)):
        firsts[y] += firsts[y - 1]
    arranged = np.empty((count, 3), np.int32)
    for patch in chosen[:count]:
        x, y = _corner(patches, patch, height, width)
        place = firsts[y + PATCH + 1]
        arranged[place, 0], arranged[place, 1], arranged[place, 2] = x, patches[patch, 3], patches[patch, 4]
        firsts[y + PATCH + 1] += 1
    blocks = np.empty((height + 1, across + 1), np.int32)
    for y in range(height + 1):
        found = 0
        for block in range(across):
            changes[y + 1, block] += changes[y, block]
            blocks[y, np.uint64(found)] = block * LANES
            found += changes[y, block] > 0
        blocks[y, found] = -1
    return arranged, firsts, blocks


@inlined
def _corner(patches: np.ndarray, patch: int, height: int, width: int) -> tuple[int, int]:
    return max(min(patches[patch, 0] - CELL, width - PATCH), 0), max(min(patches[patch, 1] - CELL, height - PATCH), 0)


@inlined
def _copy_row(flow: np.ndarray, row: int, out: np.ndarray) -> None:
    width = flow.shape[2]
    for start in range(0, width, LANES):
        x = min(start, width - LANES)
        store(out, (0, x), load(flow, (0, row, x)))
        store(out, (1, x), load(flow, (1, row, x)))
        prefetch(flow, (0, row + 2, x))
        prefetch(flow, (1, row + 2, x))


@inlined
def _gradient(image: np.ndarray, row: int, out: np.ndarray) -> None:
    """Central differences along one row, and zero across the frame's edge."""
    height, width = image.shape
    reach = 1 if 0 < row < height - 1 else 0
    for start in range(0, width, LANES):
        x, inner = min(start, width - LANES), min(start, width - LANES - 2)
        store(out, (0, inner + 1), floats(load(image, (row, inner + 2))) - load(image, (row, inner)))
        store(out, (1, x), floats(load(image, (row + reach, x))) - load(image, (row - reach, x)))
        prefetch(image, (row + 3, x))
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
            x = np.int64(np.uint32(first)) + lane
            store(integral, (x, 0), load(integral, (x, 0)) + running)
            running += integers(load(VOTES, (0, entries[x])) * weights[x])


@inlined
def _normalise(edges: np.ndarray, still_edges: np.ndarray, kind: int, patches: np.ndarray, sums: np.ndarray) -> None:
    """A cell's sums are the difference between the edges above and below it."""
    bins, smoothing = DIRECTIONS + (kind == HOF), np.float32(SMOOTHING * UNIT)
    for patch in range(len(edges)):
        ahead = min(patch + AHEAD, len(patches) - 1)
        for line in range(3):
            prefetch(sums, (patches[ahead, 1], TYPE_STARTS[kind] + 4 * patches[ahead, 2] * bins + 16 * line))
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
        scale, track = np.float32(1 / CELL_STEPS**2) / whole, np.uint64(patches[patch, 1])
        for cell in range(4):
            first = TYPE_STARTS[kind] + (4 * patches[patch, 2] + cell) * bins
            store(sums, (track, first), load(sums, (track, first)) + root(cells[cell] * scale))
            if kind == HOF:
                count = still_edges[patch, cell % 2 + 1, cell // 2] - still_edges[patch, cell % 2, cell // 2]
                sums[track, np.uint64(first + DIRECTIONS)] += np.sqrt((np.float32(UNIT) * count + smoothing) * scale)


@inlined
def _cell(edges: np.ndarray, patch: int, x: int, y: int) -> Any:
    return floats(load(edges, (patch, y + 1, x, 0)) - load(edges, (patch, y, x, 0))) + SMOOTHING * UNIT
