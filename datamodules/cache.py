"""The cache: the parts of videos, keyed by content and settings, built once and shared between runs."""

import logging
import os
import shutil
import time
import timeit
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.decoding import MAX_HOURS, Header, UnreadableVideo, read_header
from actionfuse.datamodules.isolation import Workers, still_working
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.store import DENSE_PARTS, StoreSettings
from actionfuse.plumbing.errors import InputError
from actionfuse.plumbing.files import file_digest, read_json, value_digest, write_json
from actionfuse.plumbing.sealed import Entry
from actionfuse.plumbing.sharing import Rank, share_out

FORMAT = 2
# Rough costs per pixel of a frame as each part sees it, on a core where `_slowness` is 1.
NANOSECONDS = {"decode": 3, "rgb": 10, "flow": 170, "tracks": 65}
BYTES = {"rgb": 0.12, "flow": 0.12}
BYTES_PER_TRAJECTORY, BYTES_PER_OTHER_PART = 500, 150_000
SECONDS_PER_SKETCH, MOST_DECODED_SECONDS = 0.08, 80  # the first stands for the stills and speeds too
PROBE_SECONDS = 345e-6  # between its times on a quiet and a busy host, which differ by 40%

log = logging.getLogger(__name__)


class Cache:
    """`left_out` gathers the reason, by id, for each video that could not be read."""

    def __init__(self, folder: str | Path | None = None, rank: Rank | None = None) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "actionfuse"
        self.folder = Path(folder or default).expanduser().absolute() / f"v{FORMAT}"
        self.models = self.folder / "models"
        self.rank = rank or Rank()
        self.left_out: dict[str, str] = {}
        self._opened_at = time.time()

    def inspect(self, videos: Sequence[Video], fps: float | None = None) -> list[Video]:
        """The videos that open, each with its digest and header. A file is read again only if it has changed.

        `fps` is the rate of folders of frames.
        """
        notes = {path: self._note(Path(path), fps) for path in {video.path for video in videos}}
        self._for_each(
            "Reading files",
            videos,
            key=lambda video: str(notes[video.path].path),
            is_done=lambda video: notes[video.path].is_sound(),
            do=lambda workers, video: workers.run(_write_note, Path(video.path), notes[video.path], fps),
        )
        read = [(v, notes[v.path].note) for v in videos if v.id not in self.left_out and notes[v.path].is_sound()]
        return [replace(video, digest=note["digest"], header=Header(**note["header"])) for video, note in read]

    def stored(self, video: Video, settings: StoreSettings, parts: Collection[str] = ()) -> Recording:
        """The video's recording in this cache. `parts` are checked now, and any others when they are first used."""
        span: dict[str, Any] = {"start": video.start, "end": video.end, "header": video.header}
        recording = Recording(Path(video.path), settings, **span, folder=self.folder, content=video.content)
        for part in parts:
            recording.part(part)
        return recording

    def fill(self, videos: Sequence[Video], settings: StoreSettings, parts: Collection[str]) -> list[Video]:
        """Store what is missing, and return the videos that could be decoded."""
        stored = {video.id: self.stored(video, settings) for video in videos}
        within_limit = [video for video in videos if video.seconds <= MAX_HOURS * 3600]  # the others fail at once
        if missing := [(video, needed) for video in within_limit if (needed := stored[video.id].missing(parts))]:
            self._announce(missing, settings)
        self._for_each(
            "Caching",
            videos,
            key=lambda video: video.content,
            is_done=lambda video: not stored[video.id].missing(parts),
            do=lambda workers, video: stored[video.id].compute_apart(stored[video.id].missing(parts), workers),
            settings=settings,
        )
        return [video for video in videos if video.id not in self.left_out]

    def _for_each(
        self,
        title: str,
        videos: Sequence[Video],
        *,
        key: Callable[[Video], str],
        is_done: Callable[[Video], bool],
        do: Callable[[Workers, Video], None],
        settings: StoreSettings | None = None,
    ) -> None:
        by_key = {key(video): video for video in videos}
        reasons: dict[str, str] = {}

        def attempt(name: str) -> None:
            # A file that hangs the decoder costs minutes, which only one rank should spend. A later run tries again.
            failure = self.folder / "failures" / value_digest([name, settings and asdict(settings)])
            if failure.exists() and failure.stat().st_mtime > self._opened_at:
                reasons[name] = read_json(failure)
                return
            try:
                do(workers, by_key[name])
            except UnreadableVideo as error:
                reasons[name] = error.reason
                write_json(failure, error.reason)

        with Workers() as workers:
            share_out(
                title,
                list(by_key),
                is_done=lambda name: is_done(by_key[name]),
                do=attempt,
                locks=self.folder / "locks",
                rank=self.rank,
                threads=self.rank.cores,
            )
        self.left_out |= {video.id: reasons[key(video)] for video in videos if key(video) in reasons}

    def _note(self, path: Path, fps: float | None) -> Entry:
        stamps = [[each.st_size, each.st_mtime_ns, each.st_ctime_ns] for each in map(Path.stat, _files(path))]
        name = value_digest([str(path.resolve()), stamps, path.is_dir() and fps])
        return Entry(self.folder / "files" / name[:2] / name)

    def _announce(self, missing: Sequence[tuple[Video, list[str]]], settings: StoreSettings) -> None:
        seconds = size = 0.0
        for video, parts in missing:
            header, frames = video.header, video.seconds * settings.fps
            area, short = header.width * header.height, min(header.width, header.height)
            is_dense = bool(set(parts) & set(DENSE_PARTS)) or ("tracks" in parts and not settings.tracked_frames)
            decoded = video.seconds if is_dense else min(video.seconds, MOST_DECODED_SECONDS)
            seconds += decoded * header.fps * area * NANOSECONDS["decode"] / 1e9
            seconds += SECONDS_PER_SKETCH * ("sketch" in parts)
            sides = {"rgb": settings.frame_size, "flow": settings.flow_size, "tracks": min(short, settings.track_size)}
            for part in parts:
                counted = min(frames, settings.tracked_frames or frames) if part == "tracks" else frames
                pixels = counted * area * (sides.get(part, 0) / short) ** 2
                seconds += pixels * NANOSECONDS.get(part, 0) / 1e9
                tracks = min(settings.trajectories, pixels / 600)
                size += tracks * BYTES_PER_TRAJECTORY if part == "tracks" else pixels * BYTES.get(part, 0)
                size += BYTES_PER_OTHER_PART * (part not in sides)
        self.folder.mkdir(parents=True, exist_ok=True)
        needed, free = tqdm.format_sizeof(size, "B"), shutil.disk_usage(self.folder).free
        if size > free:
            raise InputError(
                f"The cache needs about {needed}, but the disk of {self.folder} has only "
                f"{tqdm.format_sizeof(free, 'B')} free. Make room, or choose another place with data.cache=DIR."
            )
        minutes = seconds * _slowness() / 60 / (self.rank.cores * self.rank.count)
        log.info("Caching %d videos in %s: about %.1f min and %s", len(missing), self.folder, minutes, needed)


def _slowness() -> float:
    """Cores differ severalfold, so the estimate is scaled by the best moment in 50 ms of similar work."""
    noise = np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)
    return min(timeit.repeat(lambda: cv2.imencode(".jpg", noise), number=1, repeat=100)) / PROBE_SECONDS


def _files(path: Path) -> list[Path]:
    return [each for each in (sorted(path.iterdir()) if path.is_dir() else [path]) if each.is_file()]


def _write_note(path: Path, note: Entry, fps: float | None) -> None:
    header = read_header(path, fps)
    still_working(24 * 3600)  # hashing a large file on a slow disk is no stall
    digest = value_digest([header.fps, *map(file_digest, _files(path))]) if path.is_dir() else file_digest(path)
    with note.writing({"digest": digest, "header": asdict(header)}):
        pass
