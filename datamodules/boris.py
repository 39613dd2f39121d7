"""BORIS projects, and their aggregated and tabular exports."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from actionfuse.datamodules.annotation_file import AnnotationFile
from actionfuse.datamodules.catalog import some
from actionfuse.datamodules.csv_files import Row, find_rows, opening, split_line, with_decimal_mark
from actionfuse.datamodules.decoding import Header
from actionfuse.datamodules.entries import SLACK, Entry, Time
from actionfuse.datamodules.marks import Mark, lanes
from actionfuse.datamodules.times import read_time
from actionfuse.plumbing.errors import InputError

MEDIA_COLUMNS = ("media file name", "media file path", "media file")


class Event(NamedTuple):
    place: str
    time: float
    label: str
    track: tuple[str, ...]  # a state is open or closed for each subject and modifier
    status: str  # START, STOP, POINT, or STATE for whichever is due


def is_project(file: Path, text: str) -> bool:
    return file.suffix.lower() == ".boris" or '"behaviors_conf"' in text


def is_export(file: Path, text: str) -> bool:
    return all(name in text for name in ("Behavior", "Media file")) and ("Observation id" in text or "Status" in text)


def read_project(file: AnnotationFile) -> Iterator[Entry]:
    project = file.json()
    kinds = {behavior["code"]: behavior["type"].split()[0].upper() for behavior in project["behaviors_conf"].values()}
    unfilmed, more_cameras, limited = [], [], []
    for name, observation in project["observations"].items():
        place = f"{file.path}, observation {name!r}"
        players = observation["file"] if observation["type"] == "MEDIA" else {}
        if not players.get("1"):
            unfilmed.append(name)
            continue
        if any(files for player, files in players.items() if player != "1"):
            more_cameras.append(name)
        if any(observation.get("observation time interval", ())) and file.data.gaps == "background":
            limited.append(name)
        events = []
        for number, (time, subject, code, modifier, *_) in enumerate(observation["events"], 1):
            if code not in kinds:
                raise InputError(f"{place}, event {number}: the behavior {code!r} is not in the ethogram.")
            events.append(Event(f"{place}, event {number}", float(time), code, (subject, modifier), kinds[code]))
        lengths = observation.get("media_info", {}).get("length", {})
        playlist = [Entry(place, path) for path in players["1"]]
        yield from _played(file, _paired(events), playlist, float(observation.get("time offset", 0)), lengths)
    if unfilmed:
        file.note(f"these observations have no video and are left out: {some(unfilmed)}.")
    if more_cameras:
        file.note(f"only the first player's videos are used in: {some(more_cameras)}.")
    if limited:
        file.note(f"only an interval was observed, but the rest is taken as background too, in: {some(limited)}.")


def read_export(file: AnnotationFile) -> Iterator[Entry]:
    rows = find_rows(file.path, lambda header: "behavior" in header and bool(set(MEDIA_COLUMNS) & set(header))) or []
    rows = with_decimal_mark(rows, {"time", "start (s)", "stop (s)"} & set(rows[0].cells if rows else ()))
    # Before version 8, a tabular export describes its observation above the table.
    above = defaultdict(list)
    for number, line in enumerate(opening(file.path).splitlines(), 1):
        if match := re.match(r'"?(Player #1|Time offset \(s\))"?([,;\t])', line):
            above[match[1]].append((f"{file.path}, line {number}", split_line(line, match[2])[1]))
    observations = defaultdict(list)
    for row in rows:
        observations[row.cells.get("observation id", "")].append(row)
    if not rows:
        yield from (Entry(*media) for media in above["Player #1"])
    for name, own in observations.items():
        if _media(own[0]) in ("", "NA", "LIVE"):
            file.note(f"the observation {name!r} has no video and is left out.")
            continue
        offset = own[0].cells.get("time offset (s)") or next((text for _, text in above["Time offset (s)"]), "0")
        playlist = [Entry(*media) for media in above["Player #1"]] or _playlist(file, own)
        spans = map(_span, own) if "start (s)" in own[0].cells else _paired(map(_event, own))
        yield from _played(file, spans, playlist, float(offset.replace(",", ".")), {})


def write(video: Path, header: Header, marks: list[Mark], folder: Path) -> str:
    labels = sorted({mark.label for mark in marks} - {""})
    # One subject cannot be in a state twice at once, nor leave and enter it at the same moment.
    events = sorted(
        [time / 1000, f"subject {number + 1}" if number else "", label, "", comment]
        for label in labels
        for number, lane in enumerate(lanes([mark for mark in marks if mark.label == label], gap=1))
        for mark in lane
        for time, comment in ((mark.start, f"probability {mark.probability:.2f}"), (mark.end, ""))
    )
    subjects = sorted({event[1] for event in events} - {""}, key=str)
    blank = dict.fromkeys(("key", "description", "category", "excluded", "coding map"), "")
    media = {"length": header.seconds, "fps": header.fps, "hasVideo": True, "hasAudio": False}
    date = datetime.now().isoformat(timespec="seconds")
    observation = {
        "type": "MEDIA",
        "date": date,
        "description": "",
        "file": {str(player): [video.as_posix()] if player == 1 else [] for player in range(1, 9)},
        "media_info": {key: {video.as_posix(): value} for key, value in media.items()} | {"offset": {"1": 0.0}},
        "time offset": 0.0,
        "observation time interval": [0, 0],
        "independent_variables": {},
        "visualize_spectrogram": False,
        "visualize_waveform": False,
        "close_behaviors_between_videos": False,
        "events": events,
    }
    project = {
        "project_format_version": "7.0",
        "project_name": video.stem,
        "project_date": date,
        "project_description": "Predicted by actionfuse",
        "time_format": "hh:mm:ss",
        "subjects_conf": {n: {"key": "", "name": name, "description": ""} for n, name in enumerate(subjects)},
        "behaviors_conf": {
            n: blank | {"type": "State event", "code": label, "modifiers": {}} for n, label in enumerate(labels)
        },
        "behavioral_categories": [],
        "independent_variables": {},
        "coding_map": {},
        "behaviors_coding_map": [],
        "converters": {},
        "observations": {video.stem: observation},
    }
    return json.dumps(project, indent=1)


def _media(row: Row) -> str:
    return next(row.cells[name] for name in MEDIA_COLUMNS if name in row.cells)


def _playlist(file: AnnotationFile, rows: list[Row]) -> list[Entry]:
    if match := re.match(r"player #1:(.+?)[|;\s]*(?:player #\d|$)", rows[0].cells.get("source", "")):
        return [Entry(rows[0].place, path.strip()) for path in re.split("[|;]", match[1])]
    playlist: dict[str, Entry] = {}
    for row in sorted(rows, key=lambda row: read_time(row, "time" if "time" in row.cells else "start (s)")):
        playlist.setdefault(_media(row), Entry(row.place, _media(row)))
    total = rows[0].cells.get("total length", "")
    known = sum(file.headers[path].seconds + SLACK for path in map(file.find, playlist.values()) if path)
    if re.fullmatch(r"\d+(\.\d+)?", total) and float(total) > known:
        file.note(
            f"an observation is {total} s long, more than {some(playlist)}. If another video was played first, "
            "the times are shifted: use the project file."
        )
    return list(playlist.values())


def _span(row: Row) -> Entry:
    is_point = row.cells.get("behavior type", "").upper() == "POINT"
    if not is_point and row.cells["stop (s)"] in ("", "NA"):
        raise InputError(f"{row.place}: {row.text('behavior')!r} has a START and no STOP.")
    start, end = (read_time(row, name) for name in ("start (s)", "start (s)" if is_point else "stop (s)"))
    return Entry(row.place, "", row.text("behavior"), start, end)


def _event(row: Row) -> Event:
    status = row.text("status" if "status" in row.cells else "behavior type").upper()
    if status not in ("START", "STOP", "POINT"):
        raise InputError(f"{row.place}: the status is {status!r}, not START, STOP or POINT.")
    track = tuple(cell for name, cell in row.cells.items() if name.startswith(("subject", "modifier")))
    return Event(row.place, read_time(row, "time").seconds, row.text("behavior"), track, status)


def _paired(events: Iterable[Event]) -> Iterator[Entry]:
    started: dict[tuple[str, ...], Event] = {}
    for event in sorted(events, key=lambda event: event.time):
        key = (event.label, *event.track)
        if event.status == "POINT":
            yield Entry(event.place, "", event.label, Time(event.time), Time(event.time))
        elif key not in started:
            if event.status == "STOP":
                raise InputError(f"{event.place}: {event.label!r} has a STOP at {event.time:g} s and no START.")
            started[key] = event
        elif event.status == "START":
            raise _unstopped(started[key])
        else:
            first = started.pop(key)
            yield Entry(first.place, "", event.label, Time(first.time), Time(event.time))
    for event in started.values():
        raise _unstopped(event)


def _unstopped(event: Event) -> InputError:
    return InputError(f"{event.place}: {event.label!r} has a START at {event.time:g} s and no STOP.")


def _played(
    file: AnnotationFile, spans: Iterable[Entry], playlist: list[Entry], offset: float, lengths: dict[str, float]
) -> Iterator[Entry]:
    """An observation's clock starts at `offset` and runs through its videos, one after another."""
    spans = list(spans)
    yield from playlist
    begins = offset
    for index, media in enumerate(playlist if spans else ()):
        length = float("inf") if media is playlist[-1] else lengths.get(media.path) or file.seconds(media)
        for span in spans:
            start, end = span.start.seconds - begins, (span.end or span.start).seconds - begins
            if start < length and (index == 0 or start >= 0 or end > 0.001):
                start = max(start, 0) if index else start
                yield replace(span, path=media.path, start=Time(start), end=Time(min(end, length)))
        begins += length
