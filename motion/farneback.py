"""Farnebäck's optical flow (2003), measured relative to a known camera motion.

Planes carry a margin of RADIUS pixels, so that a filter along either axis is one loop over a flat array.
"""

import cv2
import numpy as np

from actionfuse.motion.fields import median_flow, resize_flow
from actionfuse.plumbing.compiled import compiled

RADIUS, SIGMA = 5, 1.5
# From the finest level; the last entry serves all coarser ones. The fine levels start close to their answer.
ITERATIONS = (1, 1, 2)
REGULARISER = 1e-3  # Where there is no texture, this pulls the flow towards the camera's.
DAMPING = 0.005  # The same along a straight edge, as a share of the evidence across it.
EDGE_TRUST = 0.2  # Gained with each pixel of distance from the frame's edge, up to 1.


def _polynomial_taps() -> np.ndarray:
    """The filters (3, taps) that fit the constant, linear and quadratic term under Gaussian weights."""
    x = np.arange(-RADIUS, RADIUS + 1)
    weights = np.exp(-0.5 * (x / SIGMA) ** 2)
    basis = np.stack([x**0, x, x**2 - np.average(x**2, weights=weights)])
    return (basis * weights / (basis**2 @ weights)[:, None]).astype(np.float32)


TAPS = _polynomial_taps()
# The powers of x and y in each fitted term.
TERMS = ((1, 0), (0, 1), (2, 0), (0, 2), (1, 1))


def expand(image: np.ndarray) -> np.ndarray:
    """Fit a quadratic around each pixel of float32 (H, W): the coefficients of TERMS, (5, H, W) plus the margin."""
    padded = cv2.copyMakeBorder(image, RADIUS, RADIUS, RADIUS, RADIUS, cv2.BORDER_REPLICATE)
    columns = np.empty((len(TAPS), padded.size), np.float32)
    for taps, out in zip(TAPS, columns, strict=True):
        _correlate(padded.ravel(), taps, padded.shape[1], out)
    terms = np.empty((len(TERMS), *padded.shape), np.float32)
    for (x_power, y_power), out in zip(TERMS, terms, strict=True):
        _correlate(columns[y_power], TAPS[x_power], 1, out.ravel())
    return terms


def residual_flows(
    previous: list[np.ndarray], following: list[np.ndarray], cameras: list[np.ndarray]
) -> list[np.ndarray]:
    """For each level of two expanded pyramids, finest first, the flow (2, H, W) that remains beyond the camera's."""
    flows: list[np.ndarray] = []
    for level in reversed(range(len(cameras))):
        before, after, camera = previous[level], following[level], cameras[level]
        flow = resize_flow(flows[-1], *camera.shape[1:]) if flows else np.zeros_like(camera)
        equations = np.empty_like(before)
        for _ in range(ITERATIONS[min(level, len(ITERATIONS) - 1)]):
            _write_equations(before, after, camera, flow, equations)
            _solve(equations, TAPS[0], flow)
        flows.append(median_flow(flow))
    return flows[::-1]


@compiled
def _correlate(source: np.ndarray, taps: np.ndarray, stride: int, out: np.ndarray) -> None:
    reach = RADIUS * stride
    for i in range(reach):
        out[i] = out[len(out) - 1 - i] = 0
    weights = (taps[0], taps[1], taps[2], taps[3], taps[4], taps[5], taps[6], taps[7], taps[8], taps[9], taps[10])
    for i in range(len(source) - 2 * reach):
        total = np.float32(0)
        for k in range(2 * RADIUS + 1):
            total += weights[k] * source[np.uint64(i + k * stride)]
        out[np.uint64(i + reach)] = total


@compiled
def _write_equations(
    before: np.ndarray, after: np.ndarray, camera: np.ndarray, flow: np.ndarray, equations: np.ndarray
) -> None:
    """Each pixel asks that A flow = b. Write the normal equations: A'A (xx, xy, yy) and A'b (x, y)."""
    _, height, width = flow.shape
    stride = width + 2 * RADIUS
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    right, bottom = np.float32(width - 1), np.float32(height - 1)
    source = after.reshape(len(TERMS), -1)
    index = np.empty(width, np.uint32)
    across, down, trust = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    moved = np.empty((len(TERMS), width), np.float32)
    for plane in range(5):
        for row in range(height + 2 * RADIUS):
            for i in range(stride if row < RADIUS or row >= height + RADIUS else RADIUS):
                equations[plane, row, i] = equations[plane, row, stride - 1 - i] = 0
    for row in range(height):
        # Three loops, so that the one which cannot be vectorised, the look-up, holds nothing else.
        for i in range(width):
            x0, y0 = np.float32(np.int32(i)), np.float32(row)
            x = min(max(x0 + camera[0, row, i] + flow[0, row, i], zero), right)
            y = min(max(y0 + camera[1, row, i] + flow[1, row, i], zero), bottom)
            edge = min(min(x, x0), min(y, y0), right - max(x, x0), bottom - max(y, y0))
            trust[i] = min(edge * np.float32(EDGE_TRUST), one)
            across[i], down[i] = x - np.floor(x), y - np.floor(y)
            index[i] = (np.int32(y) + RADIUS) * stride + np.int32(x) + RADIUS
        for i in range(width):
            a, c = np.uint64(index[i]), np.uint64(index[i] + stride)
            b, d = a + np.uint64(1), c + np.uint64(1)
            wd = across[i] * down[i]
            wb, wc = across[i] - wd, down[i] - wd
            wa = one - across[i] - wc
            for term in range(len(TERMS)):
                moved[term, i] = (
                    wa * source[term, a] + wb * source[term, b] + wc * source[term, c] + wd * source[term, d]
                )
        for term in range(len(TERMS)):
            sign = -one if term < 2 else one
            for i in range(width):
                moved[term, i] = (before[term, row + RADIUS, i + RADIUS] + sign * moved[term, i]) * half * trust[i]
        for i in range(width):
            xx, yy, xy = moved[2, i], moved[3, i], moved[4, i] * half
            bx = moved[0, i] + xx * flow[0, row, i] + xy * flow[1, row, i]
            by = moved[1, i] + xy * flow[0, row, i] + yy * flow[1, row, i]
            equations[0, row + RADIUS, i + RADIUS] = xx * xx + xy * xy
            equations[1, row + RADIUS, i + RADIUS] = xy * (xx + yy)
            equations[2, row + RADIUS, i + RADIUS] = yy * yy + xy * xy
            equations[3, row + RADIUS, i + RADIUS] = xx * bx + xy * by
            equations[4, row + RADIUS, i + RADIUS] = xy * bx + yy * by


@compiled
def _solve(equations: np.ndarray, window: np.ndarray, flow: np.ndarray) -> None:
    """Pool each pixel's equations with its neighbours', in place, and solve them."""
    _, height, width = flow.shape
    planes = equations.reshape(5, -1)
    columns = np.empty(planes.shape[1], np.float32)
    for plane in range(5):
        _correlate(planes[plane], window, width + 2 * RADIUS, columns)
        _correlate(columns, window, 1, planes[plane])
    for row in range(height):
        y = row + RADIUS
        for i in range(width):
            x = i + RADIUS
            xx, xy, yy = equations[0, y, x], equations[1, y, x], equations[2, y, x]
            bx, by = equations[3, y, x], equations[4, y, x]
            damping = np.float32(DAMPING) * (xx + yy)
            xx, yy = xx + damping, yy + damping
            inverse = np.float32(1) / (xx * yy - xy * xy + np.float32(REGULARISER))
            flow[0, row, i], flow[1, row, i] = (yy * bx - xy * by) * inverse, (xx * by - xy * bx) * inverse
