"""One frame rate for all videos of a run, so that the same action gives motion of the same size."""

import statistics
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from actionfuse.datamodules.decoding import Frame

MAX_FPS = 30
# In steps of the run's rate. 19 to 42 frames/s pass unchanged at 30: resampling them would add more jerk than it mends.
SLOWEST_UNCHANGED = 1.6
LONGEST_FILLED_GAP = 30


def common_rate(rates: Iterable[float]) -> float:
    return float(min(MAX_FPS, max(1, round(statistics.median_low(rates)))))


def resample(frames: Iterable[Frame], fps: float) -> Iterator[tuple[float, np.ndarray]]:
    """(seconds, image) at about `fps`. Fast stretches lose frames; slow ones gain cross-fades."""
    kept: tuple[float, np.ndarray] | None = None
    previous_time = 0.0
    for frame in frames:
        interval, previous_time = (frame.time - previous_time) * fps, frame.time
        if kept is None:
            kept = frame.time, frame.image()
            yield kept
            continue
        steps = (frame.time - kept[0]) * fps
        if steps + interval / 2 < 1.05:  # the next frame will be nearer to one step
            continue
        image = frame.image()
        parts = min(round(steps), LONGEST_FILLED_GAP) if steps > SLOWEST_UNCHANGED else 1
        for share in np.arange(1, parts) / parts:
            yield kept[0] + share * steps / fps, cv2.addWeighted(kept[1], 1 - share, image, share, 0)
        kept = frame.time, image
        yield kept
