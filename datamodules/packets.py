"""The packets of a file's video stream, on one unbroken clock, from any point of it. Times here are in ticks."""

import io
import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import av

DEFAULT_FPS = 30
LONGEST_PAUSE = 10  # seconds. As in FFmpeg's own program, an MPEG clock that jumps further was set anew.
LONGEST_REORDERING = 17  # frames
LONGEST_HELD_GROUP = 600  # packets
READ_ATTEMPTS = 20


@dataclass
class _Clock:
    shift: int = 0  # what is added to the file's stamps
    decoded: int | None = None  # the latest decoding stamp
    end: float = 0  # where the frames so far end


class _Landmark(NamedTuple):
    """A packet that is known again by its place and size, at or shortly before the key frame at `key`."""

    key: float
    position: int
    size: int
    stamp: int
    clock: _Clock


@lru_cache(16)
def _landmarks(identity: Hashable) -> list[_Landmark]:
    """Filled as far as a file has been read, so that all its spans together cost one pass."""
    return []


class Packets:
    """A video stream. Each packet's `pts` is the best stamp that the file has for it, or None."""

    def __init__(self, source: Path | bytes, damaged: Callable[[str], None]) -> None:
        self.source, self.damaged = source, damaged
        self._open()
        stream, codec, name = self.stream, self.stream.cctx, self.file.format.name
        self.formats = set(name.split(","))
        self.raw = bool(self.file.format.flags & av.format.Flags.no_timestamps.value) or name.endswith("_pipe")
        self.mpeg = name in ("mpegts", "mpeg")
        self.counted = self.raw and name != "m4v"  # MPEG-4 has times in the frames themselves
        self.in_decoding_order = self.counted or name == "avi"
        # The average rate of a raw stream is 25 whatever it states, and that of an AVI counts its empty chunks.
        rate = stream.guessed_rate if self.raw or name == "avi" else stream.average_rate or stream.guessed_rate
        if self.counted and codec.framerate and codec.framerate <= 1000:
            rate = codec.framerate
        self.fps = float(rate or DEFAULT_FPS)
        self.per_second = float(1 / stream.time_base) if stream.time_base else self.fps
        self.step = self.per_second / self.fps
        self.start = 0 if self.in_decoding_order else stream.start_time or 0

    def _open(self) -> None:
        # PyAV never takes a Path for a URL, and a playlist posing as a video may name local files only.
        source = self.source
        target, allowed = (source, "file") if isinstance(source, Path) else (io.BytesIO(source), "none")
        try:
            self.file = av.open(target, "r", options={"protocol_whitelist": allowed})
        except (av.error.EOFError, av.error.InvalidDataError) as error:
            with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as content:
                if content.read(8)[4:] != b"ftyp":  # MP4 and MOV, which mostly have their index at the end
                    raise
            raise ValueError("it cannot be decoded (its index is missing or damaged; was it cut off?)") from error
        stream = self.file.streams.best("video")
        if not isinstance(stream, av.VideoStream) or not (codec := stream.cctx) or not codec.width * codec.height:
            self.file.close()
            raise ValueError("it holds no video that can be decoded")
        self.stream, self._untouched = stream, True

    def close(self) -> None:
        self.file.close()

    def from_start(self) -> Iterator[av.Packet]:
        if not self._untouched:  # not every format can seek, even to its start
            self.close()
            self._open()
        self._clock = _Clock(end=self.start)
        return self._stamped(self._read())

    def from_key(self, stamp: float) -> Iterator[av.Packet]:
        """From the last key frame up to `stamp`, as a rule. The first may also be a later one, or there may be none."""
        packets = self._near(stamp)
        group: list[av.Packet] = []
        for packet in packets:
            is_late = packet.pts is not None and packet.pts > stamp
            if packet.is_keyframe and not (group and (is_late or packet.pts is None)):
                group = [packet]
            elif group:
                group.append(packet)
            if group and (is_late or len(group) > LONGEST_HELD_GROUP):
                break
        return chain(group, packets)

    def end(self) -> tuple[float, str]:
        """Where the last frame that is really there ends, and a phrase if the file was cut off."""
        claimed = self.claimed_seconds()
        tail = self.start + (claimed - LONGEST_PAUSE) * self.per_second
        last = None
        for read in (lambda: self._near(math.inf if self.mpeg or self.raw else tail), self.from_start):
            end = -math.inf
            for last in read():
                end = end if last.is_corrupt else self._clock.end
            if end > self.start:
                break
        else:
            raise ValueError("no frame can be decoded")
        seconds = (end - self.start) / self.per_second
        # Some formats count their length from the clock's zero, and some from the first frame.
        slack = max(0.25, 2 / self.fps)
        if claimed - slack > max(seconds, end / self.per_second) and not self._sound_lasts(claimed - slack):
            claimed -= self.start / self.per_second if "matroska" in self.formats else 0
            return end, f"it is cut off after {seconds:.1f} of {claimed:.1f} s"
        return end, f"it is cut off after {seconds:.1f} s" if last is not None and last.is_corrupt else ""

    def claimed_seconds(self) -> float:
        if self.raw or self.mpeg:  # they claim nothing, and FFmpeg guesses
            return 0
        if "avi" in self.formats:  # FFmpeg scales an AVI's duration to the bytes that are there. 2**30 is "not known".
            return self.stream.frames % 2**30 / self.per_second
        if "mp4" in self.formats:
            return (self.stream.duration or 0) / self.per_second
        return (self.file.duration or 0) / av.time_base

    def _sound_lasts(self, seconds: float) -> bool:
        """Whether the length that the file claims is that of its sound."""
        if self.formats & {"avi", "mp4"} or not self.file.streams.audio:
            return False
        self.from_start()
        try:
            sound = self.file.demux(self.file.streams.audio)
            return any(((each.pts or 0) + (each.duration or 0)) * each.time_base >= seconds for each in sound)
        except av.FFmpegError:
            return False

    def _near(self, stamp: float) -> Iterator[av.Packet]:
        if self.mpeg or self.raw:
            return self._from_landmark(stamp)
        if stamp <= self.start:
            return self.from_start()
        self._untouched = False
        try:
            self.file.seek(int(stamp), stream=self.stream)
        except av.FFmpegError:
            return self.from_start()
        self._clock = _Clock(end=self.start)
        return self._stamped(self._read())

    def _from_landmark(self, stamp: float) -> Iterator[av.Packet]:
        """These formats have no index, and a frame's time depends on all that came before it."""
        if isinstance(self.source, Path):
            status = self.source.stat()
            shared = _landmarks((self.source.absolute(), status.st_ino, status.st_size, status.st_mtime_ns))
        else:
            shared = _landmarks((len(self.source), hash(self.source)))
        marks = shared.copy()  # other threads may be reading the same file
        if not marks or marks[-1].key < stamp:
            self._survey(marks, stamp)
            shared[:] = marks
        return self._resume(marks, bisect_right(marks, stamp, key=lambda mark: mark.key) - 1)

    def _survey(self, marks: list[_Landmark], stamp: float) -> None:
        damaged, self.damaged = self.damaged, lambda phrase: None  # this stretch was not asked for
        known = None
        for packet in self._resume(marks, len(marks) - 1):
            if packet.pos is not None and packet.pts is not None:
                known = packet.pos, packet.size, packet.pts, replace(self._clock)
            key = self._clock.end if packet.pts is None else packet.pts
            if packet.is_keyframe and known and (not marks or key > marks[-1].key + self.per_second):
                marks.append(_Landmark(key, *known))
            if key > stamp:
                break
        self.damaged = damaged

    def _resume(self, marks: list[_Landmark], index: int) -> Iterator[av.Packet]:
        if index > 0:
            mark = marks[index]
            # From the landmark before: the first packets after a seek can be fragments, with another frame's stamp.
            self.file.seek(marks[index - 1].position, unsupported_byte_offset=True)
            packets = self._read()
            for packet in packets:
                if (packet.pos, packet.size) == (mark.position, mark.size) and (self.counted or packet.pts is not None):
                    self._clock = replace(mark.clock, shift=mark.stamp - (packet.pts or 0))
                    packet.pts = mark.stamp
                    return chain([packet], self._stamped(packets))
                if (packet.pos or 0) > mark.position:
                    return self._resume(marks, index - 1 if index % 8 else 0)
        return self.from_start()

    def _read(self) -> Iterator[av.Packet]:
        self._untouched = False
        for _ in range(READ_ATTEMPTS):
            try:
                # An empty packet would tell the decoder that the stream has ended.
                yield from (packet for packet in self.file.demux(self.stream) if packet.size)
                return
            except av.FFmpegError:
                self.damaged("a part of it cannot be read")

    def _stamped(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        clock, broken = self._clock, math.inf
        for index, packet in enumerate(packets):
            # A join flags the packets before it as lost data would, so wait to see whether the clock restarts.
            if index > broken + 2:
                self.damaged("some frames are damaged")
                broken = math.inf
            broken = min(broken, index) if packet.is_corrupt else broken
            length = packet.duration or self.step
            if "avi" in self.formats or (self.counted and not 0.4 < length / self.step < 3.1):  # a field to 3 frames
                length = self.step
            if self.counted:
                stamp: int | None = round(clock.end)
            else:
                # AVI stores no presentation times, and what FFmpeg makes up for it is out of order.
                stamp, decoded = packet.dts if self.in_decoding_order else packet.pts, packet.dts
                if stamp is not None and decoded is not None:
                    decoded = min(decoded, stamp)  # at a restart, a decoding stamp that FFmpeg infers is stale
                    if self._restarts(stamp, decoded, packet.is_keyframe):
                        clock.shift, broken = round(clock.end) - stamp, math.inf
                    clock.decoded = decoded + clock.shift
                stamp = None if stamp is None else stamp + clock.shift
            packet.pts = stamp
            if stamp is None and clock.decoded is not None:  # MPEG-PS stamps only some frames
                clock.decoded += round(length)
                clock.end = max(clock.end, clock.decoded + (1 + self.stream.cctx.reorder_depth) * length)
            elif not packet.is_discard:
                clock.end = clock.end + length if stamp is None else max(clock.end, stamp + length)
            yield packet
        if broken < math.inf:
            self.damaged("some frames are damaged")

    def _restarts(self, stamp: int, decoded: int, is_key: bool) -> bool:
        """Joined recordings restart their clock. Stamps that are merely out of order go back by a few frames."""
        clock = self._clock
        if clock.decoded is None:
            return False
        if self.mpeg and stamp + clock.shift - clock.end > LONGEST_PAUSE * self.per_second:
            return True
        return clock.decoded - decoded - clock.shift > (1.5 if is_key else LONGEST_REORDERING) * self.step
