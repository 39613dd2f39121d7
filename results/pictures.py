"""Small pictures of a run's videos, kept in the run so that its report outlives the data and the cache."""

import base64
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from zipfile import ZipFile, ZipInfo

import cv2
import numpy as np

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.sparse_parts import PREVIEW_FRAMES, as_jpeg
from actionfuse.plumbing.files import atomic, naming_damage, read_json, value_digest, write_json
from actionfuse.run_folder.run import Run

BUDGET = 16_000_000  # characters of base64 in one page
MOST_PREVIEWS = 1200  # with more, each would be too small to make out
FORMAT_1_FRAMES = 3


class Preview(NamedTuple):
    """Frames side by side, as a JPEG in base64."""

    data: str
    frames: int


def write_pictures(run: Run, videos: Sequence[Video], recordings: Mapping[str, Recording]) -> None:
    """Of every video, since any may turn out to be a mistake or a label to check."""
    with atomic(run.previews_file) as partial, ZipFile(partial, "w") as archive:
        for video in videos:
            archive.writestr(ZipInfo(_member(video.id)), recordings[video.id].picture())
    drawn = (extractor.picture([recordings[video.id] for video in videos]) for extractor in run.extractors())
    tracked = next((_encoded(as_jpeg(picture).tobytes()) for picture in drawn if picture is not None), None)
    write_json(run.pictures_file, {"trajectories": tracked})


def read_previews(run: Run, ids: Sequence[str]) -> list[Preview | None]:
    """One for each id, made as much smaller as BUDGET demands. Format 1 kept a few stills of its test videos only."""
    if run.previews_file.exists():
        with naming_damage(run.previews_file), ZipFile(run.previews_file) as archive:
            jpegs, frames = [archive.read(_member(name)) for name in ids], PREVIEW_FRAMES
    else:
        strips = read_json(run.pictures_file).get("strips", {})
        jpegs, frames = [base64.b64decode(strips.get(name, "")) for name in ids], FORMAT_1_FRAMES
    limit = _fair_share([len(jpeg) for jpeg in jpegs], BUDGET * 3 / 4)
    return [_within(jpeg, frames, limit) if jpeg else None for jpeg in jpegs]


def _fair_share(sizes: Sequence[int], budget: float) -> float:
    """The largest limit on each size under which all fit the budget."""
    for left, size in zip(range(len(sizes), 0, -1), sorted(sizes), strict=True):
        if size * left > budget:
            return budget / left
        budget -= size
    return np.inf


def _within(jpeg: bytes, frames: int, limit: float) -> Preview:
    """Every other frame goes first, and then detail."""
    if len(jpeg) > limit:
        strip = np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB))
        kept = np.split(strip, frames, axis=1)[:: 2 if frames == PREVIEW_FRAMES else 1]
        strip, frames, size = np.hstack(kept), len(kept), len(jpeg) * len(kept) / frames
        height, width = kept[0].shape[:2]
        while len(jpeg) > limit:
            scale = min(1.0, 0.95 * (limit / size) ** 0.6)
            height, width = max(1, int(height * scale)), max(1, int(width * scale))
            jpeg = as_jpeg(cv2.resize(strip, (width * frames, height)), quality=45).tobytes()
            size = len(jpeg)
    return Preview(_encoded(jpeg), frames)


def _member(video: str) -> str:
    return f"{value_digest(video)}.jpg"


def _encoded(jpeg: bytes) -> str:
    return base64.b64encode(jpeg).decode()
