"""HMDB-51 and UCF-101 from their official split files, on whatever copy of the clips a user has."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from actionfuse.datamodules.catalog import Video, bare, find_videos
from actionfuse.datamodules.csv_files import read_text
from actionfuse.plumbing.errors import InputError

HMDB51_TAGS = {"0": None, "1": "train", "2": "test"}


def list_hmdb51(splits: Path, split: int) -> Iterator[Video]:
    suffix = f"_test_split{split}.txt"
    for file in _split_files(splits, f"[!.]*{suffix}"):
        label = file.name.removesuffix(suffix)
        for number, words in _lines(file):
            if len(words) != 2 or words[1] not in HMDB51_TAGS:
                raise InputError(f"{file}, line {number}: expected a clip's name and then 0, 1 or 2.")
            if side := HMDB51_TAGS[words[1]]:
                name = PurePosixPath(words[0]).stem
                source = re.sub(rf"_{re.escape(label)}_\w_[cn]m_np\d+_\w\w_\w\w\w_\d+$", "", name)
                yield Video(f"{label}/{name}", "", label, source, side)


def list_ucf101(splits: Path, split: int) -> Iterator[Video]:
    for side in ("train", "test"):
        file = _split_files(splits, f"{side}list{split:02}.txt")[0]
        for number, words in _lines(file):
            path = PurePosixPath(words[0])
            if len(path.parts) != 2:
                raise InputError(f"{file}, line {number}: expected <class>/<clip>.")
            label = path.parts[0]
            yield Video(f"{label}/{path.stem}", "", label, re.sub(r"_c\d+$", "", path.stem), side)


def locate(listed: list[Video], root: Path) -> list[Video]:
    """The listed clips found under `root`, by name alone: copies differ in extension, case and folders."""
    files = defaultdict(list)
    for path in find_videos(root):
        files[bare(path.name).casefold()].append(path)
    found = []
    for video in listed:
        paths = files[video.id.partition("/")[2].casefold()]
        if len(paths) > 1:
            raise InputError(
                f"Two files could be the clip {video.id}: {paths[0]} and {paths[1]}. Keep one under data.root."
            )
        found += [Video(video.id, str(path), video.label, video.group, video.split) for path in paths]
    if not found:
        raise InputError(f"None of the {len(listed)} clips that the split files list is under {root}")
    return found


def _split_files(folder: Path, pattern: str) -> list[Path]:
    files = sorted(folder.rglob(pattern))
    if not files:
        raise InputError(f"data.splits: there is no {pattern.removeprefix('[!.]')} in {folder}")
    return files


def _lines(file: Path) -> Iterator[tuple[int, list[str]]]:
    return ((number, line.split()) for number, line in enumerate(read_text(file).splitlines(), 1) if line.strip())
