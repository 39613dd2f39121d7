"""Accepted tracks that wait for their histograms."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from actionfuse.motion.histograms import CELL_STEPS, TRACK_VALUES, add_histograms, split_types
from actionfuse.motion.trajectories import STEPS, Trajectories


@dataclass(frozen=True)
class Step:
    """From one frame to the next: on each level, the earlier frame and the flow less the camera's."""

    frame: int
    greys: list[np.ndarray]
    flows: list[np.ndarray]


@dataclass(frozen=True)
class _Cohort:
    """Tracks that started in the same frame."""

    first_frame: int
    keys: np.ndarray
    paths: np.ndarray  # (STEPS + 1, n, 4), in full-size pixels
    patches: np.ndarray  # (STEPS, n, 5), as `add_histograms` takes them


class Cohorts:
    """Each track borrows a row of one table of sums, so that one pass over a frame serves tracks of all ages."""

    def __init__(self) -> None:
        self._waiting: deque[_Cohort] = deque()
        self._sums = np.empty((0, TRACK_VALUES), np.float32)
        self._free = np.empty(0, np.int32)

    def add(
        self, first_frame: int, keys: np.ndarray, paths: np.ndarray, levels: np.ndarray, scales: np.ndarray
    ) -> None:
        """`paths` (STEPS + 1, n, 4) are in full-size pixels; each track has a level and that level's scale."""
        count = len(keys)
        if len(self._free) < count:
            held = len(self._sums)
            self._sums = np.concatenate([self._sums, np.zeros((held + count, TRACK_VALUES), np.float32)])
            self._free = np.concatenate([self._free, np.arange(held, len(self._sums), dtype=np.int32)])
        patches = np.empty((STEPS, count, 5), np.int32)
        for axis in range(2):
            patches[..., axis] = np.rint(paths[:-1, :, axis] / scales)
        patches[..., 2], patches[..., 3] = levels, self._free[:count]
        patches[..., 4] = np.arange(STEPS)[:, None] // CELL_STEPS
        self._free = self._free[count:]
        self._waiting.append(_Cohort(first_frame, keys, paths, patches))

    def describe(self, step: Step) -> tuple[np.ndarray, Trajectories] | None:
        """Add a step's histograms to the tracks that took it. Returns the keys and tracks that it completes, if any."""
        patches = [each.patches[age] for each in self._waiting if (age := step.frame - each.first_frame) >= 0]
        if not patches:
            return None
        add_histograms(step.greys, step.flows, np.concatenate(patches), self._sums)
        if step.frame - self._waiting[0].first_frame < STEPS - 1:
            return None
        cohort = self._waiting.popleft()
        return cohort.keys, self._finish(cohort)

    def _finish(self, cohort: _Cohort) -> Trajectories:
        rows = cohort.patches[0, :, 3]
        histograms = split_types(self._sums[rows])
        self._sums[rows] = 0
        self._free = np.concatenate([rows, self._free])
        # As complex numbers, pairs are moved and measured whole; NumPy is slow along an axis of two.
        pairs = cohort.paths.view(np.complex64)
        points, steps = pairs[:, :, 0].T.copy(), pairs[1:, :, 1].T.copy()
        return Trajectories(
            trajectory=steps.view(np.float32) / abs(steps).sum(1, keepdims=True),
            **histograms,
            points=points[..., None].view(np.float32),
            last_frame=np.full(len(rows), cohort.first_frame + STEPS, np.int32),
        )
