"""From the `data` settings to the videos that they name."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from actionfuse.configs import DataConfig, InputError
from actionfuse.datamodules import official
from actionfuse.datamodules.catalog import Video, existing_folder, list_folder, normalised, some
from actionfuse.datamodules.label_lists import list_labelled

BENCHMARKS = {"hmdb51": (official.list_hmdb51, 5100), "ucf101": (official.list_ucf101, 13320)}


@dataclass(frozen=True)
class Listing:
    videos: list[Video]
    expected: int | None = None  # how many clips a whole copy of a benchmark's split has
    notes: list[str] = field(default_factory=list)
    recordings: list[Video] = field(default_factory=list)  # the whole files, where `videos` are annotated segments


def list_videos(data: DataConfig) -> Listing:
    notes: list[str] = []
    expected = None
    if data.name in BENCHMARKS:
        read_split, expected = BENCHMARKS[data.name]
        root = existing_folder(data.root, "data.root")
        videos = official.locate(list(read_split(existing_folder(data.splits, "data.splits"), data.split)), root)
    elif data.name == "csv" or Path(data.root or "").expanduser().is_file():
        file, root = labels_and_root(data)
        if file.is_dir():
            raise InputError(f"data=csv needs a file, but {file} is a folder. Name the list: data.splits=FILE.csv.")
        videos = list_labelled(file, root, data, notes)
    else:
        videos = list_folder(existing_folder(data.root, "data.root"), notes)
    if data.group_pattern or not expected:
        videos = with_groups(videos, data.group_pattern, notes)
    return Listing(videos, expected, notes)


def labels_and_root(data: DataConfig) -> tuple[Path, Path]:
    """Where the labels are, and the folder at which their paths start."""
    if not (name := data.splits or data.root):
        raise InputError("data=csv needs the table: add data.root=FILE.csv.")
    labels = Path(name).expanduser().absolute()
    if data.splits and data.root:
        return labels, existing_folder(data.root, "data.root")
    return labels, labels if labels.is_dir() else labels.parent


def with_groups(videos: list[Video], pattern: str | None, notes: list[str]) -> list[Video]:
    """Groups that differ only in case or spacing become one: as two, they could fall on both sides of a split."""
    videos = _regrouped(videos, pattern, notes) if pattern else videos
    spellings = defaultdict(set)
    for video in videos:
        if video.group != video.id.removesuffix(video.span):
            spellings["".join(video.group.casefold().split())].add(video.group)
    alike = [sorted(names) for names in spellings.values() if len(names) > 1]
    if alike:
        listed = some([" = ".join(map(repr, names)) for names in alike])
        notes.append(f"These groups differ only in case or spacing, and are taken as one: {listed}.")
    first = {name: names[0] for names in alike for name in names}
    return [replace(video, group=first[video.group]) if video.group in first else video for video in videos]


def _regrouped(videos: list[Video], pattern: str, notes: list[str]) -> list[Video]:
    """The group is the pattern's first bracketed part, or its whole match, in the file's name or else in its id."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"data.group_pattern is not a regular expression: {error}") from error

    def group(name: str) -> str:
        match = expression.search(name)
        return match[min(1, expression.groups)] or match[0] if match else ""

    names = [video.id.removesuffix(video.span) for video in videos]
    groups = {
        name: group(normalised(Path(video.path).name)) or group(name) for name, video in zip(names, videos, strict=True)
    }
    missed = [name for name, found in groups.items() if not found]
    if len(missed) == len(groups):
        raise InputError(f"data.group_pattern {pattern!r} matches no video, such as {missed[0]}")
    if missed:
        notes.append(f"data.group_pattern gives no group to {len(missed)} of {len(groups)} videos: {some(missed)}.")
    return [replace(video, group=groups[name] or video.group) for name, video in zip(names, videos, strict=True)]
