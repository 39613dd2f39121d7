"""Several runs in one table, each tested against the first on the test videos that they share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from actionfuse.results.confusion import read_cells
from actionfuse.results.text import balanced_accuracy, counted, percent, table
from actionfuse.run_folder.run import Run

SIGNIFICANT = 0.05
FEWEST_GROUPS = 6  # with fewer, no outcome reaches SIGNIFICANT
HEADER = ["run", "blocks", "seconds", "test videos", "accuracy, %", "95% interval", "balanced, %"]
PAIRED_HEADER = ["shared", "difference", "p"]

Answers = dict[tuple[str, str], tuple[bool, str]]  # by content and label: whether it was right, and the group


def compare(runs: Sequence[Run]) -> list[dict[str, Any]]:
    for run in runs:
        run.check_clips("compare", "Score each such run on the same recordings with evaluate.")
    rows: list[dict[str, Any]] = []
    for run in runs:
        run.check_whole()
    first = _answers(runs[0])
    for run in runs:
        metrics = run.metrics
        used, seconds = metrics.get("blocks_used", metrics["blocks"]), metrics.get("seconds", {})
        rows.append(
            {
                "run": str(run.folder),
                "blocks": used,
                "seconds": sum(seconds[block] for block in used) if set(used) <= set(seconds) else None,
                "n_test": metrics["n_test"],
                "accuracy": metrics["final"],
                "interval": metrics.get("interval"),
                "balanced_accuracy": balanced_accuracy(metrics) if metrics["n_test"] else None,
                "paired": _paired(first, _answers(run)) if rows else None,
            }
        )
    return rows


def sign_flip_test(gains: Sequence[int]) -> float:
    """The exact two-sided p of the sum, if each group's gain could as well have been a loss.

    For groups of one video this is McNemar's exact test.
    """
    chances = np.ones(1)  # of each sum of the gains that come out positive
    for gain in filter(None, map(abs, gains)):
        chances = (np.pad(chances, (0, gain)) + np.pad(chances, (gain, 0))) / 2
    sums = 2 * np.arange(len(chances)) - (len(chances) - 1)
    return min(1.0, float(chances[np.abs(sums) >= abs(sum(gains))].sum()))


def describe_comparison(rows: Sequence[Mapping[str, Any]]) -> str:
    cells = []
    for row in rows:
        seconds, paired = row["seconds"], row["paired"]
        own = [row["run"], "+".join(row["blocks"]), "" if seconds is None else f"{seconds:.1f}", str(row["n_test"])]
        own += [percent(row["accuracy"]), "-".join(map(percent, row["interval"] or ()))]
        test = [str(paired["videos"]), f"{100 * paired['difference']:+.1f}", _p(paired["p"])] if paired else [""] * 3
        cells.append([*own, percent(row["balanced_accuracy"]), *test])
    verdicts = [_verdict(row, rows[0]["run"]) for row in rows[1:]]
    if not any(row["paired"] for row in rows):
        return "\n".join([table([line[: len(HEADER)] for line in cells], HEADER), *verdicts])
    legend = (
        "The difference is in points, against the first run, on the test videos that the two share.\n"
        "p is how often luck alone would give one as large, where the videos of a group are won or lost together."
    )
    return "\n\n".join([table(cells, HEADER + PAIRED_HEADER), legend, "\n".join(verdicts)])


def _answers(run: Run) -> Answers:
    """Videos are matched by their content, since names and folders change between runs."""
    videos, classes = run.record.videos, run.record.classes
    return {
        (videos[name]["content"], classes[cell.truth]): (cell.truth == cell.guess, videos[name]["group"])
        for cell in read_cells(run)
        for name, _ in cell.videos
    }


def _paired(first: Answers, other: Answers) -> dict[str, Any] | None:
    shared = [video for video in first if video in other]
    if not shared:
        return None
    groups = DisjointSet(shared)  # videos belong together if either run says so
    for answers in (first, other):
        leaders: dict[str, tuple[str, str]] = {}
        for video in shared:
            groups.merge(video, leaders.setdefault(answers[video][1], video))
    gains = [sum(other[video][0] - first[video][0] for video in group) for group in groups.subsets()]
    return {
        "videos": len(shared),
        "groups": len(gains),
        "difference": sum(gains) / len(shared),
        "p": sign_flip_test(gains),
    }


def _verdict(row: Mapping[str, Any], first: str) -> str:
    if not (paired := row["paired"]):
        return f"{row['run']} shares no test videos with {first}, so a difference may come from the videos."
    basis = f"{counted(paired['videos'], 'shared video')} in {counted(paired['groups'], 'group')}"
    if paired["groups"] < FEWEST_GROUPS:
        return f"{row['run']} cannot be told from {first}: {basis} are too few for a test."
    if paired["p"] >= SIGNIFICANT:
        return f"{row['run']} cannot be told from {first} on {basis}."
    return f"{row['run']} is {'better' if paired['difference'] > 0 else 'worse'} than {first} on {basis}."


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"
