"""Where single points went in the next frame, by Lucas and Kanade's method on a pyramid (Bouguet 2001)."""

from typing import Any

import cv2
import numpy as np

from actionfuse.motion.lanes import LANES, floats, lane_numbers, load, maximum, minimum, store, total
from actionfuse.plumbing.compiled import compiled, inlined

WINDOW, OCTAVES = 16, 4
BORDER = WINDOW + LANES  # A window may leave the frame, and is read in whole registers.
ITERATIONS, SMALLEST_STEP = 10, 0.03
WEAKEST = 0.1024  # the smaller eigenvalue of a window's gradients, per pixel


def build_octaves(grey: np.ndarray) -> list[np.ndarray]:
    """The frame and its halvings that are larger than a window, with a mirrored BORDER."""
    octaves = [grey]
    while len(octaves) < OCTAVES and min(octaves[-1].shape) > 2 * WINDOW:
        octaves.append(cv2.pyrDown(octaves[-1]))
    margins = BORDER, BORDER, BORDER, BORDER
    return [cv2.copyMakeBorder(each, *margins, cv2.BORDER_REFLECT_101) for each in octaves]


def match_points(
    previous: list[np.ndarray], following: list[np.ndarray], points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of float32 points (n, 2), those that were found again, and where."""
    shifts = np.zeros_like(points)
    for octave in reversed(range(len(previous))):
        found = _follow(previous[octave], following[octave], points, 0.5**octave, shifts)
    return points.compress(found, 0), (points + shifts).compress(found, 0)


@compiled
def _follow(before: np.ndarray, after: np.ndarray, points: np.ndarray, scale: float, shifts: np.ndarray) -> np.ndarray:
    """Improve `shifts` in place, and tell which windows have texture and stay in touch with the frame."""
    height, width = before.shape[0] - 2 * BORDER, before.shape[1] - 2 * BORDER
    found = np.empty(len(points), np.bool_)
    patch, slopes = np.empty((WINDOW + 2, WINDOW + LANES), np.float32), np.empty((2, WINDOW, WINDOW), np.float32)
    for point in range(len(points)):
        left, top = points[point, 0] * scale - (WINDOW - 1) / 2, points[point, 1] * scale - (WINDOW - 1) / 2
        found[point] = False
        xx, xy, yy = _read_window(before, left, top, patch, slopes)
        if xx + yy - np.sqrt((xx - yy) ** 2 + 4 * xy * xy) < 2 * WEAKEST * WINDOW**2:
            continue
        inverse, last_x, last_y = 1 / (xx * yy - xy * xy), 1.0, 1.0
        for _ in range(ITERATIONS):
            x, y = left + shifts[point, 0] * scale, top + shifts[point, 1] * scale
            found[point] = -WINDOW <= x < width and -WINDOW <= y < height
            if not found[point]:
                break
            bx, by = _mismatch(after, x, y, patch, slopes)
            dx, dy = (xy * by - yy * bx) * inverse, (xy * bx - xx * by) * inverse
            swings = max(abs(dx + last_x), abs(dy + last_y)) < 0.01
            shifts[point, 0] += dx * (0.5 if swings else 1) / scale
            shifts[point, 1] += dy * (0.5 if swings else 1) / scale
            if swings or dx * dx + dy * dy <= SMALLEST_STEP**2:
                break
            last_x, last_y = dx, dy
    return found


@inlined
def _read_window(
    image: np.ndarray, left: float, top: float, patch: np.ndarray, slopes: np.ndarray
) -> tuple[float, float, float]:
    """Write the window with a rim of one pixel, and its Scharr gradients. Return the sums of their products."""
    height, width = image.shape[0] - 2 * BORDER, image.shape[1] - 2 * BORDER
    for x in range(0, WINDOW + LANES, LANES):
        above = _between(image, left - 1, top - 1, x, 0)
        for row in range(WINDOW + 2):
            below = _between(image, left - 1, top - 1, x, row + 1)
            store(patch, (row, x), above + (below - above) * (top - np.floor(top)))
            above = below
    xx = xy = yy = floats(0)
    for x in range(0, WINDOW, LANES):
        # The mirrored border moves the wrong way, so it gets no say.
        column = lane_numbers() + (left + x)
        inside = maximum(minimum(minimum(column + 1, width - column), 1), 0) / 32
        for row in range(WINDOW):
            y = floats(top) + row
            weight = inside * maximum(minimum(minimum(y + 1, height - y), 1), 0)
            falling = (load(patch, (row + 2, x + 2)) - load(patch, (row, x))) * 3
            rising = (load(patch, (row, x + 2)) - load(patch, (row + 2, x))) * 3
            dx = (falling + rising + (load(patch, (row + 1, x + 2)) - load(patch, (row + 1, x))) * 10) * weight
            dy = (falling - rising + (load(patch, (row + 2, x + 1)) - load(patch, (row, x + 1))) * 10) * weight
            store(slopes, (0, row, x), dx)
            store(slopes, (1, row, x), dy)
            xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
    return np.float64(total(xx)), np.float64(total(xy)), np.float64(total(yy))


@inlined
def _mismatch(image: np.ndarray, left: float, top: float, patch: np.ndarray, slopes: np.ndarray) -> tuple[float, float]:
    """The difference between the window here and `patch`, projected on each gradient."""
    bx = by = floats(0)
    for x in range(0, WINDOW, LANES):
        above = _between(image, left, top, x, 0)
        for row in range(WINDOW):
            below = _between(image, left, top, x, row + 1)
            difference = above + (below - above) * (top - np.floor(top)) - load(patch, (row + 1, x + 1))
            bx, by = bx + difference * load(slopes, (0, row, x)), by + difference * load(slopes, (1, row, x))
            above = below
    return total(bx), total(by)


@inlined
def _between(image: np.ndarray, left: float, top: float, x: int, row: int) -> Any:
    """Pixels from `left` + x on, interpolated along the whole row at or above `top` + row."""
    y, column = int(np.floor(top)) + BORDER + row, int(np.floor(left)) + BORDER + x
    first = floats(load(image, (y, column)))
    return first + (load(image, (y, column + 1)) - first) * (left - np.floor(left))
