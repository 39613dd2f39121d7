"""The frames of a camera, a network stream, a pipe or an iterable, on one clock that starts at 0."""

import logging
import math
import os
import re
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Event

import av
import cv2
import numpy as np

from actionfuse.datamodules.decoding import Frame, UnreadableVideo, check_size, decode, output_size, upright_rgb
from actionfuse.datamodules.packets import DEFAULT_FPS, LONGEST_PAUSE
from actionfuse.datamodules.pixels import Converter, Orientation
from actionfuse.plumbing.errors import InputError

SCHEMES = ("rtsp://", "rtsps://", "http://", "https://")
# A playlist from the network may name no local file.
NETWORK = {"protocol_whitelist": "http,https,tcp,tls,rtp,crypto", "rtsp_transport": "tcp"}
STANDARD_INPUT, PIPE = "fd:", {"protocol_whitelist": "fd"}  # unlike pipe:, it can seek in a redirected file
SILENCE = 10  # seconds without data that count as a break
FIRST_WAIT, LONGEST_WAIT = 0.25, 5  # seconds between attempts to connect

LiveSource = int | str | os.PathLike[str] | Iterable[np.ndarray]
Frames = Generator[Frame]

log = logging.getLogger(__name__)


class Feed:
    """Iterating gives one stretch of frames for each connection.

    Args:
        side: the short side that frames are shrunk to.
        patience: for how many seconds after a break to try to connect again.
    """

    def __init__(self, source: LiveSource, fps: float | None, side: int, patience: float) -> None:
        if not (fps is None or 0 < fps < math.inf) or not patience >= 0:
            raise InputError("The frame rate must be above 0, and the time to reconnect at least 0.")
        self.fps, self.side, self.patience, self.stop = fps, side, patience, Event()
        self.is_live = self._can_resume = True
        self._hint = ""
        self._open: Callable[[], Frames]
        if isinstance(source, int) or (isinstance(source, str) and re.fullmatch(r"(/dev/video)?[0-9]+", source)):
            number = int(str(source).removeprefix("/dev/video"))
            self.name, self._open = f"camera {number}", partial(self._camera, number)
        elif isinstance(source, str) and source.startswith(SCHEMES):
            self.name = re.sub(r"(?<=://).*@", "", source).partition("?")[0]  # without its password
            self._open = partial(self._demuxed, source, NETWORK)
        elif isinstance(source, str) and source == "-":
            self.name, self._open = "standard input", partial(self._demuxed, STANDARD_INPUT, PIPE)
            self._can_resume, self._hint = False, ". A pipe needs a format such as MPEG-TS or Matroska, not plain MP4"
        else:
            self.is_live = self._can_resume = False
            self.name, self._open = self._recorded(source)

    def __iter__(self) -> Iterator[Frames]:
        self._began: float | None = None
        self._end, self._last_seen, self._problem = 0.0, 0.0, ""
        wait = FIRST_WAIT
        while True:
            seen = self._last_seen
            with closing(self._stretch()) as frames:
                yield frames
            if self._began is None or (self._problem and not self._can_resume):
                raise UnreadableVideo(self.name, (self._problem or "it gives no frames") + self._hint)
            if not self._can_resume:
                return
            if self._last_seen > seen:
                plan = "Reconnecting" if self.patience else "Stopping"
                log.warning("%s: %s after %.1f s. %s.", self.name, self._problem or "it broke off", self._end, plan)
                wait, deadline = FIRST_WAIT, time.monotonic() + self.patience
            elif time.monotonic() >= deadline:
                raise UnreadableVideo(self.name, f"it did not come back within {self.patience:g} s")
            if not self.patience or self.stop.wait(min(wait, self.patience)):
                return
            wait = min(2 * wait, LONGEST_WAIT)

    def lead(self, seconds: float) -> float:
        """For how long the moment `seconds` is still ahead of the wall clock, as it is when a file is piped in."""
        return max(0.0, (self._began or 0) + seconds - time.monotonic())

    def _stretch(self) -> Frames:
        offset, self._problem = None, ""
        try:
            for moment, image in self._open():
                if self.stop.is_set():
                    self._can_resume = False
                    return
                now = time.monotonic()
                if offset is None:  # the clock runs on through a break
                    offset = (0 if self._began is None else self._end + now - self._last_seen) - moment
                    self._began = now - (moment + offset)
                self._end, self._last_seen = moment + offset, now
                yield Frame(self._end, image)
        except av.FFmpegError as error:  # its own text would show a password
            self._problem = "it sends nothing" if isinstance(error, av.ExitError) else f"it failed ({error.strerror})"

    def _recorded(self, source: LiveSource) -> tuple[str, Callable[[], Frames]]:
        if isinstance(source, str | os.PathLike):
            if not Path(source).exists():
                raise InputError(
                    f"The source is no file, camera number or -, and does not start with {', '.join(SCHEMES)}."
                )
            return str(source), lambda: (frame for frame in decode(Path(source), short_side=self.side, fps=self.fps))
        if not isinstance(source, Iterable):
            raise InputError(f"A stream must be frames, a camera's number, a URL or '-', not {type(source).__name__}.")
        if not (fps := self.fps):
            raise InputError("Frames have no times of their own: give their rate as fps=.")
        return "<frames>", lambda: self._shrunk((index / fps, image) for index, image in enumerate(source))

    def _camera(self, number: int) -> Frames:
        def captured() -> Iterator[tuple[float, np.ndarray]]:
            while (result := camera.read())[0]:
                yield time.monotonic(), cv2.cvtColor(result[1], cv2.COLOR_BGR2RGB)

        camera = cv2.VideoCapture(number)
        try:
            yield from self._shrunk(captured())
        finally:
            camera.release()

    def _shrunk(self, images: Iterable[tuple[float, np.ndarray]]) -> Frames:
        converter = None
        for moment, image in images:
            if (
                not isinstance(image, np.ndarray)
                or image.dtype != np.uint8
                or image.shape[2:] != (3,)
                or not image.size
            ):
                found = f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
                raise InputError(f"Each frame must be uint8 RGB of shape (H, W, 3), not {found}.")
            converter = converter or self._converter(image.shape[1], image.shape[0], 1)
            yield Frame(moment, partial(converter.resized, image))

    def _demuxed(self, address: str, options: dict[str, str]) -> Frames:
        options = options | {"analyzeduration": "1000000"}  # by default FFmpeg looks at 5 s before it gives a frame
        timeout = None if address == STANDARD_INPUT else SILENCE
        with av.open(address, options=options, timeout=timeout) as container:
            stream, kind = container.streams.best("video"), container.format.name
            if not isinstance(stream, av.VideoStream) or stream.cctx is None:
                return
            if container.duration or ((container.size or 0) > 0 and kind != "hls"):
                self._can_resume = False  # a file on a server, whose end is no break
            usual, moment = 1 / float(self.fps or stream.guessed_rate or DEFAULT_FPS), 0.0
            converter = previous = None
            for frame in _decoded(container.demux(stream)):
                # Motion JPEG carries no times, and FFmpeg would make up 25 frames/s.
                stamp = None if self.fps else time.monotonic() if kind == "mpjpeg" else frame.time
                step = usual if stamp is None or previous is None else stamp - previous
                moment, previous = moment + (step if 0 < step < LONGEST_PAUSE else usual), stamp
                aspect = float(stream.cctx.sample_aspect_ratio or 1)
                converter = converter or self._converter(frame.width, frame.height, aspect)
                yield Frame(moment, partial(upright_rgb, frame, converter, Orientation.of(frame)))

    def _converter(self, width: int, height: int, pixel_aspect: float) -> Converter:
        try:
            check_size(width, height)
        except ValueError as error:
            raise UnreadableVideo(self.name, str(error)) from error
        return Converter(output_size(width, height, pixel_aspect, self.side))


def _decoded(packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
    """A stream that is joined between key frames, or loses data, has packets that cannot be decoded."""
    for packet in packets:
        try:
            frames = packet.decode()
        except av.FFmpegError:
            continue
        yield from (frame for frame in frames if isinstance(frame, av.VideoFrame))
