"""A predicted timeline as a file that an annotation tool opens, and that can be trained on once it is corrected."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from actionfuse.datamodules import boris, elan, label_studio, webvtt
from actionfuse.datamodules.catalog import bare
from actionfuse.datamodules.csv_files import guarded
from actionfuse.datamodules.decoding import Header
from actionfuse.datamodules.marks import Mark, Segment
from actionfuse.plumbing.errors import InputError, unknown
from actionfuse.plumbing.files import write_bytes


def _csv(video: Path, header: Header, marks: list[Mark], folder: Path) -> str:
    rows = [
        [video.as_posix(), guarded(mark.label or "null"), mark.start / 1000, mark.end / 1000, mark.probability]
        for mark in marks
    ]
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["path", "label", "start", "end", "probability"])
    writer.writerows(rows or [[video.as_posix(), "null", "", "", ""]])
    text = table.getvalue()
    return text if text.isascii() else f"\ufeff{text}"  # without the mark, Excel garbles accents


FORMATS = {
    "csv": (".csv", _csv),
    "vtt": (".vtt", webvtt.write),
    "eaf": (".eaf", elan.write),
    "boris": (".boris", boris.write),
    "label-studio": (".json", label_studio.write),
}


def timeline_path(format: str, video: Path, folder: Path) -> Path:
    """Where the timeline will go. A file that is there may hold hours of corrections, so it is never replaced."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    path = folder / (bare(video.absolute().name) + FORMATS[format][0])
    if path.exists():
        raise InputError(f"{path} already exists. Move it, or choose another folder.")
    return path


def write_timeline(format: str, video: Path, header: Header, segments: Iterable[Segment], folder: Path) -> Path:
    path = timeline_path(format, video, folder)
    text = FORMATS[format][1](video.absolute(), header, sorted(map(Mark.of, segments)), folder.absolute())
    write_bytes(path, text.encode())
    return path
