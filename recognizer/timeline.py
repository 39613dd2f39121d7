"""A long video as labelled segments."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

TimedImage = tuple[float, np.ndarray]


@dataclass(frozen=True)
class Segment:
    """`label` is None where no class reaches the threshold. `probability` is the mean of its windows' best."""

    start: float
    end: float
    label: str | None
    probability: float


def windows(frames: Iterable[TimedImage], seconds: float) -> Iterator[list[TimedImage]]:
    """Consecutive windows of at least two frames. A remainder shorter than half a window joins the last one."""
    held: list[TimedImage] = []
    window: list[TimedImage] = []
    for frame in frames:
        if len(window) > 1 and frame[0] - window[0][0] >= seconds - 1e-6:
            if held:
                yield held
            held, window = window, []
        window.append(frame)
    if held and len(window) > 1 and window[-1][0] - window[0][0] >= seconds / 2:
        yield held
        held = []
    yield held + window


def merged(segments: Sequence[Segment]) -> list[Segment]:
    runs = [list(run) for _, run in groupby(segments, lambda segment: segment.label)]
    return [
        Segment(run[0].start, run[-1].end, run[0].label, float(np.mean([s.probability for s in run]))) for run in runs
    ]
