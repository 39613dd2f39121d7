"""Small pictures of a run's test videos, kept in the run so that its report outlives the data and the cache."""

import base64
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.store import REFERENCE_SIDE, StoredVideo, with_short_side
from actionfuse.motion import draw_trajectories
from actionfuse.plumbing.files import write_json
from actionfuse.recognizer.run import Run

STRIP_FRAMES, STRIP_SIDE = 3, 96
TRAJECTORY_CANDIDATES = 10


def write_pictures(run: Run, videos: Sequence[Video], stored: Mapping[str, StoredVideo]) -> None:
    strips = {video.id: _encoded(_strip(stored[video.id])) for video in videos if video.split == "test"}
    tracked = None
    if "idt" in run.record.blocks:
        video = max(videos[:TRAJECTORY_CANDIDATES], key=lambda video: len(stored[video.id].trajectories()))
        tracked = _tracked(video, stored[video.id])
    write_json(run.pictures_file, {"strips": strips, "trajectories": tracked})


def _strip(video: StoredVideo) -> np.ndarray:
    positions = np.linspace(0, video.frames.count - 1, STRIP_FRAMES + 2)[1:-1].astype(int)
    return np.hstack([with_short_side(image, STRIP_SIDE) for image in video.frames.read(positions)])


def _tracked(video: Video, stored: StoredVideo) -> str | None:
    tracks = stored.trajectories()
    if not len(tracks):
        return None
    frame = int(np.bincount(tracks.last_frame).argmax())
    side = min(REFERENCE_SIDE, video.header.width, video.header.height)
    return _encoded(draw_trajectories(with_short_side(next(stored.frames.read([frame])), side), tracks, frame))


def _encoded(image: np.ndarray) -> str:
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return base64.b64encode(jpeg.data).decode()
