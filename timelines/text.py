"""A timeline's scores as text."""

from collections.abc import Mapping
from typing import Any

from actionfuse.results.text import percent, table

CLASS_HEADER = ["class", "precision, %", "recall, %", "marked", "marked time", "found", "found time"]


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def sentences(metrics: Mapping[str, Any]) -> list[str]:
    if not (scores := metrics["timeline"]):
        return ["No annotated time was held out for a test, so there is no score."]
    lines = [
        f"Frame accuracy: {percent(scores['frame_accuracy'])}% of {clock(scores['seconds'])} of test time; "
        f"always giving the commonest label would score {percent(scores['chance'])}%."
    ]
    if scores["f1"]["50"] is not None:
        overlaps, values = " / ".join(scores["f1"]), " / ".join(map(percent, scores["f1"].values()))
        lines.append(f"Segment F1 at {overlaps}% overlap: {values}. Edit score: {percent(scores['edit'])}.")
    lines.append(f"False alarms: {scores['false_alarms_per_hour']:.1f} an hour.")
    if scores["background_as_action"] is not None:
        lines[-1] += f" {percent(scores['background_as_action'])}% of the background was labelled as an action."
    if scores["boundary_error"] is not None:
        lines.append(f"Half of the boundaries found are within {scores['boundary_error']:.2f} s of the marks.")
    return lines


def class_rows(metrics: Mapping[str, Any]) -> list[list[str]]:
    """Under CLASS_HEADER."""
    return [
        [name, percent(row["precision"]), percent(row["recall"]), *_amount(row["true"]), *_amount(row["predicted"])]
        for name, row in (metrics["timeline"] or {}).get("per_class", {}).items()
    ]


def describe_timelines(metrics: Mapping[str, Any]) -> str:
    """Of training or of `evaluate`."""
    parts = [table(rows, CLASS_HEADER)] if (rows := class_rows(metrics)) else []
    return "\n\n".join([*parts, "\n".join([*track_lines(metrics), *sentences(metrics), *metrics["notes"]])])


def track_lines(metrics: Mapping[str, Any]) -> list[str]:
    tracks = [track for track in metrics.get("tracks", ()) if track["weights"]]
    return [
        f"Weights{' for ' + ', '.join(track['classes']) if tracks[1:] else ''}: "
        + ", ".join(f"{name} {weight:.2f}" for name, weight in track["weights"].items())
        for track in tracks
    ]


def _amount(total: Mapping[str, float]) -> tuple[str, str]:
    return str(total["count"]), clock(total["seconds"])
