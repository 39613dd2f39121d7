"""From listed clips to cached ones, each with its group and its side of the split."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from actionfuse.configs import Config, DataConfig, InputError
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.demo import render_demo
from actionfuse.datamodules.frame_rate import common_rate
from actionfuse.datamodules.groups import infer_groups
from actionfuse.datamodules.mirroring import mirror_keeps_class
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.splits import assign_splits, split_notes
from actionfuse.datamodules.store import REFERENCE_SIDE, StoreSettings
from actionfuse.results.text import describe_left_out


class Settled(NamedTuple):
    videos: list[Video]  # those that could be decoded
    recordings: dict[str, Recording]
    settings: StoreSettings
    flip: bool
    notes: list[str]


def with_demo(data: DataConfig, cache: Cache) -> DataConfig:
    """The demo set is a folder like any other, once it is rendered."""
    if data.name != "demo":
        return data
    if data.root:
        raise InputError("data=demo renders its own videos. For data.root, choose data=folder.")
    return replace(data, name="folder", root=str(render_demo(cache.folder / "demo", cache.rank)))


def settle_videos(
    config: Config, cache: Cache, listed: Sequence[Video], parts: Sequence[str], still_size: int = REFERENCE_SIDE
) -> Settled:
    """`parts` are cached, with the sketches that groups and mirroring are decided from."""
    fps = config.data.fps or common_rate(video.header.fps for video in listed if video.split != "test")
    settings = StoreSettings.of(config.data, fps, still_size)
    recordings = {video.id: cache.stored(video, settings) for video in listed}
    videos = cache.fill(listed, settings, sorted({*parts, "sketch"}))
    sketches = {video.id: recordings[video.id].sketch() for video in videos}
    videos, notes = infer_groups(videos, sketches)
    videos = split_videos(config, cache, videos)
    flip, why_not = config.data.flip, ""
    if flip is None:
        flip, why_not = mirror_keeps_class([video for video in videos if video.split != "test"], sketches)
    notes = [*notes, *split_notes(videos, sketches), *([] if flip or not why_not else [why_not])]
    return Settled(videos, recordings, settings, flip, notes)


def split_videos(config: Config, cache: Cache, videos: list[Video]) -> list[Video]:
    data = config.data
    try:
        return assign_splits(videos, test_fraction=data.test_fraction, val_fraction=data.val_fraction, seed=config.seed)
    except InputError as error:
        if cache.left_out:
            raise InputError(f"{error}\n{describe_left_out(cache.left_out)}") from error
        raise
