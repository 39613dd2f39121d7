"""Which frames make up a clip, and which part of each."""

from typing import NamedTuple

import numpy as np

from actionfuse.configs import StageConfig, ViewsConfig


class Box(NamedTuple):
    """In fractions of the frame, because frames and flow are stored at different sizes."""

    left: float
    top: float
    width: float
    height: float

    def cut(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        rows = slice(round(self.top * height), round((self.top + self.height) * height))
        return image[rows, round(self.left * width) : round((self.left + self.width) * width)]


def random_positions(frames: int, stage: StageConfig, rng: np.random.Generator) -> np.ndarray:
    steps = np.arange(stage.chunks) * rng.integers(stage.stride[0], stage.stride[1] + 1)
    if steps[-1] < frames:
        return rng.integers(frames - steps[-1]) + steps
    if stage.mirror_short:  # the video plays forwards, then backwards
        folded = (rng.integers(frames) + steps) % (2 * frames - 2)
        return np.minimum(folded, 2 * frames - 2 - folded)
    return _spread(frames, stage.chunks, rng.random())


def fixed_positions(frames: int, views: ViewsConfig) -> np.ndarray:
    """(clips, chunks). Clips are spread over a long video, and interleaved in one that a single clip spans."""
    span = min(frames, views.chunks * (views.max_stride or frames))
    phases = (np.arange(views.clips) + 0.5) / views.clips
    starts = np.clip(phases * frames - span / 2, 0, frames - span).astype(int)
    return np.stack([start + _spread(span, views.chunks, phase) for start, phase in zip(starts, phases, strict=True)])


def random_box(aspect: float, policy: str, rng: np.random.Generator) -> Box:
    """The three published policies. Sides are drawn independently, in pixels of a frame with short side 256."""
    if policy == "corners":
        sides: np.ndarray = rng.choice([256, 224, 192, 168], 2)
        place: np.ndarray = rng.choice(np.array([(0, 0), (0, 1), (1, 0), (1, 1), (0.5, 0.5)]))
    elif policy == "border":
        sides, place = 224 * rng.uniform(0.75, 1.25, 2), rng.uniform(0, 0.25, 2) + rng.choice([0, 0.75])
    else:
        sides, place = rng.uniform(160, 256, 2), rng.random(2)
    size = np.minimum(1, sides / 256 / [max(aspect, 1), max(1 / aspect, 1)])
    return Box(*(place * (1 - size)).tolist(), *size.tolist())


def central_box(aspect: float, max_aspect: float) -> Box:
    """The whole frame, less the ends of one that is longer than `max_aspect`."""
    width, height = min(1, max_aspect / aspect), min(1, max_aspect * aspect)
    return Box((1 - width) / 2, (1 - height) / 2, width, height)


def _spread(frames: int, count: int, phase: float) -> np.ndarray:
    return ((np.arange(count) + phase) * frames / count).astype(int)
