"""One frame rate for all videos of a run, so that the same action gives motion of the same size."""

import statistics
from collections.abc import Iterable, Iterator
from functools import cache, partial

import cv2
import numpy as np

from actionfuse.datamodules.decoding import Frame

MAX_FPS = 30
# In steps of the run's rate. 19 to 42 frames/s pass unchanged at 30: resampling them would add more jerk than it mends.
SLOWEST_UNCHANGED = 1.6
LONGEST_FILLED_GAP = 30


def common_rate(rates: Iterable[float]) -> float:
    return float(min(MAX_FPS, max(1, round(statistics.median_low(rates)))))


def resample(frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
    """At about `fps`, each converted on demand and once. Fast stretches lose frames; slow ones gain cross-fades."""
    kept: Frame | None = None
    previous_time = 0.0
    for time, image in frames:
        interval, previous_time = (time - previous_time) * fps, time
        if kept is None:
            kept = Frame(time, cache(image))
            yield kept
            continue
        steps = (time - kept.time) * fps
        if steps + interval / 2 < 1.05:  # the next frame will be nearer to one step
            continue
        frame = Frame(time, cache(image))
        parts = min(round(steps), LONGEST_FILLED_GAP) if steps > SLOWEST_UNCHANGED else 1
        for part in range(1, parts):
            share = part / parts
            yield Frame(kept.time + share * steps / fps, cache(partial(_cross_fade, kept, frame, share)))
        kept = frame
        yield kept


def _cross_fade(first: Frame, second: Frame, share: float) -> np.ndarray:
    return cv2.addWeighted(first.image(), 1 - share, second.image(), share, 0)
