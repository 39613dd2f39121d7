"""How well predicted timelines match the annotated ones, frame by frame and segment by segment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from actionfuse.timelines.segments import Segment, presence

OVERLAPS = (10, 25, 50)  # per cent


@dataclass(frozen=True)
class Comparison:
    """One recording, or a stretch of it, from `start` to `end` seconds."""

    id: str
    group: str
    start: float
    end: float
    fps: float
    truth: list[Segment]
    predicted: list[Segment]


def as_metrics(comparisons: Sequence[Comparison], classes: Sequence[str], gaps: str) -> dict[str, Any]:
    """The scores under "timeline", beside the keys that every run has."""
    scores = score_timelines(comparisons, classes, ignore_gaps=gaps == "ignore")
    recalls = [row["recall"] for row in scores["per_class"].values() if row["recall"] is not None]
    return {
        "timeline": scores if scores["seconds"] else None,
        "n_test": len(scores["recordings"]),
        "final": scores["frame_accuracy"],
        "balanced_accuracy": _share(sum(recalls), len(recalls)),
    }


def score_timelines(comparisons: Sequence[Comparison], classes: Sequence[str], *, ignore_gaps: bool) -> dict[str, Any]:
    """Shares are from 0 to 1, and None where nothing can be counted. docs/timelines.md defines them."""
    seconds, counts = np.zeros((3, len(classes))), np.zeros((2, len(classes)), int)  # true, predicted; and both
    hits, false_alarms, background = dict.fromkeys(OVERLAPS, 0), 0, np.zeros(2)
    alone = np.zeros(len(classes))  # the seconds at which only that class is marked
    edits: list[float] = []
    offsets: list[float] = []
    recordings: dict[str, dict[str, Any]] = {}
    for each in comparisons:
        times = each.start + (np.arange(round((each.end - each.start) * each.fps)) + 0.5) / each.fps
        true, guessed = presence(each.truth, classes, times), presence(each.predicted, classes, times)
        annotated, starts = true.any(0), np.diff(true, prepend=False) & true
        if ignore_gaps:
            true, guessed, starts = true[:, annotated], guessed[:, annotated], starts[:, annotated]
        elif not annotated.all():
            background += np.array([guessed[:, ~annotated].any(0).sum(), (~annotated).sum()]) / each.fps
        if not true.shape[1]:
            continue
        right = float((true == guessed).all(0).mean())
        recordings[each.id] = {"group": each.group, "seconds": true.shape[1] / each.fps, "frame_accuracy": right}
        seconds += np.array([true.sum(1), guessed.sum(1), (true & guessed).sum(1)]) / each.fps
        alone += true[:, true.sum(0) == 1].sum(1) / each.fps
        breaks = starts[:, 1:] & true[:, :-1]  # between two marks of a class that only ignored time kept apart
        true_spans, guessed_spans = (list(map(_spans, rows, breaks, strict=True)) for rows in (true, guessed))
        counts += [list(map(len, true_spans)), list(map(len, guessed_spans))]
        if true.any() or guessed.any():
            edits.append(edit_score(_in_order(true_spans), _in_order(guessed_spans)))
        for wanted, found in zip(true_spans, guessed_spans, strict=True):
            nearest, overlap = _best_matches(wanted, found)
            false_alarms += int(np.sum(overlap == 0))
            hits = {least: n + len(set(nearest[overlap >= least / 100])) for least, n in hits.items()}
            offsets += (np.abs(found[overlap >= 0.5] - wanted[nearest[overlap >= 0.5]]).ravel() / each.fps).tolist()
    scored = sum(each["seconds"] for each in recordings.values())
    return {
        "seconds": scored,
        "frame_accuracy": _share(sum(each["seconds"] * each["frame_accuracy"] for each in recordings.values()), scored),
        "chance": _share(max(background[1], *alone), scored),
        "edit": _share(sum(edits), len(edits)),
        "f1": {str(least): _share(2 * n, counts.sum()) for least, n in hits.items()},
        "false_alarms_per_hour": _share(3600 * false_alarms, scored),
        "background_as_action": _share(*background),
        "boundary_error": float(np.median(offsets)) if offsets else None,
        "per_class": {
            name: {
                "precision": _share(seconds[2, at], seconds[1, at]),
                "recall": _share(seconds[2, at], seconds[0, at]),
                "true": {"count": int(counts[0, at]), "seconds": float(seconds[0, at])},
                "predicted": {"count": int(counts[1, at]), "seconds": float(seconds[1, at])},
            }
            for at, name in enumerate(classes)
        },
        "recordings": recordings,
    }


def edit_score(first: np.ndarray, second: np.ndarray) -> float:
    """1 less the Levenshtein distance over the longer length."""
    steps = np.arange(len(second) + 1)
    row = steps
    for count, label in enumerate(first, 1):
        without_insertions = np.r_[count, np.minimum(row[1:] + 1, row[:-1] + (second != label))]
        row = np.minimum.accumulate(without_insertions - steps) + steps
    return float(1 - row[-1] / max(len(first), len(second), 1))


def _spans(present: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """(segments, 2): the first frame of each, and the one after its last. `breaks` lie between frames."""
    joined = present[:-1] & present[1:] & ~breaks
    firsts, lasts = present & ~np.r_[False, joined], present & ~np.r_[joined, False]
    return np.c_[np.flatnonzero(firsts), np.flatnonzero(lasts) + 1]


def _in_order(spans: Sequence[np.ndarray]) -> np.ndarray:
    """The class of each segment, by start."""
    labels = np.repeat(np.arange(len(spans)), list(map(len, spans)))
    return labels[np.argsort(np.concatenate(spans)[:, 0], kind="stable")]


def _best_matches(wanted: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each found segment, the wanted one with the largest intersection over union, and that ratio."""
    nearest, overlap = np.zeros(len(found), int), np.zeros(len(found))
    for at, (start, end) in enumerate(found if len(wanted) else ()):
        shared = np.minimum(end, wanted[:, 1]) - np.maximum(start, wanted[:, 0])
        ratios = shared.clip(0) / (np.maximum(end, wanted[:, 1]) - np.minimum(start, wanted[:, 0]))
        nearest[at], overlap[at] = ratios.argmax(), ratios.max()
    return nearest, overlap


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
