"""WebVTT subtitles, with a label in each cue."""

import html
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote

from actionfuse.datamodules.annotation_file import AnnotationFile
from actionfuse.datamodules.csv_files import read_text
from actionfuse.datamodules.decoding import Header
from actionfuse.datamodules.entries import Entry, Time
from actionfuse.datamodules.marks import Mark
from actionfuse.datamodules.times import clock
from actionfuse.plumbing.errors import InputError

NOTE = "NOTE actionfuse timeline of "


def is_timeline(file: Path, text: str) -> bool:
    """Other subtitles are speech, and often lie beside clips."""
    return file.suffix.lower() == ".vtt" and NOTE in text


def read(file: AnnotationFile) -> Iterator[Entry]:
    lines = [*read_text(file.path).split("\n"), ""]
    named = [unquote(line.removeprefix(NOTE)) for line in lines if line.startswith(NOTE)]
    yield (video := Entry(str(file.path), named[0] if named else file.path.stem))
    for index, line in enumerate(lines):
        if "-->" in line:
            place = f"{file.path}, line {index + 1}"
            start, end = (clock(text.strip().partition(" ")[0]) for text in line.split("-->", 1))
            if start is None or end is None:
                raise InputError(f"{place}: expected times such as 00:01:02.500 --> 00:01:04.000.")
            label = html.unescape(re.sub("<[^>]*>", "", " ".join(lines[index + 1 : lines.index("", index)])))
            yield replace(video, place=place, label=label.strip(), start=Time(start), end=Time(end))


def write(video: Path, header: Header, marks: list[Mark], folder: Path) -> str:
    cues = [f"{_stamp(m.start)} --> {_stamp(m.end)}\n{html.escape(m.label, quote=False)}" for m in marks if m.label]
    return "\n\n".join(["WEBVTT", NOTE + quote(video.as_posix()), *cues]) + "\n"


def _stamp(ms: int) -> str:
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}.{ms % 1000:03}"
