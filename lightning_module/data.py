"""The data module for a user's own Trainer."""

import logging

from actionfuse.backbones import Network
from actionfuse.configs import Config, InputError
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.listing import list_videos
from actionfuse.datamodules.module import VideoDataModule
from actionfuse.extractors.network import clip_format
from actionfuse.pipeline.videos import settle_videos, with_demo
from actionfuse.plumbing.sharing import Rank
from actionfuse.results.text import describe_left_out

log = logging.getLogger(__name__)


def data_module(config: Config, network: Network) -> VideoDataModule:
    """List, cache, group and split the clips of `config.data`, as `train` does.

    Args:
        config: from `configure`. Its `train` settings shape the training clips, and `test` the exported views.
        network: decides the streams, and may fix a clip's length and size.
    """
    cache = Cache(config.data.cache, Rank.from_environment())
    listing = list_videos(with_demo(config.data, cache))
    listed = cache.inspect(listing.videos, config.data.fps)
    videos, recordings, _, flip, notes = settle_videos(config, cache, listed, sorted({"rgb", *network.streams}))
    for note in [*listing.notes, *notes, *([describe_left_out(cache.left_out)] if cache.left_out else [])]:
        log.warning(note)
    form, workers = clip_format(network), config.data.workers or 0
    data = VideoDataModule(
        videos,
        recordings,
        form=form,
        stage=config.train,
        views=config.test,
        flip=flip,
        workers=workers,
        seed=config.seed,
    )
    if len(data.classes) != network.num_classes:
        raise InputError(f"The videos have {len(data.classes)} classes, and the network {network.num_classes}.")
    return data
