"""What a label file says of a video, and the span of the video that this comes to."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from actionfuse.datamodules.catalog import UNREAD, Video, normalised
from actionfuse.datamodules.decoding import Header, UnreadableVideo, read_header
from actionfuse.plumbing.errors import InputError

SLACK = 1.0  # seconds by which a rounded end may pass the video's


class Time(NamedTuple):
    """Frames become seconds only when the video's rate is known."""

    seconds: float = 0.0
    frames: float = 0.0

    def plus(self, other: Time) -> Time:
        return Time(self.seconds + other.seconds, self.frames + other.frames)

    def at(self, fps: float) -> float:
        return round(self.seconds + self.frames / (fps or 30), 6)


@dataclass(frozen=True)
class Entry:
    place: str
    path: str  # as it is written
    label: str = ""
    start: Time = Time()  # noqa: RUF009
    end: Time | None = None
    group: str = ""
    split: str | None = None
    may_be_frames: bool = False  # whole numbers in no stated unit
    aliases: tuple[str, ...] = ()  # other paths or names that the video may have
    has_start: bool = True  # or else `start` is only the video's own

    def video(self, name: str, path: Path, header: Header) -> Video:
        start, end = self.start.at(header.fps), None if self.end is None else self.end.at(header.fps)
        if start < 0 or (end is not None and end <= start):
            raise InputError(f"{self.place}: start must be at least 0 and end after it, not {start:g} and {end}.")
        name = normalised(name)
        video = Video(name, str(path), normalised(self.label), normalised(self.group) or name, self.split, start, end)
        video = replace(video, id=name + video.span)
        if 0 < header.seconds <= start or (self.may_be_frames and overruns(video, header)):
            raise self.past_the_end(video, header)
        return video

    def past_the_end(self, video: Video, header: Header) -> InputError:
        what = f"start, {video.start:g}" if video.start >= header.seconds else f"end, {video.end:g}"
        return InputError(
            f"{self.place}: the {what} s, is past the end of {Path(video.path).name}, which is {header.seconds:.2f} s "
            "long." + self.may_be_frames * " Say what the times count: data.time_unit=frames, ms or seconds."
        )


def overruns(video: Video, header: Header) -> bool:
    return bool(header.seconds) and (video.end or 0) > header.seconds + SLACK


class Headers(dict[Path, Header]):
    """Each is read when first asked for. An unreadable video has no rate or length; decoding it will say why."""

    def __init__(self, fps: float | None) -> None:
        self.fps = fps

    def __missing__(self, path: Path) -> Header:
        try:
            self[path] = read_header(path, self.fps or 30) if path.is_dir() else read_header(path)
        except UnreadableVideo:
            self[path] = UNREAD
        return self[path]
