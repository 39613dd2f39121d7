"""Classes that exclude each other share a track. One that overlaps others has a track of its own: yes or no."""

from collections.abc import Sequence

import numpy as np

from actionfuse.timelines.sequences import UNKNOWN

# Of the rarer class's time. Less is taken for marks that were set a little late.
LEAST_OVERLAP = 0.1

Track = list[str | None]  # its states; None is for none of its classes


def find_tracks(present: np.ndarray, classes: Sequence[str]) -> list[Track]:
    """`present` is bool (classes, steps)."""
    together = np.array([present[:, row].sum(1) for row in present])
    alone = together.diagonal()
    overlaps = (together > LEAST_OVERLAP * np.minimum.outer(alone, alone)) & ~np.eye(len(classes), dtype=bool)
    shared = [name for name, row, steps in zip(classes, overlaps, alone, strict=True) if steps and not row.any()]
    own = [[name] for name, row in zip(classes, overlaps, strict=True) if row.any()]
    return [[None, *names] for names in (shared, *own) if names]


def states_of(track: Track, present: np.ndarray, classes: Sequence[str], *, ignore_gaps: bool) -> np.ndarray:
    """Each step's position in `track`, or UNKNOWN."""
    states = np.where(present.any(0) | (not ignore_gaps), 0, UNKNOWN)
    for state, name in enumerate(track):
        if name is not None:
            states[present[classes.index(name)]] = state
    return states
