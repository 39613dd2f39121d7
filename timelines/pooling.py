"""From a block's rows to what a kernel compares: each step with its context on both sides, at several scales."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from actionfuse.extractors.base import Outputs
from actionfuse.extractors.steps import CUTS

DIMENSIONS = 64
# In steps from the one that is described: itself, 0.6 s and 2 s, then on to 6 s and to 14 s, before and after.
WINDOWS = np.array([(0, 0), (-3, -1), (1, 3), (-10, -1), (1, 10), (-30, -11), (11, 30), (-70, -31), (31, 70)])
SURROUNDINGS = 600  # steps on each side, whose mean is the scene as it usually is
REACH = SURROUNDINGS + int(WINDOWS.max())
BATCH = 600
FAINT = 0.05  # of a usual row's length; less is noise, and is not raised to length 1


class Projection(NamedTuple):
    """Onto a block's main axes, scaled so that a usual row has length 1."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, seed: int) -> Self:
        from sklearn.utils.extmath import randomized_svd

        rows = rows.astype(np.float32)
        centre = rows.mean(0)
        rows -= centre
        _, strengths, axes = randomized_svd(rows, min(DIMENSIONS, *rows.shape), n_iter=2, random_state=seed)
        length = np.linalg.norm(strengths) / np.sqrt(len(rows))
        is_constant = length <= 1e-4 * np.linalg.norm(centre)
        return cls(centre, np.ascontiguousarray(axes.T * (0 if is_constant else 1 / length), np.float32))

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return (rows.astype(np.float32) - self.centre) @ self.axes


def with_context(chunks: Iterable[Outputs], *, live: bool = False) -> Iterator[tuple[Outputs, np.ndarray]]:
    """Consecutive batches of steps, each as rows of arrays that go on for REACH steps on both sides of it.

    A `live` batch waits only for its windows, so its surroundings lie mostly in the past.
    """
    ahead, least = (int(WINDOWS.max()), 1) if live else (REACH, BATCH)
    held: Outputs = {}
    first = 0
    for chunk in chunks:
        held = {name: np.concatenate([held[name], rows]) if held else rows for name, rows in chunk.items()}
        if (end := len(held[CUTS]) - ahead) >= first + least:
            yield held, np.arange(first, end)
            held, first = {name: rows[max(0, end - REACH) :] for name, rows in held.items()}, min(end, REACH)
    for start in range(first, len(held.get(CUTS, ())), BATCH):
        yield held, np.arange(start, min(start + BATCH, len(held[CUTS])))


def pooled(rows: np.ndarray, cuts: np.ndarray, steps: np.ndarray, *, change: bool) -> np.ndarray:
    """(steps, windows * d) of length 1. With `change`, of the rows less their surroundings."""
    if change:
        every = np.arange(len(rows))
        rows = rows - _means(rows, (every - SURROUNDINGS).clip(0), (every + SURROUNDINGS + 1).clip(max=len(rows)))
    # A window that would leave the step's shot slides back into it.
    edges = np.unique(np.r_[0, np.flatnonzero(cuts), len(rows)])
    shot = np.searchsorted(edges, steps, side="right")[:, None]
    lengths = np.minimum(WINDOWS[:, 1] - WINDOWS[:, 0] + 1, edges[shot] - edges[shot - 1])
    starts = (steps[:, None] + WINDOWS[:, 0]).clip(edges[shot - 1], edges[shot] - lengths)
    return _unit(_means(_unit(rows), starts, starts + lengths).reshape(len(steps), -1))


def _means(rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    sums = np.cumsum(np.vstack([np.zeros_like(rows[:1]), rows]), axis=0, dtype=np.float64)
    return ((sums[ends] - sums[starts]) / (ends - starts)[..., None]).astype(np.float32)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), FAINT)
