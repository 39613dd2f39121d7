"""Farnebäck's optical flow (2003), measured relative to a known camera motion.

Each step goes down the frame once, so that its rows are still in the cache when the next filter needs them.
"""

from typing import Any

import numpy as np

from actionfuse.motion.camera import Homography, follow_camera
from actionfuse.motion.fields import median_flow
from actionfuse.motion.lanes import (
    LANES,
    first_lane,
    floats,
    lane_numbers,
    load,
    maximum,
    minimum,
    prefetch,
    store,
    where,
)
from actionfuse.motion.resampling import enlarge_flow
from actionfuse.plumbing.compiled import compiled, inlined

RADIUS, SIGMA = 5, 1.5
# From the finest level; the last entry serves all coarser ones. The fine levels start close to their answer.
ITERATIONS = (1, 1, 2)
REGULARISER = 1e-3  # Where there is no texture, this pulls the flow towards the camera's.
DAMPING = 0.005  # The same along a straight edge, as a share of the evidence across it.
EDGE_TRUST = 0.2  # Gained with each pixel of distance from the frame's edge, up to 1.
TERMS = 5  # of a polynomial: x, y, xx, yy and xy; and of the normal equations
MARGIN = 2  # rows of zeros around the polynomials, into which a look-up may reach
BAND, RING = 4, 16  # rows that are pooled together, and rows that are kept for it


def _polynomial_taps() -> np.ndarray:
    """The filters (3, taps) that fit the constant, linear and quadratic term under Gaussian weights, centre first."""
    x = np.arange(-RADIUS, RADIUS + 1)
    weights = np.exp(-0.5 * (x / SIGMA) ** 2)
    basis = np.stack([x**0, x, x**2 - np.average(x**2, weights=weights)])
    return (basis * weights / (basis**2 @ weights)[:, None])[:, RADIUS:].astype(np.float32)


TAPS = _polynomial_taps()


@compiled
def expand(image: np.ndarray) -> np.ndarray:
    """Fit a quadratic around each pixel of float32 (H, W): (H + 2 * MARGIN, TERMS, W in whole registers)."""
    height, width = image.shape
    stride = _whole(width)
    terms = np.empty((height + 2 * MARGIN, TERMS, stride), np.float32)
    for row in range(MARGIN):
        for term in range(TERMS):
            for x in range(0, stride, LANES):
                store(terms, (row, term, x), 0)
                store(terms, (height + MARGIN + row, term, x), 0)
    columns = np.zeros((3, stride + 2 * LANES), np.float32)
    for row in range(height):
        for start in range(0, width, LANES):
            x = min(start, width - LANES)
            centre = load(image, (row, x))
            level, slope, curve = centre * TAPS[0, 0], floats(0), centre * TAPS[2, 0]
            for k in range(1, RADIUS + 1):
                above, below = load(image, (max(row - k, 0), x)), load(image, (min(row + k, height - 1), x))
                level += (below + above) * TAPS[0, k]
                slope += (below - above) * TAPS[1, k]
                curve += (below + above) * TAPS[2, k]
            store(columns, (0, LANES + x), level)
            store(columns, (1, LANES + x), slope)
            store(columns, (2, LANES + x), curve)
        for power in range(3):
            store(columns, (power, 0), columns[power, LANES])
            store(columns, (power, LANES + width), columns[power, LANES + width - 1])
        y = row + MARGIN
        for x in range(0, width, LANES):
            slope, curve = _along(columns, 0, x, 1), _along(columns, 0, x, 2)
            store(terms, (y, 0, x), slope)
            store(terms, (y, 2, x), curve)
        for x in range(0, width, LANES):
            level, slope = _along(columns, 1, x, 0), _along(columns, 1, x, 1)
            store(terms, (y, 1, x), level)
            store(terms, (y, 4, x), slope)
        for x in range(0, width, LANES):
            store(terms, (y, 3, x), _along(columns, 2, x, 0))
    return terms


def residual_flows(
    previous: list[np.ndarray], following: list[np.ndarray], cameras: list[Homography], shapes: list[tuple[int, ...]]
) -> list[np.ndarray]:
    """For each level of two expanded pyramids, finest first, the flow (2, H, W) that remains beyond the camera's."""
    flows: list[np.ndarray] = []
    for level, shape in reversed(list(enumerate(shapes))):
        flow = enlarge_flow(flows[-1], shape) if flows else np.zeros((2, *shape), np.float32)
        for _ in range(ITERATIONS[min(level, len(ITERATIONS) - 1)]):
            _refine(previous[level], following[level], cameras[level], flow)
        flows.append(median_flow(flow))
    return flows[::-1]


@compiled
def _refine(before: np.ndarray, after: np.ndarray, camera: Homography, flow: np.ndarray) -> None:
    """Pool each pixel's equations with its neighbours' and solve them, in place."""
    _, height, width = flow.shape
    stride = _whole(width)
    equations = np.zeros((TERMS, stride + 2 * LANES), np.float32)
    ring, pooled = np.zeros((RING, TERMS * stride), np.float32), np.empty((BAND, TERMS * stride), np.float32)
    wanted = np.empty((3, stride), np.float32)
    for top in range(0, height, BAND):
        for row in range(top + RADIUS if top else 0, top + RADIUS + BAND):
            if row < height:
                _write_equations(before, after, camera, flow, row, wanted, equations)
            for term in range(TERMS):
                for x in range(0, width, LANES):
                    along = _along(equations, term, x, 0) if row < height else floats(0)
                    prefetch(before, (row + MARGIN + 1, term, x))
                    prefetch(after, (row + MARGIN + 4, term, x))
                    store(ring, (row % RING, term * stride + x), along)
        for i in range(0, TERMS * stride, LANES):
            band = _down(ring, top, i), _down(ring, top + 1, i), _down(ring, top + 2, i), _down(ring, top + 3, i)
            for row in range(BAND):
                store(pooled, (row, i), band[row])
        for row in range(min(BAND, height - top)):
            for start in range(0, width, LANES):
                x = min(start, width - LANES)
                xx, xy, yy = (
                    load(pooled, (row, x)),
                    load(pooled, (row, stride + x)),
                    load(pooled, (row, 2 * stride + x)),
                )
                bx, by = load(pooled, (row, 3 * stride + x)), load(pooled, (row, 4 * stride + x))
                damping = (xx + yy) * DAMPING
                xx, yy = xx + damping, yy + damping
                inverse = 1 / (xx * yy - xy * xy + REGULARISER)
                store(flow, (0, top + row, x), (yy * bx - xy * by) * inverse)
                store(flow, (1, top + row, x), (xx * by - xy * bx) * inverse)


@inlined
def _write_equations(
    before: np.ndarray,
    after: np.ndarray,
    camera: Homography,
    flow: np.ndarray,
    row: int,
    wanted: np.ndarray,
    equations: np.ndarray,
) -> None:
    """Each pixel asks that A flow = b. Write one row's normal equations: A'A (xx, xy, yy) and A'b (x, y)."""
    _, height, width = flow.shape
    y0, right, bottom = floats(row), floats(width - 1), floats(height - 1)
    for start in range(0, width, LANES):
        x = min(start, width - LANES)
        x0 = lane_numbers() + x
        x1, y1 = follow_camera(camera, x0, y0)
        x1 = minimum(maximum(x1 + load(flow, (0, row, x)), 0), right)
        y1 = minimum(maximum(y1 + load(flow, (1, row, x)), 0), bottom)
        sideways = minimum(minimum(x0, x1), right - maximum(x0, x1))
        upright = minimum(minimum(y0, y1), bottom - maximum(y0, y1))
        store(wanted, (0, start), x1 - lane_numbers())
        store(wanted, (1, start), y1)
        store(wanted, (2, start), minimum(minimum(sideways, upright) * (EDGE_TRUST / 2), 0.5))
    for start in range(0, width, LANES):
        x = min(start, width - LANES)
        moved = _look_up(after, wanted, start)
        half, y = load(wanted, (2, start)), row + MARGIN
        u, v = load(flow, (0, row, x)), load(flow, (1, row, x))
        xx, yy = (load(before, (y, 2, x)) + moved[2]) * half, (load(before, (y, 3, x)) + moved[3]) * half
        xy = (load(before, (y, 4, x)) + moved[4]) * half * 0.5
        bx = (load(before, (y, 0, x)) - moved[0]) * half + xx * u + xy * v
        by = (load(before, (y, 1, x)) - moved[1]) * half + xy * u + yy * v
        normal = xx * xx + xy * xy, xy * (xx + yy), yy * yy + xy * xy, xx * bx + xy * by, xy * bx + yy * by
        for term in range(TERMS):
            store(equations, (term, LANES + x), normal[term])


@inlined
def _look_up(terms: np.ndarray, wanted: np.ndarray, start: int) -> tuple[Any, ...]:
    """Interpolate the polynomials at eight places without a gather.

    Neighbours move alike, so the 3x3 pixels around one lane's place, read as whole registers, mostly serve all lanes.
    Those that are left wait for another round.
    """
    x, y, waiting = load(wanted, (0, start)), load(wanted, (1, start)), floats(load(wanted, (2, start)) > 0)
    a = b = c = d = e = floats(0)
    # `wanted` is clamped to the frame, so reads stay within the MARGIN and each round serves its own lane.
    lane = LANES // 2
    while lane < LANES:
        column, row = np.rint(wanted[0, np.uint64(start + lane)]), np.rint(wanted[1, np.uint64(start + lane)])
        u, v = x - column, y - row
        served = where(maximum(abs(u), abs(v)) <= 1, waiting, 0)
        waiting -= served
        lane = first_lane(waiting > 0)
        across = maximum(0 - u, 0) * served, (1 - abs(u)) * served, maximum(u, 0) * served
        down = maximum(0 - v, 0), 1 - abs(v), maximum(v, 0)
        for j in range(3):
            for i in range(3):
                top, left, weight = int(row) + MARGIN + j - 1, int(column) + i - 1, down[j] * across[i]
                a += weight * load(terms, (top, 0, left))
                b += weight * load(terms, (top, 1, left))
                c += weight * load(terms, (top, 2, left))
                d += weight * load(terms, (top, 3, left))
                e += weight * load(terms, (top, 4, left))
    return a, b, c, d, e


@inlined
def _along(lines: np.ndarray, line: int, x: int, power: int) -> Any:
    """Filter a line that starts after a margin of LANES."""
    result = load(lines, (line, LANES + x)) * TAPS[power, 0]
    for k in range(1, RADIUS + 1):
        left, right = load(lines, (line, LANES + x - k)), load(lines, (line, LANES + x + k))
        result += (right - left if power == 1 else right + left) * TAPS[power, k]
    return result


@inlined
def _down(ring: np.ndarray, row: int, i: int) -> Any:
    result = load(ring, (row & RING - 1, i)) * TAPS[0, 0]
    for k in range(1, RADIUS + 1):
        result += (load(ring, ((row - k) & RING - 1, i)) + load(ring, ((row + k) & RING - 1, i))) * TAPS[0, k]
    return result


@inlined
def _whole(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES
