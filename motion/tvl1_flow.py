"""TV-L1 optical flow (Zach, Pock and Bischof 2007), with the median filter of Wedel et al. 2009."""

from itertools import pairwise

import cv2
import numpy as np

from actionfuse.motion.fields import median_flow, resize_flow
from actionfuse.motion.frames import check_grey, pixel_grid
from actionfuse.plumbing.compiled import compiled

TAU, LAMBDA, THETA = 0.25, 0.15, 0.3
SMALLEST_SIDE = 12
# (warps, iterations per warp) from the finest level; the last entry serves all coarser ones, where work is cheap.
SCHEDULE = ((2, 20), (3, 25), (5, 30))
BAND_PIXELS = 1024
DERIVATIVE = np.array([[1, -8, 0, 8, -1]], np.float32) / 12

# The solver's planes: the flow, the dual variables of each component, and the linearised brightness residual.
U, V, PUX, PUY, PVX, PVY, GX, GY, OFFSET = range(9)


def tvl1(grey: np.ndarray) -> np.ndarray:
    """Minimise |grad dx| + |grad dy| + lambda |next(p + flow) - previous(p)| for each pair of consecutive frames.

    Takes uint8 (T, H, W) and returns float32 (T-1, H, W, 2): (dx, dy) in pixels. A field depends only on its frames.
    """
    check_grey(grey, "THW")
    if not len(grey):
        raise ValueError("Flow needs at least one frame, got none.")
    fields = np.empty((len(grey) - 1, *grey.shape[1:], 2), np.float32)
    for field, (previous, following) in zip(fields, pairwise(map(_pyramid, grey)), strict=True):
        flow = np.zeros((2, *previous[-1].shape), np.float32)
        for level in reversed(range(len(previous))):
            flow = _refine(previous[level], following[level], flow, *SCHEDULE[min(level, len(SCHEDULE) - 1)])
        field[..., 0], field[..., 1] = flow
    return fields


def _pyramid(frame: np.ndarray) -> list[np.ndarray]:
    levels: list[np.ndarray] = [frame.astype(np.float32)]
    while min(levels[-1].shape) >= 2 * SMALLEST_SIDE:
        height, width = levels[-1].shape
        smooth = cv2.GaussianBlur(levels[-1], (3, 3), 0.6)
        levels.append(cv2.resize(smooth, ((width + 1) // 2, (height + 1) // 2)))
    return levels


def _refine(previous: np.ndarray, following: np.ndarray, coarse: np.ndarray, warps: int, iterations: int) -> np.ndarray:
    """One level's flow (2, H, W), starting from the coarser level's."""
    height, width = previous.shape
    # A spare row above and below lets the solver treat each plane as one flat run of pixels.
    padded = np.zeros((9, height + 2, width), np.float32)
    planes = padded[:, 1:-1]
    flow = planes[:2]
    flow[:] = resize_flow(coarse, height, width)
    dual_step = np.full((max(1, BAND_PIXELS // width), width), TAU / THETA, np.float32)
    dual_step[:, -1] = 0
    for _ in range(warps):
        x, y = pixel_grid(height, width) + flow
        warped = cv2.remap(following, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        both = cv2.addWeighted(previous, 0.5, warped, 0.5, 0)
        cv2.filter2D(both, -1, DERIVATIVE, planes[GX], borderType=cv2.BORDER_REPLICATE)
        cv2.filter2D(both, -1, DERIVATIVE.T, planes[GY], borderType=cv2.BORDER_REPLICATE)
        _linearise(padded, previous, warped, x, y)
        _iterate(padded.reshape(9, -1), width, dual_step.ravel(), iterations)
        flow[:] = median_flow(flow.copy())
    return flow


@compiled
def _linearise(padded: np.ndarray, previous: np.ndarray, warped: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Make OFFSET + GX u + GY v the residual. Pixels that leave the frame have none, and follow their neighbours."""
    height, width = previous.shape
    for row in range(height):
        u, v = padded[U, row + 1], padded[V, row + 1]
        gx, gy, offset = padded[GX, row + 1], padded[GY, row + 1], padded[OFFSET, row + 1]
        for i in range(width):
            inside = (x[row, i] > -0.5) & (x[row, i] < width - 0.5) & (y[row, i] > -0.5) & (y[row, i] < height - 0.5)
            gx[i] *= np.float32(inside)
            gy[i] *= np.float32(inside)
            offset[i] = warped[row, i] - previous[row, i] - gx[i] * u[i] - gy[i] * v[i]


@compiled
def _iterate(planes: np.ndarray, width: int, dual_step: np.ndarray, iterations: int) -> None:
    """Alternate primal and dual updates in one sweep down the image.

    Each iteration runs two rows behind the one before it. That gives the result of whole-image passes, while the
    rows in use stay in the processor's cache.
    """
    end, band = planes.shape[1] - width, len(dual_step)
    for front in range(width, end + 2 * iterations * width, band):
        for iteration in range(iterations):
            start = front - 2 * iteration * width
            _update_flow(planes, max(start, width), min(start + band, end), width)
            if start < end <= start + band:
                for i in range(end, end + width):  # No gradient across the bottom edge.
                    planes[U, i], planes[V, i] = planes[U, i - width], planes[V, i - width]
            first, last = max(start - width, width), min(start - width + band, end)
            for component in range(2):
                dual = PUX + 2 * component
                _update_dual(planes[component], planes[dual], planes[dual + 1], dual_step, first, last, width)


@compiled
def _update_flow(planes: np.ndarray, start: int, stop: int, width: int) -> None:
    reach, theta = np.float32(LAMBDA * THETA), np.float32(THETA)
    # Unsigned indices spare the test for negative ones, which would keep the loop from being vectorised.
    for n in range(stop - start):
        i, left, above = np.uint64(start + n), np.uint64(start + n - 1), np.uint64(start + n - width)
        u, v, gx, gy = planes[U, i], planes[V, i], planes[GX, i], planes[GY, i]
        residual = planes[OFFSET, i] + gx * u + gy * v
        step = min(max(residual / (gx * gx + gy * gy + np.float32(1e-9)), -reach), reach)
        planes[U, i] = (
            u - step * gx + theta * (planes[PUX, i] - planes[PUX, left] + planes[PUY, i] - planes[PUY, above])
        )
        planes[V, i] = (
            v - step * gy + theta * (planes[PVX, i] - planes[PVX, left] + planes[PVY, i] - planes[PVY, above])
        )


@compiled
def _update_dual(
    flow: np.ndarray, px: np.ndarray, py: np.ndarray, step_x: np.ndarray, start: int, stop: int, width: int
) -> None:
    for n in range(stop - start):
        i, right, below = np.uint64(start + n), np.uint64(start + n + 1), np.uint64(start + n + width)
        dx, dy = step_x[n] * (flow[right] - flow[i]), np.float32(TAU / THETA) * (flow[below] - flow[i])
        shrink = np.float32(1) / (np.float32(1) + np.sqrt(dx * dx + dy * dy))
        px[i], py[i] = (px[i] + dx) * shrink, (py[i] + dy) * shrink
