"""A labelled video, and how a folder of them is listed."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from actionfuse.datamodules.decoding import Header
from actionfuse.plumbing.errors import InputError
from actionfuse.plumbing.files import value_digest

EXTENSIONS = {
    *(".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".m2ts", ".m2v", ".m4v", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
}
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
UNREAD = Header(0, 0, 0.0, 0.0)


@dataclass(frozen=True)
class Video:
    id: str
    path: str
    label: str
    group: str
    split: str | None = None
    start: float = 0.0
    end: float | None = None
    digest: str = ""
    header: Header = UNREAD

    @classmethod
    def unlabelled(cls, path: str | Path, start: float = 0, end: float | None = None) -> "Video":
        return cls(str(path), str(path), "", "", start=start, end=end)

    @property
    def content(self) -> str:
        """Equal for equal frames, whatever the file is called."""
        return value_digest([self.digest, self.start, self.end])

    @property
    def span(self) -> str:
        """What follows the path in the id of a part of a file."""
        end = "" if self.end is None else f"{self.end:.10g}"
        return f"#{self.start:.10g}-{end}" if self.start or end else ""

    @property
    def seconds(self) -> float:
        return max(0.0, min(self.end or self.header.seconds, self.header.seconds) - self.start)


def normalised(name: str) -> str:
    """macOS writes accents in two code points where others use one."""
    return unicodedata.normalize("NFC", name)


def existing_folder(path: str | Path | None, key: str) -> Path:
    if path is None:
        raise InputError(f"{key} is not set: add {key}=DIR.")
    folder = Path(path).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(f"{key}: there is no folder {folder}")
    return folder


def find_videos(folder: Path) -> list[Path]:
    """Video files at any depth, through links, without the hidden files that systems scatter about."""

    def fail(error: OSError) -> None:
        raise error

    found = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        above = {path.resolve() for path in (Path(parent), *Path(parent).parents)}
        folders[:] = [name for name in folders if _visible(name) and Path(parent, name).resolve() not in above]
        found += [Path(parent, name) for name in names if _visible(name) and Path(name).suffix.lower() in EXTENSIONS]
    return sorted(found, key=Path.as_posix)


def list_folder(root: Path) -> list[Video]:
    """`root/<class>/...` or `root/{train,val,test}/<class>/...`. A subfolder of a class is a group."""
    files = {path: [normalised(part) for part in path.relative_to(root).parts] for path in find_videos(root)}
    if not files:
        raise InputError(f"There are no videos in {root}. Expected {root / '<class>' / '<video>'}")
    # A class may be called "train" or "test": such a folder is a split only if it holds nothing but folders.
    tops = {parts[0] for parts in files.values() if len(parts) > 1}
    split_tops = {top for top in tops if top.lower() in SPLIT_NAMES}
    nested = all(len(parts) > 2 for parts in files.values() if parts[0] in split_tops)
    if split_tops and split_tops != tops and nested:
        raise InputError(
            f"{root} has the split {min(split_tops)}, but also videos in {', '.join(sorted(tops - split_tops))}. "
            "Splits are named train, val and test. If that folder is a class, rename it."
        )
    has_splits = split_tops == tops
    videos = []
    for path, parts in files.items():
        below = parts[has_splits:]
        if len(below) < 2:
            raise InputError(f"{path} is not inside a class folder. Expected {path.parent / '<class>' / path.name}")
        name = "/".join(parts)
        split = SPLIT_NAMES[parts[0].lower()] if has_splits else None
        videos.append(Video(name, str(path), below[0], below[1] if len(below) > 2 else name, split))
    return videos


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
