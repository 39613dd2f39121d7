"""Decoded frames with the time at which each is shown, the same from wherever the decoding starts."""

import heapq
from collections.abc import Iterator
from itertools import chain, islice, pairwise

import av

from actionfuse.datamodules.packets import Packets

HEAD = 32  # packets that are searched for a sign of true presentation times
INSTANT = 1e-6  # seconds

Timed = tuple[float, av.VideoFrame]


class TimedFrames:
    """A decoder gives frames in the right order, but each with its packet's stamp. That is one of three things.

    - The frame's time, in most files.
    - The time at which the packet is decoded (`by_arrival`: AVI, raw streams). A frame is shown when it comes out.
    - Possibly another frame's time (`by_rank`: an AVI copied into MP4). A frame gets the earliest stamp not yet used.
    """

    def __init__(self, packets: Packets) -> None:
        self.packets = packets
        codec = packets.stream.cctx
        rest = packets.from_start()
        head = list(islice(rest, HEAD))
        stamps = [packet.pts for packet in head]
        rising = all(a is not None and b is not None and a < b for a, b in pairwise(stamps))
        self.depth = codec.reorder_depth
        self.by_arrival = packets.in_decoding_order and codec.codec.reorder
        self.by_rank = not self.by_arrival and self.depth > 0 and rising and bool(head) and head[0].is_keyframe
        self.origin: float = packets.start
        self.lag = 0  # packets that the decoder takes in before it gives a frame
        self._beginning = self._decoded(chain(head, rest), seeked=False)
        if self.by_arrival or self.by_rank:  # the first frame sets the origin and the lag
            self._beginning = chain(list(islice(self._beginning, 1)), self._beginning)

    def length(self) -> tuple[float, str]:
        """Seconds to the end of the last frame, and a phrase if the file was cut off."""
        end, damage = self.packets.end()
        held = min(self.lag, self.depth)  # frames that come out after the last packet
        end += (held if self.by_arrival else held - self.lag) * self.packets.step
        return max(0, end - self.origin) / self.packets.per_second, damage

    def since(self, start: float) -> Iterator[Timed]:
        """All frames from `start` seconds on, after some earlier ones. For one use."""
        if start <= 0:
            return self._beginning
        # Seeks land late, indexes flag the wrong frames, and an open group's first frames need the group before it.
        # So a seek counts only once it has given a key frame in time.
        back = 0.0
        while back < start:
            packets = self.packets.from_key(self.origin + (start + INSTANT - back) * self.packets.per_second)
            frames = self._decoded(packets, seeked=True)
            first = next(frames, None)
            if first and first[0] <= start + INSTANT:
                return chain([first], frames)
            back = max(4 * back, 0.5)
        return self._decoded(self.packets.from_start(), seeked=False)

    def _decoded(self, packets: Iterator[av.Packet], *, seeked: bool) -> Iterator[Timed]:
        step, per_second = self.packets.step, self.packets.per_second
        waiting: list[float] = []  # a heap of the stamps that no frame has taken
        by_rank, has_key, taken, refused = self.by_rank, not seeked, 0, 0
        latest = shown = previous = None
        for packet in chain(packets, [None]):
            frames = self._frames(packet)
            if frames is None:
                refused += not self.packets.raw  # frames that are lost at the start still take their time
                continue
            if packet is not None and packet.pts is not None and not packet.is_discard:
                by_rank = by_rank and (latest is None or packet.pts > latest)  # only true times go back
                latest, taken = packet.pts, taken + 1
                if by_rank:
                    heapq.heappush(waiting, latest)
                elif self.by_arrival:
                    waiting = [latest]
            elif packet is None and self.by_arrival:
                waiting = [] if latest is None else [latest + step]
            if packet is None and shown is None and seeked and (by_rank or self.by_arrival):
                return  # frames that were never seen to lag cannot be placed
            for frame in frames:
                if shown is None and not seeked and waiting:
                    self.lag = taken - (packet is not None)
                    self.origin = waiting[0] - refused * step if self.by_arrival else self.origin
                stamp: float | None = None if self.by_arrival else frame.pts
                if by_rank and waiting:
                    while shown is None and len(waiting) <= self.lag and seeked:  # stamps from before the seek
                        heapq.heappush(waiting, waiting[0] - step)
                    while len(waiting) > self.lag + 1:  # packets that gave no frame
                        heapq.heappop(waiting)
                if (by_rank or self.by_arrival) and waiting:
                    stamp = heapq.heappop(waiting)
                if shown is None:
                    shown = self.origin if stamp is None and not seeked else stamp
                elif stamp is None or stamp == previous or (self.by_arrival and stamp <= shown):
                    shown += step
                else:
                    shown = stamp if stamp > shown else shown + 1e-4 * per_second
                previous, has_key = stamp, has_key or frame.key_frame
                if has_key and shown is not None:
                    yield (shown - self.origin) / per_second, frame

    def _frames(self, packet: av.Packet | None) -> list[av.VideoFrame] | None:
        """What comes out for one packet, or at the end for None. None if the decoder refuses it."""
        codec = self.packets.stream.cctx
        try:
            try:
                frames = codec.decode(packet)
            except av.error.BlockingIOError:  # errors left packets in the decoder, and it would never take another
                codec.flush_buffers()
                frames = codec.decode(packet)
        except av.FFmpegError:
            self.packets.damaged("damaged frames were skipped")
            return None
        if any(frame.is_corrupt for frame in frames):
            self.packets.damaged("some frames are damaged")
        return frames
