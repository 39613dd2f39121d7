"""One flow field as histograms in cells, and the two ways to sum them: by place in the frame, or around the mover."""

import cv2
import numpy as np

ROWS, COLUMNS, DIRECTIONS = 12, 16, 8
PLAIN, EDGES_X, EDGES_Y, RELATIVE = range(4)  # of the flow, of the gradients of dx and dy, of the flow less its median
ANGLES = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
AXES = np.array([np.cos(ANGLES), np.sin(ANGLES)], np.float32)
MIRRORED = (DIRECTIONS // 2 - np.arange(DIRECTIONS)) % DIRECTIONS
# In standard deviations of the motion from its centre: the places of the figure's cells, and their reach.
FIGURE_ROWS, FIGURE_COLUMNS, FIGURE_REACH = np.array([-1.2, -0.4, 0.4, 1.2]), np.array([-1.0, 0, 1]), 0.65


def cell_histograms(flow: np.ndarray) -> np.ndarray:
    """From float32 (H, W, 2): (ROWS, COLUMNS, 4, DIRECTIONS), the length of the vectors that point each way."""
    flow = cv2.resize(flow, (4 * COLUMNS, 4 * ROWS), interpolation=cv2.INTER_AREA)
    edges = np.stack([cv2.Sobel(flow, -1, 1, 0, ksize=1), cv2.Sobel(flow, -1, 0, 1, ksize=1)], axis=-1)
    relative = flow - np.median(flow[::4, ::4].reshape(-1, 2), axis=0)
    vectors = np.concatenate([flow[:, :, None], edges, relative[:, :, None]], axis=2).reshape(-1, 2)
    # A vector counts for the directions within 45 degrees of its own.
    votes = vectors @ AXES
    votes -= np.float32(0.7) * np.sqrt(vectors[:, :1] ** 2 + vectors[:, 1:] ** 2)
    votes = np.maximum(votes, 0, out=votes).reshape(*flow.shape[:2], -1)
    return cv2.resize(votes, (COLUMNS, ROWS), interpolation=cv2.INTER_AREA).reshape(ROWS, COLUMNS, 4, DIRECTIONS)


def grid_vectors(cells: np.ndarray) -> np.ndarray:
    """For (n, ROWS, COLUMNS, 4, DIRECTIONS): the rooted histograms of a 3x4 grid, of the halves and of the whole."""
    cells, levels = cells[:, :, :, :RELATIVE], []
    for rows, columns, weight in ((3, 4, 1), (1, 2, 2), (1, 1, 4)):
        blocks = cells.reshape(len(cells), rows, ROWS // rows, columns, COLUMNS // columns, -1)
        levels.append(weight * blocks.mean((2, 4)).reshape(len(cells), -1))
    return np.sqrt(np.hstack(levels))


def figure_vectors(cells: np.ndarray) -> np.ndarray:
    """As `grid_vectors`, for a grid that follows the place and size of what moves. A mirror image gets the same."""
    cells = cells[:, :, :, EDGES_X:]
    energy = cells[:, :, :, :2].sum((3, 4)) ** 2 + 1e-9
    down, across = _around(energy.sum(2), FIGURE_ROWS), _around(energy.sum(1), FIGURE_COLUMNS)
    grid = np.sqrt(np.einsum("nay,nbx,nyxkd->nabkd", down, across, cells, optimize=True))
    flipped = grid[:, :, ::-1][..., MIRRORED]
    flipped[:, :, :, 0] = np.roll(flipped[:, :, :, 0], DIRECTIONS // 2, axis=-1)  # dx changes sign as well
    vectors = (grid + flipped).reshape(len(cells), -1)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 0.1)


def _around(energy: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(n, places, cells): each cell's weight at each place, along one axis."""
    shares, positions = energy / energy.sum(1, keepdims=True), np.arange(energy.shape[1])
    offsets = positions - (shares @ positions)[:, None]
    spread = np.sqrt((shares * offsets**2).sum(1, keepdims=True)) + 0.5
    return np.exp(-((((offsets / spread)[:, None] - places[:, None]) / FIGURE_REACH) ** 2)).astype(np.float32)
