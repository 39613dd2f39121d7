"""report.html for a timeline run: its scores, and truth and prediction as bars over time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2

from actionfuse.plumbing.files import read_json, write_bytes
from actionfuse.results import report
from actionfuse.results.commands import on_run, predict_command
from actionfuse.results.text import percent
from actionfuse.run_folder.run import Run
from actionfuse.timelines import text

LINE_SECONDS, MOST_LINES = 600, 150
GOLDEN_ANGLE = 137.5  # degrees of hue, which keep any number of classes apart


def write_timeline_report(run: Run) -> None:
    metrics, classes = run.metrics, run.record.classes
    accuracy = {name: row["frame_accuracy"] for name, row in (metrics["timeline"] or {}).get("recordings", {}).items()}
    timelines = [each for each in read_json(run.timelines_file) if each["id"] in accuracy]
    timelines.sort(key=lambda each: accuracy[each["id"]])
    lanes = {name: lane for lane, track in enumerate(metrics["tracks"]) for name in track["classes"]}
    lines = list(islice((line for each in timelines for line in _lines(each, lanes)), MOST_LINES + 1))
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent, Path(report.__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = templates.get_template("timeline.html").render(
        name=run.folder.resolve().name,
        metrics=metrics,
        text=text,
        percent=percent,
        gaps=run.config.data.gaps,
        colours={
            name: f"hsl({n * GOLDEN_ANGLE % 360:.0f} 70% {(45, 62, 34)[n % 3]}%)" for n, name in enumerate(classes)
        },
        accuracy=accuracy,
        lanes=len(metrics["tracks"]),
        lines=lines[:MOST_LINES],
        is_cut_short=len(lines) > MOST_LINES,
        predict=predict_command(run),
        evaluate=on_run("evaluate", run, "ANNOTATIONS"),
    )
    write_bytes(run.report_file, page.encode(errors="replace"))


def _lines(timeline: Mapping[str, Any], lanes: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    """A long recording is wrapped, as text is."""
    count = math.ceil((timeline["end"] - timeline["start"]) / LINE_SECONDS)
    length = (timeline["end"] - timeline["start"]) / count
    for number in range(count):
        start = timeline["start"] + number * length
        bars = {side: list(_bars(timeline[side], start, length, lanes)) for side in ("truth", "predicted")}
        yield {"id": timeline["id"], "is_first": not number, "start": start, "end": start + length, **bars}


def _bars(
    segments: Sequence[Mapping[str, Any]], start: float, length: float, lanes: Mapping[str, int]
) -> Iterator[dict[str, Any]]:
    """In per cent of the line."""
    for segment in segments:
        left, right = (100 * min(1, max(0, (segment[edge] - start) / length)) for edge in ("start", "end"))
        if segment["label"] is not None and right > left:
            yield {**segment, "left": left, "width": max(0.1, right - left), "lane": lanes.get(segment["label"], 0)}
