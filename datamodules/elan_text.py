"""ELAN's tab-delimited export: a row for each annotation and no header, or a header and a column for each tier."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from actionfuse.datamodules.annotation_file import AnnotationFile
from actionfuse.datamodules.catalog import bare
from actionfuse.datamodules.columns import unit_of
from actionfuse.datamodules.csv_files import find_rows, read_text, split_line
from actionfuse.datamodules.elan import from_tiers, is_sound, recording
from actionfuse.datamodules.entries import Entry, Time
from actionfuse.datamodules.times import clock, read_time
from actionfuse.plumbing.errors import InputError

MEDIA_LINE = re.compile(r'^"?#(file:.+?) -- offset: (-?\d+)', re.MULTILINE)
TIMECODE = re.compile(r"\d+:\d\d:\d\d[:;]\d\d")


class Annotation(NamedTuple):
    place: str
    tier: str
    start: Time
    end: Time
    value: str
    document: str  # in an export of many files


def is_export(file: Path, text: str) -> bool:
    if MEDIA_LINE.search(text) or "Begin Time - " in text:
        return True
    rows = [split_line(line, "\t") for line in text.split("\n")[:5] if line.strip()]
    names_a_video = any(bare(cell) != cell for row in rows for cell in row)
    has_words = any(_seconds(cell.lstrip("-"), 1) is None for row in rows for cell in row)
    has_counts_only = all(cell.isdecimal() for row in rows for cell in row[1:])  # such as a tracker's boxes
    return has_words and not has_counts_only and not names_a_video and _layout(rows) is not None


def read(file: AnnotationFile) -> Iterator[Entry]:
    text = read_text(file.path)
    media = sorted(MEDIA_LINE.findall(text), key=lambda linked: is_sound(linked[0]))[:1]
    if media and int(media[0][1]):
        file.note("the video has an offset, which the times are taken to include. The .eaf file leaves no doubt.")
    videos: dict[str, Entry] = {}
    tiers = defaultdict(list)
    for place, tier, start, end, value, document in _columns(file) if "Begin Time - " in text else _rows(file, text):
        if document not in videos:
            urls = [document.removesuffix(".eaf")] if document else [url for url, _ in media]
            videos[document] = recording(file, place, urls)
        tiers[tier].append(replace(videos[document], place=place, label=value.strip(), start=start, end=end))
    yield from videos.values()
    yield from from_tiers(file, tiers)


def _columns(file: AnnotationFile) -> Iterator[Annotation]:
    def is_header(names: list[str]) -> bool:
        return len(names) > 1 and any(name.startswith("begin time - ") for name in names)

    for row in find_rows(file.path, is_header) or []:
        begin, end = ([name for name in row.cells if name.startswith(f"{word} time - ")] for word in ("begin", "end"))
        if not end:
            raise InputError(f"{file.path} has no End Time column. Export it with begin and end times.")
        start, stop = (read_time(row, names[0], unit_of(names[0])) for names in (begin, end))
        for name, value in row.cells.items():
            if value and not re.fullmatch(r"(begin time|end time|duration) - .*|file( path)?|tier|participant", name):
                yield Annotation(row.place, row.cells.get("tier", name), start, stop, value, row.cells.get("file", ""))


def _rows(file: AnnotationFile, text: str) -> Iterator[Annotation]:
    lines = enumerate(text.split("\n"), 1)
    rows = {n: split_line(line, "\t") for n, line in lines if line.strip() and not MEDIA_LINE.match(line)}
    layout = _layout(list(rows.values())[:5])
    for number, cells in rows.items():
        if not layout or not (parsed := _parsed(cells, *layout)):
            raise InputError(f"{file.path}, line {number}: expected a tier, a begin time, an end time and a value.")
        start, end, (value, *rest) = parsed
        document = next((cell for cell in rest if cell.endswith(".eaf")), "")
        tier = cells[0] if layout[0] else ""
        yield Annotation(f"{file.path}, line {number}", tier, Time(start), Time(end), value, document)


def _layout(rows: list[list[str]]) -> tuple[int, float] | None:
    """The column of the begin time, after any tier and participant, and the seconds that 1 stands for there."""
    for first, unit in ((0, 1), (1, 1), (2, 1), (2, 0.001), (1, 0.001), (0, 0.001)):
        if all(_parsed(row, first, unit) for row in rows) and (unit < 1) == all(row[first].isdigit() for row in rows):
            return first, unit
    return None


def _parsed(cells: list[str], first: int, unit: float) -> tuple[float, float, list[str]] | None:
    """Begin, end and what follows the times. Each time may be there in several forms, and a duration may follow."""
    times = [cell for index, cell in enumerate(cells) if index >= first and not TIMECODE.fullmatch(cell)]
    if len(times) < 3 or (start := _seconds(times[0], unit)) is None:
        return None
    forms = 1
    while forms < 3 and _form(times[forms]) not in map(_form, times[:forms]) and _is(times[forms], 0.001, start):
        forms += 1
    if len(times) <= 2 * forms or (end := _seconds(times[forms], unit)) is None or end < start:
        return None
    has_duration = len(times) > 3 * forms and _is(times[2 * forms], unit, end - start)
    rest = times[(2 + has_duration) * forms :]
    return None if any(_seconds(cell, 1) is not None for cell in rest[1:]) else (start, end, rest)


def _seconds(cell: str, unit: float) -> float | None:
    return int(cell) * unit if cell.isdecimal() else float(cell) if re.fullmatch(r"\d+\.\d+", cell) else clock(cell)


def _form(cell: str) -> tuple[bool, bool]:
    return ":" in cell, "." in cell


def _is(cell: str, unit: float, seconds: float) -> bool:
    value = _seconds(cell, unit)
    return value is not None and abs(value - seconds) < 0.0015
