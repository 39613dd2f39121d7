"""Recordings for prediction. They are decoded ahead on all cores, each in a process that it alone can crash."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from actionfuse.datamodules.decoding import Header, Source, UnreadableVideo, read_header
from actionfuse.datamodules.isolation import Workers
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.store import DENSE_PARTS
from actionfuse.plumbing.sharing import Rank

MOST_WORKERS = 8


class Reader:
    """Its processes live as long as it does."""

    def __init__(self) -> None:
        self._count = min(MOST_WORKERS, Rank().cores)
        self._workers, self._threads = Workers(), ThreadPoolExecutor(self._count)

    def header(self, source: Source, fps: float) -> Header:
        return self._threads.submit(self._workers.run, read_header, source, fps).result()

    def read(self, recordings: Iterable[Recording], parts: Collection[str]) -> Iterator[Recording | UnreadableVideo]:
        """In order, each with its `parts`, which last until the next is asked for."""
        pending: deque[Future[tuple[Recording | UnreadableVideo, TemporaryDirectory | None]]] = deque()

        def finish() -> Iterator[Recording | UnreadableVideo]:
            result, scratch = pending.popleft().result()
            yield result
            if scratch:
                scratch.cleanup()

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
        if isinstance(recording.source, Path) and set(parts) & set(DENSE_PARTS):  # these grow with a file's length
            scratch = TemporaryDirectory(prefix="actionfuse-")
            recording.folder, recording.content = Path(scratch.name), "video"
        try:
            recording.compute_apart(parts, self._workers)
        except UnreadableVideo as error:
            return error, scratch
        return recording, scratch
