"""From the `data` settings to the videos that they name."""

import re
from dataclasses import replace
from pathlib import Path

from actionfuse.configs import DataConfig, InputError
from actionfuse.datamodules import official
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import Video, existing_folder, list_folder
from actionfuse.datamodules.csv_files import list_csv
from actionfuse.datamodules.demo import render_demo

BENCHMARKS = {"hmdb51": (official.list_hmdb51, 5100), "ucf101": (official.list_ucf101, 13320)}


def list_videos(data: DataConfig, cache: Cache) -> tuple[list[Video], int | None]:
    """The videos, and for a benchmark how many clips a whole copy of its split has."""
    expected = None
    if data.name == "demo":
        if data.root:
            raise InputError("data=demo renders its own videos. For data.root, choose data=folder.")
        videos = list_folder(render_demo(cache.folder / "demo", cache.rank))
    elif data.name == "folder":
        videos = list_folder(existing_folder(data.root, "data.root"))
    elif data.name == "csv":
        if not (name := data.splits or data.root):
            raise InputError("data=csv needs the table: add data.root=FILE.csv.")
        file = Path(name).expanduser().absolute()
        videos = list_csv(file, existing_folder(data.root, "data.root") if data.splits and data.root else file.parent)
    else:
        read_split, expected = BENCHMARKS[data.name]
        root = existing_folder(data.root, "data.root")
        videos = official.locate(list(read_split(existing_folder(data.splits, "data.splits"), data.split)), root)
    return _regrouped(videos, data.group_pattern) if data.group_pattern else videos, expected


def _regrouped(videos: list[Video], pattern: str) -> list[Video]:
    """The group is the pattern's first bracketed part, or its whole match, in the file's name or else in its id."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"data.group_pattern is not a regular expression: {error}") from error
    matches = [expression.search(Path(video.path).name) or expression.search(video.id) for video in videos]
    if not any(matches):
        raise InputError(f"data.group_pattern {pattern!r} matches no video, such as {videos[0].id}")
    return [
        replace(video, group=match[min(1, expression.groups)] or match[0]) if match else video
        for video, match in zip(videos, matches, strict=True)
    ]
