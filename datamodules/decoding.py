"""Upright RGB frames from a video file, its bytes, a folder of images or an array, one at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from actionfuse.datamodules import hdr
from actionfuse.datamodules.frame_folders import numbered_images, read_image
from actionfuse.datamodules.frame_times import INSTANT, TimedFrames
from actionfuse.datamodules.packets import DEFAULT_FPS, Packets
from actionfuse.datamodules.pixels import IN_SWSCALE, Converter, Orientation
from actionfuse.plumbing.errors import InputError

MAX_SIDE = 8192
MAX_ASPECT = 8
MAX_HOURS = 48

Source = Path | bytes | np.ndarray  # a file or a folder of frames; a file's content; uint8 (T, H, W, 3) RGB


class UnreadableVideo(InputError):
    """One video cannot be used, for the `reason` given. Others may be fine."""

    def __init__(self, source: Source | str, reason: str) -> None:
        super().__init__(name_of(source), reason)
        self.reason = reason

    def __str__(self) -> str:
        return ": ".join(self.args)


@dataclass(frozen=True)
class Header:
    """What is known of a video without decoding it. The size is as stored, before any rotation."""

    width: int
    height: int
    fps: float
    seconds: float  # to the end of the last frame that is there, whatever the file claims
    damage: str = ""


class Frame(NamedTuple):
    time: float
    image: Callable[[], np.ndarray]  # converted on demand, since a fast video has most of its frames dropped


def name_of(source: Source | str) -> str:
    return "<array>" if isinstance(source, np.ndarray) else "<bytes>" if isinstance(source, bytes) else str(source)


def read_video(source: Source | str, *, decoder: str = "pyav", short_side: int | None = None) -> np.ndarray:
    """Every frame as uint8 (T, H, W, 3), RGB and upright. `decode` does the same in constant memory.

    With `short_side`, the frames have square pixels and are at most that large, as a run sees them.
    """
    source = Path(source) if isinstance(source, str) else source
    return np.stack([frame.image() for frame in decode(source, decoder=decoder, short_side=short_side)])


def read_header(source: Source, fps: float | None = None) -> Header:
    """`fps` is the rate of a source that has none of its own: an array or a folder."""
    with _naming(source):
        if isinstance(source, np.ndarray) or (isinstance(source, Path) and source.is_dir()):
            return _stills(source, fps)[0]
        with _opened(source, _ignore) as packets:
            width, height = packets.stream.cctx.width, packets.stream.cctx.height
            return Header(width, height, packets.fps, *TimedFrames(packets).length())


def _ignore(phrase: str) -> None:
    pass


def decode(
    source: Source,
    *,
    decoder: str = "pyav",
    short_side: int | None = None,
    start: float = 0,
    end: float | None = None,
    fps: float | None = None,
    damaged: Callable[[str], None] = _ignore,
) -> Iterator[Frame]:
    """The frames from `start` up to `end` seconds, with square pixels and at most `short_side` if that is given.

    `fps` is as for `read_header`. `damaged` is given a phrase, once for each kind of damage that is passed over.
    """
    said: set[str] = set()

    def note(phrase: str) -> None:
        if phrase not in said:
            said.add(phrase)
            damaged(phrase)

    stop = math.inf if end is None else end
    with _naming(source):
        if isinstance(source, np.ndarray) or (isinstance(source, Path) and source.is_dir()):
            frames = _still_frames(source, fps, short_side, start, stop, note)
        else:
            frames = _file_frames(source, decoder, short_side, start, stop, note)
        is_empty = True
        for time, image in frames:
            is_empty = False
            yield Frame(time, partial(_converted, source, image))
        if is_empty and not start and end is None:
            raise ValueError("no frame can be decoded")


def check_span(source: Source, seconds: float) -> None:
    """The limit is on the work asked for: any part of a longer recording can be read."""
    if seconds > MAX_HOURS * 3600:
        raise UnreadableVideo(source, f"{seconds / 3600:.1f} hours are past the limit of {MAX_HOURS} hours")


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    """The steps below give only a reason, as a ValueError."""
    try:
        yield
    except InputError:
        raise
    except (av.FFmpegError, OSError) as error:
        raise UnreadableVideo(source, f"it cannot be decoded ({error.strerror})") from error
    except (ValueError, OverflowError) as error:
        raise UnreadableVideo(source, str(error)) from error


def _converted(source: Source, image: Callable[[], np.ndarray]) -> np.ndarray:
    with _naming(source):
        return image()


def check_size(width: int, height: int) -> None:
    short, long = sorted((width, height))
    if long > MAX_SIDE or long > MAX_ASPECT * short:
        raise ValueError(
            f"its {width}x{height} frames are past the limit of {MAX_SIDE} pixels a side and {MAX_ASPECT}:1"
        )


def output_size(width: int, height: int, pixel_aspect: float, short_side: int | None) -> tuple[int, int]:
    if short_side is None:
        return width, height
    shown_width = width * pixel_aspect
    scale = min(1, short_side / min(shown_width, height))
    return math.floor(shown_width * scale + 0.5), math.floor(height * scale + 0.5)


def _stills(source: Path | np.ndarray, fps: float | None) -> tuple[Header, Callable[[int], np.ndarray | None]]:
    """The header of a folder or an array, and a reader of its images by index."""
    fps = DEFAULT_FPS if fps is None else fps
    if not 0 < fps < math.inf:
        raise ValueError(f"its frame rate must be a positive number, not {fps}")
    read: Callable[[int], np.ndarray | None]
    if isinstance(source, Path):
        names = numbered_images(source)
        count, read = len(names), lambda index: read_image(source / names[index])
    elif source.dtype != np.uint8 or source.ndim != 4 or source.shape[3] != 3 or not source.size:
        raise ValueError(f"it must be uint8 RGB of shape (T, H, W, 3), not {source.dtype} of shape {source.shape}")
    else:
        count, read = len(source), source.__getitem__
    first = next((image for image in map(read, range(count)) if image is not None), None)
    if first is None:
        raise ValueError("it holds no numbered image that can be read")
    height, width = first.shape[:2]
    check_size(width, height)
    return Header(width, height, float(fps), count / fps), read


def _still_frames(
    source: Path | np.ndarray,
    fps: float | None,
    short_side: int | None,
    start: float,
    end: float,
    damaged: Callable[[str], None],
) -> Iterator[Frame]:
    header, read = _stills(source, fps)
    end = min(end, header.seconds)
    check_span(source, end - start)
    converter = Converter(output_size(header.width, header.height, 1, short_side))
    for index in range(*(max(0, math.ceil((time - INSTANT) * header.fps)) for time in (start, end))):
        image = read(index)
        if image is None:
            damaged("damaged frames were skipped")
        else:
            yield Frame(index / header.fps, partial(converter.resized, image))


@contextmanager
def _opened(source: Path | bytes, damaged: Callable[[str], None]) -> Iterator[Packets]:
    if not isinstance(source, Path | bytes):
        raise InputError(f"A video must be a Path, bytes or a NumPy array, not {type(source).__name__}.")
    if isinstance(source, Path) and not source.is_file():
        raise ValueError("no such file")
    with closing(Packets(source, damaged)) as packets:
        check_size(packets.stream.cctx.width, packets.stream.cctx.height)
        yield packets


def _file_frames(
    source: Path | bytes, decoder: str, short_side: int | None, start: float, end: float, damaged: Callable[[str], None]
) -> Iterator[Frame]:
    with _opened(source, damaged) as packets:
        if min(end, packets.claimed_seconds()) - start > MAX_HOURS * 3600:  # a claim alone refuses nothing
            check_span(source, min(end, read_header(source).seconds) - start)
        codec = packets.stream.cctx
        size = output_size(codec.width, codec.height, float(packets.stream.sample_aspect_ratio or 1), short_side)
        converter, orientation = Converter(size), None
        decord_images = None
        if decoder == "decord" and isinstance(source, Path) and _suits_decord(packets):
            decord_images = _decord_images(source)
        for time, frame in TimedFrames(packets).since(0 if decord_images else start):
            if time >= end - INSTANT:
                return
            check_span(source, time - start)
            orientation = orientation or Orientation.of(frame)
            # PyAV still counts the frames for decord, which trusts the header and repeats the last frame to match.
            if decord_images and orientation == Orientation():  # decord cannot mirror, and garbles some turns
                image = partial(_resized, next(decord_images), size)
            else:
                image = partial(upright_rgb, frame, converter, orientation)
            if not start or time >= start - INSTANT:
                yield Frame(time, image)


def upright_rgb(frame: av.VideoFrame, converter: Converter, orientation: Orientation) -> np.ndarray:
    return orientation.apply(converter.rgb(frame))


def _suits_decord(packets: Packets) -> bool:
    """decord cannot open AV1, starts MPEG streams late, flattens HDR to 8 bits and knows few colour matrices."""
    codec = packets.stream.cctx
    is_ordinary = codec.color_trc not in (hdr.PQ, hdr.HLG) and codec.colorspace in IN_SWSCALE
    return is_ordinary and not packets.mpeg and not packets.raw and codec.codec.canonical_name != "av1"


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
