"""A recording as time steps of a fifth of a second, each with a picture and its motion, in constant memory."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, count, islice, pairwise
from typing import NamedTuple

import cv2
import numpy as np

from actionfuse import motion
from actionfuse.datamodules.decoding import Frame, Header, Source, UnreadableVideo, decode
from actionfuse.datamodules.isolation import still_working
from actionfuse.motion.cells import cell_histograms

FORMAT = 1  # of all that a Step depends on
RATE = 5  # steps a second; each spans two flow fields
PIECE = 150  # steps that are decoded and cached together
SIDE, FLOW_SIZE = 224, (128, 96)
LONGEST_FADE = 1.0  # seconds; a longer gap between frames is a pause
# A cut changes the picture this many times more than its neighbours do, with NOISE grey levels added to theirs.
CUT, NOISE, NEIGHBOURS = 1.5, 4, 2
LEAD = 2  # the steps before a piece that its first cut depends on


class Step(NamedTuple):
    image: np.ndarray  # uint8 RGB (H, W, 3), from the middle of the step
    cells: np.ndarray  # its motion, from `cell_histograms`
    is_cut: bool  # whether the picture jumps to another shot where the step starts


class Piece(NamedTuple):
    steps: list[Step]
    damage: str
    seconds: float  # what it cost


def count_steps(seconds: float) -> int:
    return max(1, round(seconds * RATE))


def steps_of(frames: Iterable[Frame], start: float = 0) -> Iterator[Step]:
    """The steps from `start` seconds until the frames end. Each comes about 0.2 s after its end."""
    moves = _moves(_at_ticks(frames, start))
    cut_before = False
    for (_, early, early_cut), (image, late, late_cut) in zip(moves, moves, strict=False):
        yield Step(image, (early + late) / 2, cut_before or early_cut)
        cut_before = late_cut


def read_piece(source: Source, header: Header, number: int) -> Piece:
    """The same steps as one pass over the whole recording would give. The last frame lasts as long as is needed."""
    began, said = time.thread_time(), [header.damage]
    first, wanted = number * PIECE, min(PIECE, count_steps(header.seconds) - number * PIECE)
    lead = min(LEAD, first)
    start, end = (first - lead) / RATE, (first + wanted + LEAD) / RATE + LONGEST_FADE
    for back in (1 / header.fps, 4, 60, math.inf):  # in a pause, the frame that shows may be long past
        since = max(0, start - back)
        frames = decode(source, short_side=SIDE, start=since, end=end, fps=header.fps, damaged=said.append)
        if (head := list(islice(frames, 1))) and (not since or head[0].time <= start + 1e-3):
            break
    if not head:
        raise UnreadableVideo(source, f"no frame can be decoded before {end:.0f} s")

    def held() -> Iterator[Frame]:
        for frame in chain(head, frames):
            still_working()
            yield frame
        yield Frame(max(end, frame.time) + 2 * LONGEST_FADE, frame.image)

    steps = list(islice(steps_of(held(), start), lead, lead + wanted))
    return Piece(steps, max(said), time.thread_time() - began)


def _at_ticks(frames: Iterable[Frame], start: float) -> Iterator[np.ndarray]:
    """The nearest frame at every half step, or a cross-fade where frames are rarer than that."""
    ticks = (start + number / (2 * RATE) for number in count())
    tick = next(ticks)
    for before, after in pairwise(Frame(moment, cache(image)) for moment, image in frames):
        gap = after.time - before.time
        while tick <= after.time + 1e-3:
            share = max(0, tick - before.time) / max(gap, 1e-6)
            if gap > LONGEST_FADE:
                yield (after if tick > after.time - 1e-3 else before).image()
            elif gap > 0.6 / RATE:
                yield cv2.addWeighted(before.image(), 1 - share, after.image(), share, 0)
            else:
                yield (after if share > 0.51 else before).image()
            tick = next(ticks)


def _moves(images: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """For each image but the last: it, the motion to the next, and whether that is a cut, which has no motion."""
    greys = (
        (image, cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), FLOW_SIZE, interpolation=cv2.INTER_AREA))
        for image in images
    )
    waiting: deque[tuple[np.ndarray, np.ndarray]] = deque()
    changes = deque([0.0] * NEIGHBOURS, 2 * NEIGHBOURS + 1)

    def finish() -> tuple[np.ndarray, np.ndarray, bool]:
        image, pair = waiting.popleft()
        others = list(changes)
        is_cut = others.pop(NEIGHBOURS) > CUT * (max(others) + NOISE)
        flow = np.zeros((*FLOW_SIZE[::-1], 2), np.float32) if is_cut else motion.tvl1(pair)[0]
        return image, cell_histograms(flow), is_cut

    for (image, grey), (_, following) in pairwise(greys):
        waiting.append((image, np.stack([grey, following])))
        changes.append(float(cv2.absdiff(grey, following).mean()))
        if len(waiting) > NEIGHBOURS:
            yield finish()
    while waiting:
        changes.extend([0.0] * max(1, 2 * NEIGHBOURS + 1 - len(changes)))
        yield finish()
