"""Upright RGB frames from a video file, one at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from actionfuse.datamodules import hdr
from actionfuse.plumbing.errors import InputError

MAX_SIDE = 8192
MAX_ASPECT = 8
MAX_HOURS = 6


class UnreadableVideo(InputError):
    def __init__(self, path: str | Path, reason: str) -> None:
        super().__init__(str(path), reason)
        self.reason = reason

    def __str__(self) -> str:
        return ": ".join(self.args)


@dataclass(frozen=True)
class Header:
    """What a file says of itself: good for estimates and limits, never for counting frames."""

    width: int
    height: int
    fps: float
    seconds: float


class Frame(NamedTuple):
    time: float
    image: Callable[[], np.ndarray]  # converted on demand, since a fast video has most of its frames dropped


def read_video(path: str | Path, *, decoder: str = "pyav") -> np.ndarray:
    """Every frame as uint8 (T, H, W, 3), RGB and upright. `decode` does the same in constant memory."""
    images = [frame.image() for frame in decode(Path(path), decoder=decoder)]
    if not images:
        raise UnreadableVideo(path, "no frame can be decoded")
    return np.stack(images)


def read_header(path: Path) -> Header:
    with _opened(path) as (_, _, header):
        return header


def decode(
    path: Path, *, decoder: str = "pyav", short_side: int | None = None, start: float = 0, end: float | None = None
) -> Iterator[Frame]:
    """The frames from `start` up to `end` seconds, with square pixels and at most `short_side` if that is given."""
    with _opened(path) as (container, stream, header):
        size = _output_size(header, float(stream.sample_aspect_ratio or 1), short_side)
        formats = container.format.name.split(",")
        # AVI stores no presentation times, and what FFmpeg makes up for it is out of order.
        timed = "avi" not in formats
        origin = float((stream.start_time or 0) * stream.time_base) if stream.time_base else 0.0
        # decord cannot open AV1, starts MPEG streams late and flattens HDR to 8 bits: PyAV reads those.
        use_decord = (
            decoder == "decord"
            and not {"mpegts", "mpeg"} & set(formats)
            and stream.codec_context.codec.canonical_name != "av1"
            and stream.codec_context.color_trc not in (hdr.PQ, hdr.HLG)
        )
        decord_images = _decord_images(path) if use_decord else None
        if start > 0 and not use_decord and {"mp4", "matroska"} & set(formats) and stream.time_base:
            container.seek(int((start + origin) / stream.time_base), stream=stream)

        reformatter, time, shift = VideoReformatter(), None, 0.0
        for frame in container.decode(stream):
            expected = 0.0 if time is None else time + 1 / header.fps
            stamped = frame.time - origin + shift if timed and frame.pts is not None else expected
            if time is not None and stamped <= time:  # joined recordings restart their clock
                shift, stamped = shift + expected - stamped, expected
            time = stamped
            if end is not None and time >= end - 1e-6:
                return
            if time - start > MAX_HOURS * 3600:
                raise UnreadableVideo(path, f"it is longer than the limit of {MAX_HOURS} hours")
            # PyAV still counts the frames for decord, which trusts the header and repeats the last frame to match.
            if decord_images:
                image = partial(_resized, next(decord_images), size[::-1] if frame.rotation % 180 else size)
            else:
                image = partial(_upright_rgb, frame, size, reformatter)
            if not start or time >= start - 1e-6:
                yield Frame(time, image)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream, Header]]:
    if not path.is_file():
        raise UnreadableVideo(path, "no such file")
    try:
        # An absolute path cannot be taken for a URL, and a playlist posing as a video may name local files only.
        with av.open(str(path.absolute()), metadata_errors="ignore", options={"protocol_whitelist": "file"}) as file:
            stream = file.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None or not stream.width:
                raise UnreadableVideo(path, "it holds no video that can be decoded")
            rate = stream.guessed_rate if file.format.name == "avi" else stream.average_rate or stream.guessed_rate
            header = Header(stream.width, stream.height, float(rate or 30), (file.duration or 0) / av.time_base)
            _check_limits(path, header)
            yield file, stream, header
    except av.FFmpegError as error:
        raise UnreadableVideo(path, f"it cannot be decoded ({error.strerror})") from error


def _check_limits(path: Path, header: Header) -> None:
    short, long = sorted((header.width, header.height))
    if long > MAX_SIDE or long > MAX_ASPECT * short:
        limits = f"{MAX_SIDE} pixels a side and {MAX_ASPECT}:1"
        raise UnreadableVideo(path, f"its {header.width}x{header.height} frames are past the limit of {limits}")
    if header.seconds > MAX_HOURS * 3600:
        raise UnreadableVideo(path, f"its {header.seconds / 3600:.1f} hours are past the limit of {MAX_HOURS} hours")


def _output_size(header: Header, pixel_aspect: float, short_side: int | None) -> tuple[int, int]:
    if short_side is None:
        return header.width, header.height
    width = header.width * pixel_aspect
    scale = min(1, short_side / min(width, header.height))
    return math.floor(width * scale + 0.5), math.floor(header.height * scale + 0.5)


def _upright_rgb(frame: av.VideoFrame, size: tuple[int, int], reformatter: VideoReformatter) -> np.ndarray:
    is_hdr = frame.color_trc in (hdr.PQ, hdr.HLG)
    pixels = "rgb48le" if is_hdr else "rgb24"
    image = reformatter.reformat(frame, *size, pixels, interpolation="AREA", threads=1).to_ndarray()
    if is_hdr:
        image = hdr.to_standard_range(image, frame.color_trc)
    return np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))


def _resized(image: Any, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(image.asnumpy(), size, interpolation=cv2.INTER_AREA)


def _decord_images(path: Path) -> Iterator[Any]:
    """Strictly in order: after a seek, decord returns wrong frames without an error."""
    try:
        import decord
    except ImportError as error:
        raise InputError("data.decoder=decord needs the decord package: pip install decord") from error
    try:
        reader = decord.VideoReader(str(path.absolute()), num_threads=1)
        while True:
            yield reader.next()
    except (decord.DECORDError, RuntimeError, StopIteration) as error:
        raise UnreadableVideo(path, "decord cannot decode it; try data.decoder=pyav") from error
