"""A video, or a span of one, as extractors see it. Training and prediction both pass through it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np

from actionfuse import motion
from actionfuse.datamodules.decoding import Frame, Header, Source, UnreadableVideo, check_span, decode, read_header
from actionfuse.datamodules.dense_parts import write_dense_parts
from actionfuse.datamodules.frame_rate import resample
from actionfuse.datamodules.isolation import Workers, still_working
from actionfuse.datamodules.jpeg_sequence import JpegSequence
from actionfuse.datamodules.sketch import Sketch
from actionfuse.datamodules.sparse_parts import Stretch, write_sparse_parts
from actionfuse.datamodules.store import DENSE_PARTS, StoreSettings, stills_part
from actionfuse.plumbing.files import value_digest
from actionfuse.plumbing.progress import reached
from actionfuse.plumbing.sealed import Entry
from actionfuse.plumbing.sharing import lock_for


class Recording:
    """Each part is computed when it is first asked for, and again if it is found damaged.

    Args:
        source: a file, a folder of frames, a file's bytes, or uint8 (T, H, W, 3).
        start, end: the span in seconds.
        header: the source's, if it is known.
        fps: the rate of an array or a folder of frames, if it is not the run's.
        folder, content: the cache that keeps the parts, and their name there. With no folder they stay in memory.
    """

    def __init__(
        self,
        source: Source,
        settings: StoreSettings,
        *,
        start: float = 0,
        end: float | None = None,
        header: Header | None = None,
        fps: float | None = None,
        folder: Path | None = None,
        content: str = "",
    ) -> None:
        self.source, self.settings, self.start, self.end = source, settings, start, end
        self.folder, self.content, self._header = folder, content, header
        self.fps = fps or settings.fps
        self.entries: dict[str, Entry] = {}

    @property
    def header(self) -> Header:
        """The source's size, rate and length."""
        self._header = self._header or read_header(self.source, self.fps)
        return self._header

    @cached_property
    def frames(self) -> JpegSequence:
        """Every frame at the run's rate: `.count` of them, and `.read(indices)` yields uint8 RGB (H, W, 3)."""
        return JpegSequence(self.part("rgb"), grey=False)

    @cached_property
    def flow(self) -> JpegSequence:
        """Image t is the motion from frame t to t + 1: dx above dy, 128 for none, 127 steps to FLOW_BOUND."""
        return JpegSequence(self.part("flow"), grey=True)

    def stills(self, count: int) -> list[np.ndarray]:
        """`count` evenly spaced frames, uint8 RGB (H, W, 3)."""
        return list(JpegSequence(self.part(stills_part(count)), grey=False).read(range(count)))

    def trajectories(self) -> motion.Trajectories:
        """A sample of dense trajectories, in pixels of the tracked frames."""
        return motion.Trajectories.from_arrays(self.part("tracks").read_arrays())

    def sketch(self) -> Sketch:
        """A few KB of arrays on looks and motion, by name. Groups and mirroring are decided from them."""
        return {name: values for name, values in self.part("sketch").read_arrays().items() if name != "picture"}

    def picture(self) -> bytes:
        """PREVIEW_FRAMES small frames side by side, as a JPEG."""
        return self.part("sketch").read_arrays()["picture"].tobytes()

    def damage(self, parts: Collection[str]) -> str:
        """What was wrong with the file where these parts were read from it, if anything."""
        return self.header.damage or max((self.part(part).note.get("damage", "") for part in parts), default="")

    def decoded(self, short_side: int = 256) -> Iterator[Frame]:
        """Every frame at the run's rate, straight from the decoder, and stored nowhere."""
        return resample(self._decode(short_side, self.start, self.end, {}), self.settings.fps)

    def part(self, name: str) -> Entry:
        """The stored form of that part, computed now if it is missing or damaged."""
        if not self._entry(name).is_sound():
            with lock_for(self.folder / "locks", self.content) if self.folder else nullcontext():
                self.compute([] if self._entry(name).is_sound() else [name])
        return self._entry(name)

    def missing(self, parts: Collection[str]) -> list[str]:
        """Those of `parts` that have not been computed."""
        return [part for part in parts if not self._entry(part).exists()]

    def compute(self, parts: Collection[str]) -> Self:
        """In this process, and with no more decoding than the parts need together."""
        note: dict[str, str] = {}
        last = self.end or np.inf
        span = Stretch(self.start, max(self.start, min(last, self.header.seconds)))
        check_span(self.source, span.end - span.start)
        if dense := {part: self._entry(part) for part in parts if part in DENSE_PARTS}:
            frames = self._decode(self.settings.decoded_side("rgb"), self.start, self.end, note)
            images = (frame.image() for frame in self._at_least_two(resample(frames, self.settings.fps)))
            write_dense_parts(images, dense, self.settings, note)
        if sparse := {part: self._entry(part) for part in parts if part not in DENSE_PARTS}:
            side = self.settings.decoded_side("tracks")

            def read(stretches: Sequence[Stretch]) -> Iterator[Frame]:
                frames = (self._decode(side, start, min(end, last), note) for start, end in stretches)
                return self._at_least_two(chain.from_iterable(frames))

            write_sparse_parts(read, span, self.header.fps, sparse, self.settings, note)
        return self

    def compute_apart(self, parts: Collection[str], workers: Workers) -> None:
        """In a worker's process, where a file that crashes or hangs the decoder costs nothing else."""
        if isinstance(self.source, np.ndarray):
            self.compute(parts)
        else:
            self._header, self.entries = workers.run(_computed, self.source, self, parts)

    def _entry(self, part: str) -> Entry:
        if part not in self.entries:
            shelf = f"{part}-{value_digest(self.settings.key(part))[:8]}"
            self.entries[part] = Entry(self.folder and self.folder / shelf / self.content[:2] / self.content)
        return self.entries[part]

    def _decode(self, side: int, start: float, end: float | None, note: dict[str, str]) -> Iterator[Frame]:
        length = min(self.end or np.inf, self._header.seconds if self._header else np.inf) - self.start
        for frame in decode(
            self.source,
            decoder=self.settings.decoder,
            short_side=side,
            start=start,
            end=None if end == np.inf else end,
            fps=self._header.fps if self._header else self.fps,
            damaged=lambda phrase: note.update(damage=phrase),
        ):
            still_working()
            if length > 0:
                reached((frame.time - self.start) / length)
            yield frame

    def _at_least_two(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        first = list(islice(frames, 2))
        if len(first) < 2:
            count = f"{len(first)} frame{'s' * (len(first) != 1)}"
            raise UnreadableVideo(self.source, f"it has {count}, and motion needs at least 2")
        return chain(first, frames)


def _computed(source: Source, recording: Recording, parts: Collection[str]) -> tuple[Header, dict[str, Entry]]:
    recording.source = source  # absolute, since a worker's folder may be another
    return recording.header, recording.compute(parts).entries
