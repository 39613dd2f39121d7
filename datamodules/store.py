"""What is kept of one video: frames, flow and trajectories. Training and prediction both pass through it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from actionfuse import motion
from actionfuse.configs import DataConfig
from actionfuse.datamodules.decoding import UnreadableVideo, decode
from actionfuse.datamodules.frame_rate import resample
from actionfuse.datamodules.jpeg_sequence import JpegSequence, JpegWriter
from actionfuse.plumbing.files import atomic, read_arrays, write_arrays

REFERENCE_SIDE = 256
FLOW_BOUND = 20  # pixels at the reference side
NO_MOTION = 128
FRAME_QUALITY = 75
FLOW_QUALITY = 80
BATCH = 16

Sink = Callable[[Sequence[np.ndarray]], None]


@dataclass(frozen=True)
class StoreSettings:
    decoder: str
    fps: float
    frame_size: int
    flow_size: int
    trajectories: int

    @classmethod
    def of(cls, data: DataConfig, fps: float) -> "StoreSettings":
        return cls(data.decoder, fps, data.frame_size, data.flow_size, data.trajectories)

    @property
    def decoded_side(self) -> int:
        return max(REFERENCE_SIDE, self.frame_size, self.flow_size)

    def key(self, part: str) -> list[object]:
        """All that one part depends on."""
        own = {"rgb": self.frame_size, "flow": self.flow_size, "idt": self.trajectories}[part]
        return [part, own, self.decoder, self.fps, self.decoded_side]

    def frames(self, path: Path, start: float = 0, end: float | None = None) -> Iterator[tuple[float, np.ndarray]]:
        decoded = decode(path, decoder=self.decoder, short_side=self.decoded_side, start=start, end=end)
        return resample(decoded, self.fps)


class StoredVideo:
    """The files of one video by part: `rgb`, and if a block needs them `flow` and `idt`."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self.paths = paths

    @cached_property
    def frames(self) -> JpegSequence:
        return JpegSequence(self.paths["rgb"], grey=False)

    @cached_property
    def flow(self) -> JpegSequence:
        """Image t is the motion from frame t to t + 1: dx above dy, 128 for none, 127 steps to FLOW_BOUND."""
        return JpegSequence(self.paths["flow"], grey=True)

    def trajectories(self) -> motion.Trajectories:
        return motion.Trajectories.from_arrays(read_arrays(self.paths["idt"]))

    def missing(self) -> list[str]:
        return [part for part, path in self.paths.items() if not path.exists()]

    def build(self, source: Path, images: Iterable[np.ndarray], settings: StoreSettings, threads: int = 3) -> None:
        """Write the missing parts in one pass and constant memory. `threads` share them, while this one decodes."""
        with ExitStack() as stack:
            sinks = [stack.enter_context(_SINKS[part](self.paths[part], settings)) for part in self.missing()]
            pool = stack.enter_context(ThreadPoolExecutor(threads))
            images, count = iter(images), 0
            batch = list(islice(images, BATCH))
            while batch:
                count += len(batch)
                writing = [pool.submit(sink, batch) for sink in sinks]
                batch = list(islice(images, BATCH))
                for each in writing:
                    each.result()
            if count < 2:
                raise UnreadableVideo(source, f"it has {count} frame{'s' * (count != 1)}, and motion needs at least 2")


def parts_for(blocks: Collection[str]) -> list[str]:
    return ["rgb", *(part for part in ("flow", "idt") if part in blocks)]


def with_short_side(image: np.ndarray, side: int) -> np.ndarray:
    scale = side / min(image.shape[:2])
    size = round(image.shape[1] * scale), round(image.shape[0] * scale)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def _grey(image: np.ndarray, side: int) -> np.ndarray:
    return with_short_side(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), side)


@contextmanager
def _jpeg_file(path: Path, quality: int) -> Iterator[JpegWriter]:
    with atomic(path) as partial, partial.open("wb") as file:
        writer = JpegWriter(file, quality)
        yield writer
        writer.finish()


@contextmanager
def _frame_sink(path: Path, settings: StoreSettings) -> Iterator[Sink]:
    def add(images: Sequence[np.ndarray]) -> None:
        for image in images:
            writer.append(with_short_side(image, settings.frame_size))

    with _jpeg_file(path, FRAME_QUALITY) as writer:
        yield add


@contextmanager
def _flow_sink(path: Path, settings: StoreSettings) -> Iterator[Sink]:
    steps_per_pixel = (NO_MOTION - 1) / FLOW_BOUND * REFERENCE_SIDE / settings.flow_size
    grey: list[np.ndarray] = []

    def add(images: Sequence[np.ndarray]) -> None:
        grey[:] = grey[-1:] + [_grey(image, settings.flow_size) for image in images]
        for field in motion.tvl1(np.stack(grey)) if len(grey) > 1 else ():
            steps = np.vstack(cv2.split(field)) * steps_per_pixel + NO_MOTION
            writer.append(steps.clip(1, 255).round().astype(np.uint8))

    with _jpeg_file(path, FLOW_QUALITY) as writer:
        yield add


@contextmanager
def _trajectory_sink(path: Path, settings: StoreSettings) -> Iterator[Sink]:
    tracker = motion.Tracker(limit=settings.trajectories)

    def add(images: Sequence[np.ndarray]) -> None:
        for image in images:
            tracker.push(_grey(image, min(REFERENCE_SIDE, *image.shape[:2])))

    yield add
    write_arrays(path, tracker.result().to_arrays())


_SINKS = {"rgb": _frame_sink, "flow": _flow_sink, "idt": _trajectory_sink}
