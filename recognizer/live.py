"""A feed as windows of frames, and labelled windows as events. Memory does not grow with the feed's length."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from threading import Condition, Thread

import numpy as np

from actionfuse.datamodules.decoding import Frame
from actionfuse.datamodules.frame_rate import resample
from actionfuse.datamodules.frame_times import INSTANT
from actionfuse.plumbing.errors import InputError
from actionfuse.recognizer.live_sources import Feed
from actionfuse.recognizer.timeline import Segment

MOST_WAITING = 2  # windows
COMPLAINT_INTERVAL = 10  # seconds
ROUNDING = 1e-3 + INSTANT  # containers round times to the millisecond

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Window:
    """`images` is uint8 (T, H, W, 3), or None for a remainder too short to label. A break follows the `last`."""

    start: float
    end: float
    images: np.ndarray | None
    stretch: int
    last: bool = False


def windows_of(feed: Feed, seconds: float, fps: float) -> Iterator[Window]:
    for stretch, frames in enumerate(feed):
        yield from _cut(resample(frames, fps), seconds, stretch)


def _cut(frames: Iterable[Frame], seconds: float, stretch: int) -> Iterator[Window]:
    images: list[np.ndarray] = []
    start = latest = step = 0.0
    is_first = True
    for moment, image in frames:
        if len(images) > 1 and moment >= start + seconds - ROUNDING:
            yield Window(start, moment, np.stack(images), stretch)
            images, is_first = [], False
        start = start if images else moment
        step, latest = moment - latest, moment
        images.append(image())
    if images and (len(images) > 1 or not is_first):
        is_enough = len(images) > 1 and (is_first or latest + step - start >= seconds / 2 - ROUNDING)
        yield Window(start, latest + step, np.stack(images) if is_enough else None, stretch, last=True)


def keeping_up(windows: Iterator[Window], feed: Feed) -> Iterator[Window]:
    """A thread reads on while the caller works. Rather than fall behind the clock, it drops the oldest window."""
    waiting: deque[Window | BaseException | None] = deque()
    changed, dropped, reported, reported_at = Condition(), 0, 0, -np.inf

    def read() -> None:
        nonlocal dropped
        ending = None
        try:
            for window in windows:
                with changed:
                    if not changed.wait_for(lambda: len(waiting) < MOST_WAITING, feed.lead(window.end)):
                        waiting.popleft()
                        dropped += 1
                    waiting.append(window)
                    changed.notify_all()
        except BaseException as error:
            ending = error
        with changed:
            waiting.append(ending)
            changed.notify_all()

    Thread(target=read, daemon=True).start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting)
                item = waiting.popleft()
                changed.notify_all()
            is_due = not isinstance(item, Window) or time.monotonic() > reported_at + COMPLAINT_INTERVAL
            if dropped > reported and is_due:
                reported, reported_at = dropped, time.monotonic()
                log.warning("Falling behind %s: dropped %d windows so far.", feed.name, reported)
            if item is None:
                return
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        feed.stop.set()
        with changed:
            waiting.clear()
            changed.notify_all()


def events(
    windows: Iterator[Window], label: Callable[[np.ndarray, float], tuple[str | None, float]]
) -> Iterator[Segment]:
    """Neighbours that agree are joined, also across dropped windows. `label` takes images and their rate."""
    event, count, stretch = None, 0, 0
    try:
        for window in windows:
            if event and window.stretch != stretch:
                yield event
                event = None
            stretch = window.stretch
            if window.images is not None:
                name, probability = label(window.images, len(window.images) / (window.end - window.start))
                if event and event.label != name:
                    yield event
                    event = None
                count = count + 1 if event else 1
                event = event or Segment(window.start, window.end, name, probability)
                event = replace(event, probability=event.probability + (probability - event.probability) / count)
            event = event and replace(event, end=window.end)
            if event and window.last:
                yield event
                event = None
    except KeyboardInterrupt, InputError:
        if event:  # what was going on is not lost
            yield event
        raise
