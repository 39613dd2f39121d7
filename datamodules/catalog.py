"""A labelled video, and how a folder of them is listed."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from actionfuse.datamodules.decoding import Header
from actionfuse.datamodules.frame_folders import IMAGES
from actionfuse.plumbing.errors import InputError
from actionfuse.plumbing.files import value_digest

EXTENSIONS = {
    *(".3g2", ".3gp", ".3gpp", ".amv", ".asf", ".avi", ".cine", ".dav", ".divx", ".dv", ".dvr-ms", ".f4v", ".flv"),
    *(".gif", ".insv", ".ivf", ".m1v", ".m2t", ".m2ts", ".m2v", ".m4v", ".mj2", ".mkv", ".mod", ".mov", ".mp4", ".mpe"),
    *(".mpeg", ".mpg", ".mpv", ".mts", ".mxf", ".nut", ".ogm", ".ogv", ".qt", ".rm", ".rmvb", ".tod", ".trp", ".ts"),
    *(".vob", ".vro", ".webm", ".wmv", ".wtv", ".xvid", ".y4m"),
    *(".264", ".265", ".av1", ".avc", ".h263", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".obu", ".vc1"),
}
NEVER_VIDEOS = IMAGES | {
    *(".boris", ".csv", ".doc", ".docx", ".eaf", ".html", ".json", ".log", ".md", ".pdf", ".pfsx", ".srt", ".tsv"),
    *(".txt", ".vtt", ".xls", ".xlsx", ".xml", ".yaml", ".yml", ".ipynb", ".npy", ".npz", ".py", ".sh", ".db", ".ini"),
    *(".aac", ".flac", ".m4a", ".mp3", ".wav", ".aae", ".heic", ".moi", ".thm", ".xmp"),
}
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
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
    def unlabelled(cls, path: str | Path, start: float = 0, end: float | None = None) -> Video:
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


def bare(name: str) -> str:
    """Without a video's extension. Other dots are part of the name."""
    stem, dot, extension = name.rpartition(".")
    return stem if stem and dot + extension.lower() in EXTENSIONS else name


def some(names: Collection[str], limit: int = 5) -> str:
    return ", ".join(list(names)[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def existing_folder(path: str | Path | None, key: str) -> Path:
    if path is None:
        raise InputError(f"{key} is not set: add {key}=DIR.")
    folder = Path(path).expanduser().absolute()
    if folder.is_file():
        raise InputError(f"{key} must be a folder here, but {folder} is a file.")
    if not folder.is_dir():
        raise InputError(f"{key}: there is no folder {folder}")
    return folder


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and its files' names, through links, without the hidden files that systems scatter about."""

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        above = {path.resolve() for path in (Path(parent), *Path(parent).parents)}
        folders[:] = sorted(name for name in folders if _visible(name) and Path(parent, name).resolve() not in above)
        yield Path(parent), sorted(filter(_visible, names))


def find_videos(folder: Path) -> list[Path]:
    """Video files and folders of numbered frames, at any depth."""
    return _videos_among(dict(walk(folder)))


def list_folder(root: Path, notes: list[str] | None = None) -> list[Video]:
    """`root/<class>/...`, with train, val and test above or below the classes. Any other subfolder is a group.

    What was passed over is added to `notes`.
    """
    tree = dict(walk(root))
    # Pictures straight inside a class are stills, not the frames of one clip.
    found = [path for path in _videos_among(tree) if path not in tree or _is_below_a_class(path.relative_to(root))]
    passed_over = _passed_over(tree, found, root)
    if not found:
        raise InputError(
            " ".join([f"There are no videos in {root}. Expected {root / '<class>' / '<video>'}.", *passed_over])
        )
    files = {path: [normalised(part) for part in path.relative_to(root).parts] for path in found}
    level = next((level for level in (0, 1) if _has_splits(root, files.values(), level)), None)
    videos = []
    for path, parts in files.items():
        name = "/".join(parts)
        split = None if level is None else SPLIT_NAMES[parts.pop(level).lower()]
        if len(parts) < 2:
            raise InputError(f"{path} is not inside a class folder. Expected {path.parent / '<class>' / path.name}")
        videos.append(Video(name, str(path), parts[0], parts[1] if len(parts) > 2 else name, split))
    if notes is not None:
        used = {parent for path in found for parent in path.parents}
        depth = 1 if level is None else 2
        unused = [path.relative_to(root) for path in tree if path not in used and path.parent in used]
        if empty := [path.as_posix() for path in unused if len(path.parts) <= depth]:
            notes.append(f"These folders hold no video and are left out: {some(empty, 50)}.")
        notes += passed_over
    return videos


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _extension(name: str) -> str:
    return "." + name.rpartition(".")[2].lower() if "." in name else ""


def _videos_among(tree: dict[Path, list[str]]) -> list[Path]:
    files = [folder / name for folder, names in tree.items() for name in names if _extension(name) in EXTENSIONS]
    stems = {file.with_suffix("") for file in files}

    def is_clip(folder: Path) -> bool:
        """Not the thumbnails of video files, nor the frames taken out of one."""
        images = (name.rpartition(".")[0] for name in tree[folder] if _extension(name) in IMAGES)
        own = [stem for stem in images if not stems or folder.parent / bare(stem) not in stems]
        series = Counter(re.sub(r"\d+", "0", stem) for stem in own)
        numbered = any(count > 1 and "0" in name for name, count in series.items())
        return numbered and folder not in stems and not re.fullmatch(r"_?thumb(nail)?s?", folder.name.lower())

    with_files = {parent for file in files for parent in file.parents}
    clips = [folder for folder in tree if folder not in with_files and is_clip(folder)]
    with_clips = {parent for clip in clips for parent in clip.parents}
    return sorted(files + [clip for clip in clips if clip not in with_clips], key=Path.as_posix)


def _is_below_a_class(path: Path) -> bool:
    return len(path.parts) > 1 + any(part.lower() in SPLIT_NAMES for part in path.parts[:2])


def _has_splits(root: Path, files: Collection[list[str]], level: int) -> bool:
    """Whether the folders `level` steps below the root are train, val and test."""
    folders = {tuple(parts[: level + 1]) for parts in files if len(parts) > 1}
    splits = {folder for folder in folders if folder[level].lower() in SPLIT_NAMES}
    if splits and splits != folders:
        # A class may be called "train" or "test": such a folder is a split only if it holds nothing but folders.
        if level == 0 and any(len(parts) == 2 and (parts[0],) in splits for parts in files):
            return False
        raise InputError(
            f"{root} has the split {'/'.join(min(splits))}, but also videos in "
            f"{some(sorted('/'.join(folder) for folder in folders - splits))}. "
            "Splits are named train, val and test. If that folder is no split, rename it."
        )
    return splits == folders


def _passed_over(tree: dict[Path, list[str]], found: list[Path], root: Path) -> list[str]:
    """A note for each unknown extension, so that a thousand files of one cannot hide a few of another."""
    clips, known = set(found), EXTENSIONS | NEVER_VIDEOS
    unknown: dict[str, list[str]] = {}
    pictures = []
    for folder, names in tree.items():
        if folder not in clips:
            for name in names:
                if _extension(name) not in known and name.upper() not in ("README", "LICENSE"):
                    unknown.setdefault(_extension(name), []).append((folder / name).relative_to(root).as_posix())
            if folder != root and names and all(_extension(name) in IMAGES for name in names):
                pictures.append(folder.relative_to(root).as_posix())
    notes = [
        f"Passed over for their extension: {some(names)}. If they are videos, name them in a label list."
        for names in list(unknown.values())[:10]
    ]
    if pictures:
        notes.append(f"Passed over, as pictures that are not a clip's numbered frames: {some(pictures)}.")
    return notes
