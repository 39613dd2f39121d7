"""Long recordings and their marked segments, from a label list or an annotation tool's files."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from actionfuse.configs import DataConfig
from actionfuse.datamodules import activitynet, boris, columns, elan, elan_text, label_studio, webvtt
from actionfuse.datamodules.annotation_file import AnnotationFile
from actionfuse.datamodules.catalog import Video, normalised, some, walk
from actionfuse.datamodules.csv_files import find_rows, opening
from actionfuse.datamodules.decoding import Header
from actionfuse.datamodules.entries import Entry, Headers, Time, overruns
from actionfuse.datamodules.label_lists import read_entries
from actionfuse.datamodules.listing import Listing, labels_and_root, with_groups
from actionfuse.datamodules.lookup import Lookup
from actionfuse.plumbing.errors import InputError

POINT_SECONDS = 0.5
TABLES = (".csv", ".tsv", ".txt", ".xlsx")


def _is_our_list(file: Path, text: str) -> bool:
    """As `predict` writes it, perhaps saved again by a spreadsheet."""
    return bool(re.match(r"path\W+label\W+start\W+end\W+probability\b", text.lstrip('"')))


def _read_list(file: AnnotationFile) -> list[Entry]:
    entries = read_entries(file.path, file.lookups[0].folder, file.data, file.headers, file.notes)
    has_starts = any(entry.has_start for entry in entries)
    for entry in (entry for entry in entries if entry.label.lower() not in ("", "null")):
        if entry.end is None and any(entry.start):
            raise InputError(f"{entry.place}: {entry.label!r} has a start and no end. For a point, repeat the start.")
        if entry.end is not None and has_starts and not entry.has_start:
            raise InputError(f"{entry.place}: {entry.label!r} has an end and no start. For the video's start, write 0.")
    first = {entry.path: replace(entry, label="") for entry in reversed(entries)}
    return [*reversed(first.values()), *(entry for entry in entries if entry.label)]


# A reader gives one unlabelled entry for each recording, and a labelled one for each segment.
Reader = Callable[[AnnotationFile], Iterable[Entry]]
TOOLS: list[tuple[tuple[str, ...], Callable[[Path, str], bool], Reader]] = [
    ((".boris", ".json"), boris.is_project, boris.read_project),
    ((".json",), label_studio.is_export, label_studio.read),
    ((".json",), activitynet.is_database, activitynet.read),
    ((".eaf",), elan.is_document, elan.read),
    ((".vtt",), webvtt.is_timeline, webvtt.read),
    (TABLES, _is_our_list, _read_list),
    (TABLES, boris.is_export, boris.read_export),
    (TABLES, elan_text.is_export, elan_text.read),
]


def is_annotation_file(path: str | Path) -> bool:
    """Whether it is an annotation tool's file, a timeline that we wrote, or a folder with one in it."""
    path = Path(path).expanduser()
    return any(map(_tool, _files(path)))


def is_timeline(task: str | None, data: DataConfig) -> bool:
    """Whether these settings ask for timelines, as an annotation tool's files imply."""
    labels = data.splits or data.root if data.name in ("csv", "folder") else None
    if task == "timeline" and not labels:
        raise InputError("task=timeline needs annotated recordings: add data.root=FILE_OR_FOLDER.")
    found = task == "timeline" or bool(task is None and labels and is_annotation_file(labels))
    if task == "clips" and labels and _tool(Path(labels).expanduser()) not in (None, _read_list):
        raise InputError(f"{labels} is an annotation tool's file, which only a run with task=timeline can use.")
    if not found and data.gaps != "background":
        raise InputError("data.gaps is for timelines: add task=timeline.")
    return found


def read_annotations(data: DataConfig) -> Listing:
    """`videos` are the segments, which may overlap. They share `path`, `group` and `split` with their recording."""
    labels, root = labels_and_root(data)
    notes: list[str] = []
    headers, lookup = Headers(data.fps), cache(Lookup)
    marked: dict[Path, list[Entry]] = {}
    for path, reader in _readers(labels, data):
        folders = (root, path.parent) if data.splits else (path.parent, root)
        file = AnnotationFile(path, data, [lookup(folder) for folder in dict.fromkeys(folders)], headers, notes)
        for video, entry in _located(file, _read(file, reader)):
            marked.setdefault(video, []).append(entry)
    if not marked:
        raise InputError(" ".join([f"{labels} names no video that is there.", *notes]))
    recordings = with_groups(
        [_recording(path, marked[path], root) for path in sorted(marked)], data.group_pattern, notes
    )
    if (unsplit := [video.id for video in recordings if not video.split]) and len(unsplit) < len(recordings):
        raise InputError(f"Some recordings have a split, but not {some(unsplit)}. Give one to all or to none.")
    segments: list[Video] = []
    for recording in recordings:
        path = Path(recording.path)
        own = {_segment(recording, entry, headers[path]) for entry in marked[path] if entry.label}
        segments += sorted(own, key=lambda video: (video.start, video.end or 0, video.label))
    unused = {path for paths in lookup(root).by_name.values() for path in paths} - set(marked) if labels == root else ()
    spellings = Counter(label.casefold() for label in {video.label for video in segments})
    ungrouped = [path.name for path, own in marked.items() if not any(entry.group for entry in own)]
    findings = {
        "These recordings have no group, so their subject may be on both sides of a split": (
            ungrouped if len(ungrouped) < len(marked) and not data.group_pattern else []
        ),
        "These recordings have no segment": [p.name for p, own in marked.items() if not any(e.label for e in own)],
        "These recordings are annotated more than once, and all their segments are used": [
            path.name for path, own in marked.items() if sum(not entry.label for entry in own) > 1
        ],
        "These videos have no annotations and are left out": sorted(path.name for path in unused),
        "These labels differ only in case": sorted({v.label for v in segments if spellings[v.label.casefold()] > 1}),
    }
    notes += [f"{text}: {some(names)}." for text, names in findings.items() if names]
    return Listing(segments, None, list(dict.fromkeys(notes)), recordings)


def _files(path: Path) -> Iterator[Path]:
    suffixes = tuple(suffix for own, _, _ in TOOLS for suffix in own)
    if path.is_dir():
        yield from (folder / name for folder, names in walk(path) for name in names if name.lower().endswith(suffixes))
    elif path.is_file():
        yield path


def _tool(path: Path) -> Reader | None:
    tools = [tool for tool in TOOLS if path.suffix.lower() in tool[0]]
    text = opening(path) if tools else ""
    return next((reader for _, recognises, reader in tools if recognises(path, text)), None)


def _readers(labels: Path, data: DataConfig) -> list[tuple[Path, Reader]]:
    if not labels.exists():
        raise InputError(f"There is no file or folder {labels}")
    readers = [(path, reader) for path in _files(labels) if (reader := _tool(path))]
    if labels.is_dir():  # beside a tool's files, a list without times says something else about the videos
        others = sorted(set(_files(labels)) - {path for path, _ in readers})
        readers += [(path, _read_list) for path in others if _is_list(path, data, timed=bool(readers))]
    elif not readers and labels.suffix.lower() != ".json":
        readers = [(labels, webvtt.read if labels.suffix.lower() == ".vtt" else _read_list)]
    if not readers:
        raise InputError(
            f"{labels} holds no label list, and no annotations from BORIS, ELAN, Label Studio (timeline labels) "
            "or ActivityNet."
        )
    return readers


def _is_list(path: Path, data: DataConfig, *, timed: bool) -> bool:
    def is_start(name: str) -> bool:
        usual = re.fullmatch("|".join(columns.NAMES["start"]), columns.squashed(name))
        return bool(usual) or name == (data.columns.start or "start").lower()

    def is_header(header: list[str]) -> bool:
        return columns.is_header(header, data) and (not timed or any(map(is_start, header)))

    try:
        return path.suffix.lower() in TABLES and bool(find_rows(path, is_header))
    except InputError:
        if timed and not re.search("(?i)start", opening(path)):  # any other table that lies about
            return False
        raise


def _read(file: AnnotationFile, reader: Reader) -> list[Entry]:
    try:
        return [entry for entry in reader(file) if entry.label.lower() != "null"]
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{file.path} is not laid out as its tool writes it ({problem}). Export it again.") from error


def _located(file: AnnotationFile, entries: list[Entry]) -> Iterator[tuple[Path, Entry]]:
    with_segments = {entry.path for entry in entries if entry.label}
    found: dict[str, Path | None] = {}
    names: dict[Path, str] = {}
    for entry in entries:
        if entry.path not in found:
            if (path := file.find(entry)) is None:
                if entry.path in with_segments:
                    raise file.missing(entry)
                file.note(f"{entry.path} is not there, and has no segment. It is left out.")
            else:
                path = Path(os.path.normpath(path))
                short, long = sorted((names.setdefault(path, entry.path), entry.path), key=len)
                if not long.endswith(short):
                    raise InputError(f"{entry.place}: only {path} is there for both {short} and {long}.")
            found[entry.path] = path
        if path := found[entry.path]:
            yield path, entry


def _recording(path: Path, entries: list[Entry], root: Path) -> Video:
    given: dict[str, str] = {}
    for entry in entries:
        for key, value in (("group", entry.group), ("split", entry.split)):
            if value and given.setdefault(key, value) != value:
                raise InputError(f"{entry.place}: {path.name} has the {key} {given[key]!r} above. It can have one.")
    root = Path(os.path.normpath(root))
    name = normalised((path.relative_to(root) if path.is_relative_to(root) else path).as_posix())
    return Video(name, str(path), "", normalised(given.get("group", name)), given.get("split"))


def _segment(recording: Video, entry: Entry, header: Header) -> Video:
    if entry.end is None and header.seconds > entry.start.at(header.fps):
        entry = replace(entry, end=Time(header.seconds))
    elif entry.end is not None and (moment := entry.start.at(header.fps)) == entry.end.at(header.fps) >= 0:
        start, end = max(0, moment - POINT_SECONDS / 2), moment + POINT_SECONDS / 2
        entry = replace(entry, start=Time(start), end=Time(min(end, header.seconds) if header.seconds > start else end))
    video = replace(entry, group=recording.group, split=recording.split).video(
        recording.id, Path(recording.path), header
    )
    if overruns(video, header):
        raise entry.past_the_end(video, header)
    return video
