"""The parts that need only some moments of a video, so that their cost stops growing with its length."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import cv2
import numpy as np

from actionfuse import motion
from actionfuse.datamodules import sketch
from actionfuse.datamodules.decoding import Frame
from actionfuse.datamodules.frame_rate import SLOWEST_UNCHANGED, resample
from actionfuse.datamodules.jpeg_sequence import JpegWriter
from actionfuse.datamodules.store import REFERENCE_SIDE, StoreSettings, grey, with_short_side
from actionfuse.motion.speeds import speed_histogram
from actionfuse.motion.trajectories import STEPS
from actionfuse.plumbing.files import save_arrays
from actionfuse.plumbing.sealed import Entry

BURST = STEPS + 1  # the frames of one trajectory
STILL_QUALITY = 95
SEEK_PAST = 8  # seconds; a seek over less saves nothing where key frames are rare
ROUNDING = 1e-3  # containers round times to the millisecond
DIM, RAISED = 64, 96  # mean grey levels
FROM_PAIRS = ("sketch", "speeds")
SPEED_SIZE = (64, 48)
PREVIEW_FRAMES, PREVIEW_SIDE, PREVIEW_QUALITY = sketch.MOMENTS, 144, 55  # the longer side


class Stretch(NamedTuple):
    start: float
    end: float


def write_sparse_parts(
    read: Callable[[Sequence[Stretch]], Iterator[Frame]],
    span: Stretch,
    source_fps: float,
    entries: Mapping[str, Entry],
    settings: StoreSettings,
    note: Mapping[str, Any],
) -> None:
    """`read` gives the frames of stretches of `span`. Each is decoded once, whichever parts want it."""
    moments = {part: _moments(part, span, settings.fps) for part in entries if part != "tracks"}
    bursts = _bursts(span, source_fps, settings) if "tracks" in entries else []
    margin = 2 / min(source_fps, settings.fps)
    around = [Stretch(moment - margin, moment + margin) for moment in chain([span.start], *moments.values())]
    images: dict[float, np.ndarray] = {}
    frames = _picking(read(_merged([*around, *bursts], span)), set(chain(*moments.values())), images)
    if bursts:
        start = time.thread_time()
        tracks = _tracks(frames, bursts, span.start, settings).to_arrays()
        found = {"seconds": time.thread_time() - start, "bursts": len(bursts), "count": len(tracks["last_frame"])}
        entries["tracks"].write_arrays(tracks, {**note, **found})
    for _ in frames:
        pass
    for part, times in moments.items():
        start, picked = time.thread_time(), [images[moment] for moment in times]
        measured = dict(note)
        with entries[part].writing(measured) as file:
            if part in FROM_PAIRS:
                save_arrays(file, _sketch(picked, settings) if part == "sketch" else _speeds(picked, settings))
            else:
                writer = JpegWriter(file, STILL_QUALITY)
                for image in picked:
                    writer.append(image)
                writer.finish()
            measured["seconds"] = time.thread_time() - start


def _moments(part: str, span: Stretch, fps: float) -> list[float]:
    count = sketch.MOMENTS if part in FROM_PAIRS else int(part.removeprefix("stills-"))
    times = span.start + (np.arange(count) + 0.5) / count * (span.end - span.start)
    return (np.add.outer(times, [0, sketch.GAP / fps]).ravel() if part in FROM_PAIRS else times).tolist()


def _bursts(span: Stretch, source_fps: float, settings: StoreSettings) -> list[Stretch]:
    """The whole span if `tracked_frames` cover it, else evenly spaced stretches of one trajectory's length."""
    passes_unchanged = settings.fps / SLOWEST_UNCHANGED <= source_fps < settings.fps
    length = (BURST + 1) / (source_fps if passes_unchanged else settings.fps)
    count = settings.tracked_frames and settings.tracked_frames // BURST
    if not count or span.end - span.start <= count * length:
        return [Stretch(span.start, np.inf)]
    centres = span.start + (np.arange(count) + 0.5) / count * (span.end - span.start)
    return [Stretch(centre - length / 2 - ROUNDING, centre + length / 2 - ROUNDING) for centre in centres.tolist()]


def _merged(stretches: Iterable[Stretch], span: Stretch) -> list[Stretch]:
    merged = [Stretch(span.start, span.start)]
    for start, end in sorted(stretches):
        if start - merged[-1].end < SEEK_PAST:
            merged[-1] = Stretch(merged[-1].start, max(end, merged[-1].end))
        else:
            merged.append(Stretch(start, end))
    return [stretch for stretch in merged if stretch.end > stretch.start]


def _picking(frames: Iterable[Frame], moments: Collection[float], images: dict[float, np.ndarray]) -> Iterator[Frame]:
    """Hand the frames on, and put the one that shows at each moment into `images`."""
    waiting, shown = sorted(moments, reverse=True), None
    for frame in frames:
        while waiting and waiting[-1] + ROUNDING < frame.time:
            images[waiting.pop()] = (shown or frame).image()
        yield (shown := frame)
    if waiting and shown:
        images |= dict.fromkeys(waiting, shown.image())


def _tracks(
    frames: Iterator[Frame], bursts: Sequence[Stretch], origin: float, settings: StoreSettings
) -> motion.Trajectories:
    def burst_of(frame: Frame) -> Stretch | None:
        return next((burst for burst in bursts if burst.start - ROUNDING <= frame.time < burst.end), None)

    found = []
    for burst, inside in groupby(frames, burst_of):
        if burst is not None:
            resampled = islice(resample(inside, settings.fps), None if burst.end == np.inf else BURST)
            tracks = _tracked((frame.image() for frame in resampled), settings.trajectories // len(bursts), settings)
            first_frame = round(max(0, burst.start - origin) * settings.fps)
            found.append(replace(tracks, last_frame=tracks.last_frame + first_frame))
    return motion.Trajectories.concatenate(found)


def _tracked(images: Iterator[np.ndarray], limit: int, settings: StoreSettings) -> motion.Trajectories:
    opening = next(images)
    side, full = (min(size, *opening.shape[:2]) for size in (settings.track_size, REFERENCE_SIDE))
    greys = (grey(image, side) for image in chain([opening], images))
    tracker = motion.Tracker(limit=max(1, limit), shrunk=max(1, full / side))
    first: list[np.ndarray] = []
    for image in _brightened(greys, settings):
        tracker.push(image)
        first = [*first, image][:BURST]
    # A clip that ends before any trajectory would is played again, and its tracks go on.
    for _ in range((STEPS - 1) // (len(first) - 1) if settings.loop_short and len(first) > 1 else 0):
        tracker.cut()
        for image in first:
            tracker.push(image)
    return tracker.result()


def _brightened(images: Iterator[np.ndarray], settings: StoreSettings) -> Iterator[np.ndarray]:
    """Dim pictures are raised by one curve, since a changing one would look like motion. Others pass unchanged."""
    head = list(islice(images, BURST))
    level = max(image[::4, ::4].mean() for image in head) if settings.brighten else DIM
    if level >= DIM:
        return chain(head, images)
    # The darkest are raised furthest, so that the curve is the identity where it sets in.
    goal = np.interp(level, [DIM / 2, DIM], [RAISED, DIM])
    curve = 255 * np.linspace(0, 1, 256) ** (np.log(goal / 255) / np.log(max(level, 2) / 255))
    return (cv2.LUT(image, curve.round().astype(np.uint8)) for image in chain(head, images))


def _speeds(images: Sequence[np.ndarray], settings: StoreSettings) -> dict[str, np.ndarray]:
    """Of the motion within each pair of frames, and from one pair to the next."""
    tiny = (cv2.resize(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY), SPEED_SIZE, interpolation=cv2.INTER_AREA) for x in images)
    pairs = np.reshape(list(_brightened(tiny, settings)), (-1, 2, *SPEED_SIZE[::-1]))
    near, far = np.array([motion.tvl1(pair) for pair in pairs]), motion.tvl1(pairs[:, 0].copy())
    return {"near": speed_histogram(near), "far": speed_histogram(far)}


def _sketch(images: Sequence[np.ndarray], settings: StoreSettings) -> dict[str, np.ndarray]:
    small = [with_short_side(image, min(REFERENCE_SIDE, *image.shape[:2])) for image in images]
    pairs = list(zip(small[::2], small[1::2], strict=True))
    size = [max(1, round(side * PREVIEW_SIDE / max(small[0].shape[:2]))) for side in small[0].shape[1::-1]]
    shown = (cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in small[::2])
    strip = np.hstack(list(_brightened(shown, settings)))
    return sketch.sketch_of(pairs) | {"picture": as_jpeg(strip, PREVIEW_QUALITY)}


def as_jpeg(image: np.ndarray, quality: int = 80) -> np.ndarray:
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
