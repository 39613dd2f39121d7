"""What a timeline consists of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class Segment:
    """`label` is None for background, or where a model of clips is unsure. `probability` is a mean over time."""

    start: float
    end: float
    label: str | None
    probability: float


def windows(seconds: float, window: float) -> list[tuple[float, float]]:
    """Consecutive (start, end). A remainder shorter than half a window joins the last one."""
    starts = [number * window for number in range(max(1, int(seconds / window + 0.5)))]
    return list(pairwise([*starts, seconds]))


def presence(segments: Iterable[Segment], classes: Sequence[str], times: np.ndarray) -> np.ndarray:
    """bool (classes, times): whether each class is going on at each of the ascending `times`."""
    present, rows = np.zeros((len(classes), len(times)), bool), {name: row for row, name in enumerate(classes)}
    for segment in segments:
        if segment.label in rows:
            present[rows[segment.label], slice(*np.searchsorted(times, [segment.start, segment.end]))] = True
    return present


def totals(segments: Sequence[Segment], classes: Sequence[str]) -> dict[str, dict[str, float]]:
    """Each class's count and total time."""
    lengths = {name: [each.end - each.start for each in segments if each.label == name] for name in classes}
    return {name: {"count": len(own), "seconds": round(sum(own), 3)} for name, own in lengths.items()}
