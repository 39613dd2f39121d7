"""Small pictures of a run's videos, kept in the run so that its report outlives the data and the cache."""

import base64
from collections.abc import Mapping, Sequence

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.sparse_parts import as_jpeg
from actionfuse.plumbing.files import write_json
from actionfuse.run_folder.run import Run


def write_pictures(run: Run, videos: Sequence[Video], recordings: Mapping[str, Recording]) -> None:
    """Of each video that may be scored."""
    shown = [video for video in videos if video.split == "test" or run.may_score_all]
    strips = {video.id: _encoded(recordings[video.id].picture()) for video in shown}
    drawn = (extractor.picture([recordings[video.id] for video in videos]) for extractor in run.extractors())
    tracked = next((_encoded(as_jpeg(picture).tobytes()) for picture in drawn if picture is not None), None)
    write_json(run.pictures_file, {"strips": strips, "trajectories": tracked})


def _encoded(jpeg: bytes) -> str:
    return base64.b64encode(jpeg).decode()
