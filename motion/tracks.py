"""Points that follow the flow on one level of the pyramid, and the rules that prune their paths."""

import numpy as np

from actionfuse.motion.camera import Homography, follow_camera
from actionfuse.motion.trajectories import STEPS
from actionfuse.plumbing.compiled import compiled

SPACING = 5
# In pixels of the full frame.
STATIC_SPREAD, ERRATIC_SPREAD = np.sqrt(3), 50
JUMP, JUMP_SHARE = 20, 0.7
CAMERA_STEP = 1


class LiveTracks:
    """A path is (STEPS + 1, 4): each point's x and y, and the dx and dy that led there, less the camera's."""

    def __init__(self, shape: tuple[int, ...], scale: float, shrunk: float) -> None:
        self._scale, self._shrunk = scale, shrunk
        self._taken = np.zeros((shape[0] // SPACING, shape[1] // SPACING), np.bool_)
        # Tracks that start together form a cohort; a finished cohort's place goes to the next new one.
        self._paths = np.empty((STEPS, STEPS + 1, self._taken.size, 4), np.float32)
        self._counts = np.zeros(STEPS, np.int64)
        self._step = 0

    def advance(self, texture: np.ndarray, camera: Homography, flow: np.ndarray) -> np.ndarray:
        """Start tracks in the free textured cells, and move all tracks.

        Returns the finished paths that show action, (STEPS + 1, n, 4) in pixels of the full frame.
        """
        newest, oldest = self._step % STEPS, (self._step + 1) % STEPS
        self._counts[newest] = _start(texture, self._taken, self._paths[newest, 0])
        _move(self._paths, self._counts, newest, camera, flow, self._taken)
        self._step += 1
        paths = self._paths[oldest]
        return paths.take(showing_action(paths, self._counts[oldest], self._scale * self._shrunk), 1) * self._scale


@compiled
def showing_action(paths: np.ndarray, count: int, scale: float) -> np.ndarray:
    """Which of the first `count` paths (STEPS + 1, n, 4) are not static, erratic, one jump or the camera's own motion.

    The rules apply to the paths times `scale`.
    """
    kept, found = np.empty(count, np.int64), 0
    for track in range(count):
        mean_x = mean_y = beyond_camera = 0.0
        for point in range(STEPS + 1):
            mean_x += paths[point, track, 0] / (STEPS + 1)
            mean_y += paths[point, track, 1] / (STEPS + 1)
            beyond_camera = max(beyond_camera, paths[point, track, 2] ** 2 + paths[point, track, 3] ** 2)
        if beyond_camera * scale**2 <= CAMERA_STEP**2:
            continue
        squares_x = squares_y = length = longest = 0.0
        for point in range(STEPS + 1):
            x, y, last = paths[point, track, 0], paths[point, track, 1], max(point - 1, 0)
            squares_x, squares_y = squares_x + (x - mean_x) ** 2, squares_y + (y - mean_y) ** 2
            step = scale * np.sqrt((x - paths[last, track, 0]) ** 2 + (y - paths[last, track, 1]) ** 2)
            length, longest = length + step, max(longest, step)
        spread = scale * np.sqrt(max(squares_x, squares_y) / (STEPS + 1))
        if STATIC_SPREAD <= spread <= ERRATIC_SPREAD and longest <= max(JUMP, JUMP_SHARE * length):
            kept[found] = track
            found += 1
    return kept[:found]


@compiled
def _start(texture: np.ndarray, taken: np.ndarray, starts: np.ndarray) -> int:
    count = 0
    for row in range(taken.shape[0]):
        for column in range(taken.shape[1]):
            x, y = column * SPACING + SPACING // 2, row * SPACING + SPACING // 2
            if not taken[row, column] and texture[y, x] > 0:
                starts[count, 0], starts[count, 1], starts[count, 2], starts[count, 3] = x, y, 0, 0
                count += 1
            taken[row, column] = False
    return count


@compiled
def _move(
    paths: np.ndarray, counts: np.ndarray, newest: int, camera: Homography, flow: np.ndarray, taken: np.ndarray
) -> None:
    """Take one step, drop the tracks that leave the frame, and mark the cells of those that go on."""
    _, height, width = flow.shape
    half, right, bottom = np.float32(0.5), np.float32(width), np.float32(height)
    for age in range(STEPS):
        cohort = (newest - age) % STEPS
        path = paths[cohort]
        for place in range(counts[cohort] - 1, -1, -1):
            # Unsigned indices spare numba's test for negative ones.
            track = np.uint64(place)
            x, y = path[age, track, 0], path[age, track, 1]
            column, row = min(int(x + half), width - 1), min(int(y + half), height - 1)
            dx, dy = flow[0, np.uint64(row), np.uint64(column)], flow[1, np.uint64(row), np.uint64(column)]
            old_x, old_y = np.float32(column), np.float32(row)
            new_x, new_y = follow_camera(camera, old_x, old_y)
            x, y = x + dx + (new_x - old_x), y + dy + (new_y - old_y)
            if 0 < x < right and 0 < y < bottom:
                path[age + 1, track, 0], path[age + 1, track, 1] = x, y
                path[age + 1, track, 2], path[age + 1, track, 3] = dx, dy
                across, down = np.uint32(x) // np.uint32(SPACING), np.uint32(y) // np.uint32(SPACING)
                if age < STEPS - 1 and down < taken.shape[0] and across < taken.shape[1]:
                    taken[down, across] = True
            else:
                counts[cohort] -= 1
                for point in range(age + 2):
                    for value in range(4):
                        path[point, track, value] = path[point, counts[cohort], value]
