"""Whether settings ask for a timeline. It imports little, so that a mistake shows at once."""

from collections import Counter
from collections.abc import Sequence

from actionfuse.configs import DataConfig, InputError
from actionfuse.datamodules.annotations import is_annotation_file
from actionfuse.datamodules.catalog import Video


def is_timeline(task: str | None, data: DataConfig) -> bool:
    """An annotation tool's files imply it."""
    labels = data.splits or data.root if data.name in ("csv", "folder") else None
    if task == "timeline" and not labels:
        raise InputError("task=timeline needs annotated recordings: add data.root=FILE_OR_FOLDER.")
    found = task == "timeline" or bool(task is None and labels and is_annotation_file(labels))
    if not found and data.gaps != "background":
        raise InputError("data.gaps is for timelines: add task=timeline.")
    return found


def timeline_hint(videos: Sequence[Video]) -> list[str]:
    """For a list of clips that looks like marks in long recordings."""
    files = sum(count > 1 for count in Counter(video.path for video in videos if video.span).values())
    hint = (
        f"{files} files have several segments, and each segment is taken as a clip. To label whole recordings, and "
        "learn the time between the segments as background, add task=timeline. task=clips silences this note."
    )
    return [hint] * bool(files)
