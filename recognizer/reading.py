"""Recordings for prediction. They are decoded ahead on all cores, each in a process that it alone can crash."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np

from actionfuse.datamodules.decoding import Header, Source, UnreadableVideo, read_header
from actionfuse.datamodules.isolation import Workers
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.store import DENSE_PARTS, StoreSettings
from actionfuse.plumbing.errors import InputError
from actionfuse.plumbing.progress import one_item, progress_bar
from actionfuse.plumbing.sharing import Rank

MOST_WORKERS = 8
LONGEST_IN_MEMORY = 300  # seconds; the frames and flow of a longer video are kept on disk
REHEARSAL = (18, 48, 64, 3)  # long enough for a trajectory

AnyVideo = str | os.PathLike[str] | bytes | IO[bytes] | np.ndarray


def as_source(video: AnyVideo) -> Source:
    """A file object is read from where it stands, and left open."""
    if isinstance(video, str | os.PathLike):
        return Path(video)
    if isinstance(video, np.ndarray):
        return video
    content = video.read() if hasattr(video, "read") and not hasattr(video, "encoding") else video
    if not isinstance(content, bytes | bytearray | memoryview):
        raise InputError(
            "A video must be a path, bytes, a file opened with 'rb' or a uint8 array (T, H, W, 3), "
            f"not {type(video).__name__}."
        )
    return bytes(content)


class Reader:
    """Its processes live as long as it does."""

    def __init__(self, settings: StoreSettings) -> None:
        self._settings, self._count = settings, min(MOST_WORKERS, Rank().cores)
        self._workers, self._threads = Workers(), ThreadPoolExecutor(self._count)
        self._warming: Future[Any] = self._threads.submit(self._workers.run, len, b"")

    def warm_up(self, parts: Collection[str]) -> None:
        """Have the first process load the compiled code of `parts`, while this one loads the models."""
        noise = np.random.default_rng(0).integers(256, size=REHEARSAL[1:], dtype=np.uint8)
        images = np.stack([np.roll(noise, step, 0) for step in range(REHEARSAL[0])])
        wait([self._warming])  # a busy thread would hand the job to a second process
        self._warming = self._threads.submit(self._workers.run, _rehearse, images, self._settings, parts)

    def header(self, source: Source, fps: float) -> Header:
        if isinstance(source, np.ndarray):
            return read_header(source, fps)
        wait([self._warming])
        return self._threads.submit(self._workers.run, read_header, source, fps).result()

    def read(self, recordings: Iterable[Recording], parts: Collection[str]) -> Iterator[Recording | UnreadableVideo]:
        """In order, each with its `parts`, which last until the next is asked for."""
        pending: deque[Future[tuple[Recording | UnreadableVideo, TemporaryDirectory | None]]] = deque()

        def finish() -> Iterator[Recording | UnreadableVideo]:
            result, scratch = pending.popleft().result()
            yield result
            if scratch:
                scratch.cleanup()

        wait([self._warming])
        for recording in recordings:
            pending.append(self._threads.submit(self._computed, recording, parts))
            if len(pending) > self._count:
                yield from finish()
        while pending:
            yield from finish()

    def _computed(
        self, recording: Recording, parts: Collection[str]
    ) -> tuple[Recording | UnreadableVideo, TemporaryDirectory | None]:
        scratch = None
        try:
            if is_long := bool(set(parts) & set(DENSE_PARTS)) and self._is_long(recording):
                scratch = TemporaryDirectory(prefix="actionfuse-")
                recording.folder, recording.content = Path(scratch.name), "video"
            with progress_bar("Reading", 1, shown=is_long, leave=False) as bar, one_item(bar):
                recording.compute_apart(parts, self._workers)
        except UnreadableVideo as error:
            return error, scratch
        return recording, scratch

    def _is_long(self, recording: Recording) -> bool:
        source, limit = recording.source, recording.start + LONGEST_IN_MEMORY
        if isinstance(source, np.ndarray) or (recording.end or np.inf) <= limit:
            return False
        return self._workers.run(read_header, source, self._settings.fps).seconds > limit


def _rehearse(images: np.ndarray, settings: StoreSettings, parts: Collection[str]) -> None:
    Recording(images, settings).compute(parts)
