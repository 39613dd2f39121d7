"""The cache: stored videos keyed by content and settings, built once and shared between runs."""

import logging
import math
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.decoding import Header, UnreadableVideo, read_header
from actionfuse.datamodules.isolation import Workers, still_working
from actionfuse.datamodules.store import REFERENCE_SIDE, StoredVideo, StoreSettings
from actionfuse.plumbing.errors import InputError
from actionfuse.plumbing.files import file_digest, read_json, value_digest, write_json
from actionfuse.plumbing.sharing import Rank, share_out

FORMAT = 1
# Rough costs on one laptop core, per pixel of a frame as each part sees it.
NANOSECONDS = {"decode": 3, "rgb": 10, "flow": 170, "idt": 80}
BYTES = {"rgb": 0.12, "flow": 0.12}
BYTES_PER_TRAJECTORY = 500

log = logging.getLogger(__name__)


class Cache:
    """`left_out` gathers the reason, by id, for each video that could not be read."""

    def __init__(self, folder: str | Path | None = None, rank: Rank | None = None) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "actionfuse"
        self.folder = Path(folder or default).expanduser().absolute() / f"v{FORMAT}"
        self.rank = rank or Rank()
        self.left_out: dict[str, str] = {}
        self._opened_at = time.time()

    def inspect(self, videos: Sequence[Video]) -> list[Video]:
        """The videos that open, each with its digest and header. A file is read again only if it has changed."""
        notes = {video.id: self._note_path(Path(video.path)) for video in videos}
        self._for_each(
            "Reading files",
            videos,
            key=lambda video: notes[video.id].stem,
            is_done=lambda video: notes[video.id].exists(),
            do=lambda workers, video: workers.run(_write_note, Path(video.path), notes[video.id]),
        )
        read = [(video, read_json(notes[video.id])) for video in videos if video.id not in self.left_out]
        return [replace(video, digest=note["digest"], header=Header(**note["header"])) for video, note in read]

    def stored(self, video: Video, settings: StoreSettings, parts: Collection[str]) -> StoredVideo:
        name = video.content
        return StoredVideo(
            {part: self.folder / f"{part}-{value_digest(settings.key(part))[:8]}" / name[:2] / name for part in parts}
        )

    def fill(self, videos: Sequence[Video], settings: StoreSettings, parts: Collection[str]) -> list[Video]:
        """Store what is missing, and return the videos that could be decoded."""
        stored = {video.id: self.stored(video, settings, parts) for video in videos}
        if missing := [(video, needed) for video in videos if (needed := stored[video.id].missing())]:
            self._announce(missing, settings)
        threads = math.ceil(self.rank.cores * self.rank.count / max(1, len(missing)))  # a few videos leave cores free
        self._for_each(
            "Caching",
            videos,
            key=lambda video: video.content,
            is_done=lambda video: not stored[video.id].missing(),
            do=lambda workers, video: workers.run(_store, Path(video.path), video, stored[video.id], settings, threads),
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

    def _note_path(self, path: Path) -> Path:
        status = path.stat() if path.exists() else None
        name = value_digest([str(path.resolve()), status and [status.st_size, status.st_mtime_ns, status.st_ctime_ns]])
        return self.folder / "files" / name[:2] / f"{name}.json"

    def _announce(self, missing: Sequence[tuple[Video, list[str]]], settings: StoreSettings) -> None:
        seconds = size = 0.0
        for video, parts in missing:
            header = video.header
            short, frames = min(header.width, header.height), video.seconds * settings.fps
            sides = {"rgb": settings.frame_size, "flow": settings.flow_size, "idt": min(short, REFERENCE_SIDE)}
            seconds += video.seconds * header.fps * header.width * header.height * NANOSECONDS["decode"] / 1e9
            for part in parts:
                pixels = frames * header.width * header.height * (sides[part] / short) ** 2
                seconds += pixels * NANOSECONDS[part] / 1e9
                tracks = min(settings.trajectories, pixels / 600)
                size += tracks * BYTES_PER_TRAJECTORY if part == "idt" else pixels * BYTES[part]
        self.folder.mkdir(parents=True, exist_ok=True)
        needed, free = tqdm.format_sizeof(size, "B"), shutil.disk_usage(self.folder).free
        if size > free:
            raise InputError(
                f"The cache needs about {needed}, but the disk of {self.folder} has only "
                f"{tqdm.format_sizeof(free, 'B')} free. Make room, or choose another place with data.cache=DIR."
            )
        minutes = seconds / 60 / (self.rank.cores * self.rank.count)
        log.info("Caching %d videos in %s: about %.1f min and %s", len(missing), self.folder, minutes, needed)


def _write_note(path: Path, note: Path) -> None:
    header = read_header(path)
    still_working(24 * 3600)  # hashing a large file on a slow disk is no stall
    write_json(note, {"digest": file_digest(path), "header": asdict(header)})


def _store(path: Path, video: Video, stored: StoredVideo, settings: StoreSettings, threads: int) -> None:
    def images() -> Iterator[np.ndarray]:
        for _, image in settings.frames(path, video.start, video.end):
            still_working()
            yield image

    stored.build(path, images(), settings, threads)
