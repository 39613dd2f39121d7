"""Points that follow the flow on one level of the pyramid, and the rules that prune their paths."""

import numpy as np

from actionfuse.motion.trajectories import STEPS
from actionfuse.plumbing.compiled import compiled

SPACING = 5
# In pixels of the full frame.
STATIC_SPREAD, ERRATIC_SPREAD = np.sqrt(3), 50
JUMP, JUMP_SHARE = 20, 0.7
CAMERA_STEP = 1


class LiveTracks:
    """A path is (STEPS + 1, 4): each point's x and y, and the dx and dy that led there, less the camera's."""

    def __init__(self, height: int, width: int) -> None:
        self._taken = np.zeros((height // SPACING, width // SPACING), np.bool_)
        # Tracks that start together form a cohort; a finished cohort's place goes to the next new one.
        self._paths = np.zeros((STEPS, STEPS + 1, self._taken.size, 4), np.float32)
        self._counts = np.zeros(STEPS, np.int64)
        self._step = 0

    def advance(self, texture: np.ndarray, camera: np.ndarray, flow: np.ndarray) -> np.ndarray:
        """Start tracks in the free textured cells, move all tracks, and return finished paths: (STEPS + 1, n, 4)."""
        newest, oldest = self._step % STEPS, (self._step + 1) % STEPS
        self._counts[newest] = _start(texture, self._taken, self._paths[newest, 0])
        _move(self._paths, self._counts, newest, camera, flow, self._taken)
        self._step += 1
        return self._paths[oldest, :, : self._counts[oldest]].copy()


def shows_action(paths: np.ndarray) -> np.ndarray:
    """Which of the full-size paths (STEPS + 1, n, 4) are not static, erratic, one jump or the camera's own motion."""
    x, y, dx, dy = np.moveaxis(paths, -1, 0)
    spread = np.maximum(x.std(0), y.std(0))
    steps = np.sqrt(np.diff(x, axis=0) ** 2 + np.diff(y, axis=0) ** 2)
    jumps = steps.max(0) > np.maximum(JUMP, JUMP_SHARE * steps.sum(0))
    beyond_camera = (dx**2 + dy**2).max(0) > CAMERA_STEP**2
    return (spread >= STATIC_SPREAD) & (spread <= ERRATIC_SPREAD) & ~jumps & beyond_camera


@compiled
def _start(texture: np.ndarray, taken: np.ndarray, starts: np.ndarray) -> int:
    count = 0
    for row in range(taken.shape[0]):
        for column in range(taken.shape[1]):
            x, y = column * SPACING + SPACING // 2, row * SPACING + SPACING // 2
            if not taken[row, column] and texture[y, x] > 0:
                starts[count, 0], starts[count, 1] = x, y
                count += 1
            taken[row, column] = False
    return count


@compiled
def _move(
    paths: np.ndarray, counts: np.ndarray, newest: int, camera: np.ndarray, flow: np.ndarray, taken: np.ndarray
) -> None:
    """Take one step, drop the tracks that leave the frame, and mark the cells of those that go on."""
    _, height, width = flow.shape
    for age in range(STEPS):
        cohort = (newest - age) % STEPS
        path = paths[cohort]
        for track in range(counts[cohort] - 1, -1, -1):
            x, y = path[age, track, 0], path[age, track, 1]
            column, row = min(int(x + 0.5), width - 1), min(int(y + 0.5), height - 1)
            dx, dy = flow[0, row, column], flow[1, row, column]
            x, y = x + dx + camera[0, row, column], y + dy + camera[1, row, column]
            if 0 < x < width and 0 < y < height:
                path[age + 1, track, 0], path[age + 1, track, 1] = x, y
                path[age + 1, track, 2], path[age + 1, track, 3] = dx, dy
                column, row = int(x) // SPACING, int(y) // SPACING
                if age < STEPS - 1 and row < taken.shape[0] and column < taken.shape[1]:
                    taken[row, column] = True
            else:
                counts[cohort] -= 1
                for point in range(age + 2):
                    for value in range(4):
                        path[point, track, value] = path[point, counts[cohort], value]
