"""The camera's motion between two frames, as a homography."""

import cv2
import numpy as np

from actionfuse.plumbing.compiled import compiled

CELLS = 200
SMALLEST_CELL = 4
# A motion counts as the camera's only if this share of the frame's cells follows it; else it is an object's.
SMALLEST_SUPPORT = 0.2
TOLERANCE = 1.0


def estimate_homography(previous: np.ndarray, following: np.ndarray, texture: np.ndarray) -> np.ndarray:
    """The map (3, 3) from `previous` to `following`, or the identity if no motion is widely shared.

    `texture` (H, W) is each pixel's corner strength in `previous`, and zero where that is too weak to track.
    """
    corners, cells = _spread_corners(texture)
    needed = SMALLEST_SUPPORT * cells
    if len(corners) < needed:
        return np.eye(3)
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        previous, following, corners, corners.copy(), winSize=(16, 16), maxLevel=3, criteria=stop
    )
    found = np.flatnonzero(status)
    if len(found) < needed:
        return np.eye(3)
    homography, inliers = cv2.findHomography(corners[found], moved[found], cv2.USAC_FAST, TOLERANCE, maxIters=200)
    if homography is None or inliers.sum() < needed or not _keeps_frame_in_front(homography, *texture.shape):
        return np.eye(3)
    return homography


def camera_flow(homography: np.ndarray, frame_shape: tuple[int, ...], level_shape: tuple[int, ...]) -> np.ndarray:
    """The flow (2, H, W) that a frame's homography causes on a resized copy of the frame."""
    on_level = _resizing(frame_shape, level_shape) @ homography @ _resizing(level_shape, frame_shape)
    flow = np.empty((2, *level_shape), np.float32)
    _write_flow(on_level.astype(np.float32), flow)
    return flow


def _resizing(source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """Where a resize from one shape to another takes each pixel's centre."""
    sy, sx = target[0] / source[0], target[1] / source[1]
    return np.array([[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]])


def _spread_corners(texture: np.ndarray) -> tuple[np.ndarray, int]:
    """The best corner (x, y) of each cell that has one, and the number of cells.

    One vote per cell keeps a richly textured actor from outvoting a plain background.
    """
    side = min(max(SMALLEST_CELL, round(np.sqrt(texture.size / CELLS))), *texture.shape)
    rows, columns = texture.shape[0] // side, texture.shape[1] // side
    cells = texture[: rows * side, : columns * side].reshape(rows, side, columns, side).swapaxes(1, 2)
    y, x = np.divmod(cells.reshape(rows, columns, -1).argmax(-1), side)
    y, x = y + side * np.arange(rows)[:, None], x + side * np.arange(columns)
    return np.stack([x, y], -1)[texture[y, x] > 0].astype(np.float32), rows * columns


def _keeps_frame_in_front(homography: np.ndarray, height: int, width: int) -> bool:
    """A fit across a cut can send part of the frame towards infinity."""
    depths = homography[2] @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
    return bool(depths.min() > 0.5)


@compiled
def _write_flow(homography: np.ndarray, flow: np.ndarray) -> None:
    a, b, c = homography[0, 0], homography[0, 1], homography[0, 2]
    d, e, f = homography[1, 0], homography[1, 1], homography[1, 2]
    g, h, k = homography[2, 0], homography[2, 1], homography[2, 2]
    for row in range(flow.shape[1]):
        for i in range(flow.shape[2]):
            x, y = np.float32(np.int32(i)), np.float32(row)
            depth = g * x + h * y + k
            flow[0, row, i] = (a * x + b * y + c - x * depth) / depth
            flow[1, row, i] = (d * x + e * y + f - y * depth) / depth
