"""The rows of annotated recordings, from the cache, a piece at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.steps import PIECE, RATE
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.base import FEATURES, Extractor, Outputs
from actionfuse.extractors.feature_cache import rows_of
from actionfuse.extractors.step_cache import StepCache
from actionfuse.extractors.steps import StepExtractor
from actionfuse.plumbing.errors import InputError
from actionfuse.timelines.segments import windows
from actionfuse.timelines.stretches import Stretch

WINDOW = 1  # seconds: what an extractor of clips is given at a time


def windows_in(video: Video) -> list[Video]:
    """Of the whole recording, whatever part of it `video` is."""
    name = video.id.removesuffix(video.span)
    spans = (replace(video, start=start, end=end) for start, end in windows(video.header.seconds, WINDOW))
    return [replace(window, id=name + window.span) for window in spans]


def window_of(steps: np.ndarray, count: int) -> np.ndarray:
    """The last of the `count` windows takes the remainder."""
    return np.minimum(steps // (WINDOW * RATE), count - 1)


class TimelineFeatures:
    """Every rank calls `fill` and `add_windows`, and computes its share of what the cache lacks."""

    def __init__(self, extractors: Sequence[Extractor], cache: Cache, settings: StoreSettings) -> None:
        self.cache, self.settings = cache, settings
        self.steps = StepCache([each for each in extractors if isinstance(each, StepExtractor)], cache, settings)
        self.seconds: dict[str, float] = {}
        self._recordings: list[Video] = []
        self._windows: dict[str, Outputs] = {}  # by the file's digest

    def fill(self, recordings: Sequence[Video]) -> list[Video]:
        """The blocks of steps, for the whole recordings. Returns those that could be decoded."""
        self._recordings = self.steps.fill(recordings)
        self.seconds |= self.steps.seconds(self._recordings) if self._recordings else {}
        return self._recordings

    def readable_windows(self, parts: Sequence[str]) -> list[Video]:
        """One in which the picture stands still may have too few frames. That costs the recording nothing."""
        every = [window for video in self._recordings for window in windows_in(video)]
        readable = self.cache.fill(every, self.settings, parts)
        reasons = {window.digest: self.cache.left_out.pop(window.id, "") for window in every}
        for video in self._recordings:
            if video.digest not in {window.digest for window in readable}:
                raise InputError(f"{video.id} has no window of {WINDOW} s that can be used: {reasons[video.digest]}.")
        return readable

    def add_windows(self, extractor: Extractor) -> None:
        """The blocks of an extractor of clips."""
        readable = self.readable_windows(extractor.parts)
        stored = {window.id: self.cache.stored(window, self.settings) for window in readable}
        outputs, seconds = rows_of(extractor, stored, self.cache.rank)
        self.seconds |= dict.fromkeys(extractor.blocks, seconds / len(extractor.blocks))
        places = {name: row for row, name in enumerate(stored)}
        for video in self._recordings:
            rows = filled([places.get(window.id) for window in windows_in(video)])
            own = {FEATURES + block: outputs[FEATURES + block][rows] for block in extractor.blocks}
            self._windows.setdefault(video.digest, {}).update(own)

    def chunks(self, stretch: Stretch) -> Iterator[Outputs]:
        for number in range(stretch.steps.start // PIECE, (stretch.steps.stop - 1) // PIECE + 1):
            steps = np.arange(max(stretch.steps.start, number * PIECE), min(stretch.steps.stop, (number + 1) * PIECE))
            piece = self.steps.piece(stretch.video, number)
            by_window = self._windows.get(stretch.video.digest, {})
            yield {name: rows[steps - number * PIECE] for name, rows in piece.items()} | {
                name: rows[window_of(steps, len(rows))] for name, rows in by_window.items()
            }


def filled(rows: Sequence[int | None]) -> list[int]:
    """A missing one takes the one before it, or else the first."""
    last, result = next(row for row in rows if row is not None), []
    for row in rows:
        result.append(last := last if row is None else row)
    return result
