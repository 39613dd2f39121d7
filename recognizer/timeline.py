"""A long video as labelled segments."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np


@dataclass(frozen=True)
class Segment:
    """`label` is None where the model is unsure. `probability` is the mean of its windows' best."""

    start: float
    end: float
    label: str | None
    probability: float


def windows(seconds: float, window: float) -> list[tuple[float, float]]:
    """Consecutive (start, end). A remainder shorter than half a window joins the last one."""
    starts = [number * window for number in range(max(1, int(seconds / window + 0.5)))]
    return list(pairwise([*starts, seconds]))


def merged(segments: Sequence[Segment]) -> list[Segment]:
    runs = [list(run) for _, run in groupby(segments, lambda segment: segment.label)]
    return [
        Segment(run[0].start, run[-1].end, run[0].label, float(np.mean([s.probability for s in run]))) for run in runs
    ]
