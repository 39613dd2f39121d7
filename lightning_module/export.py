"""Each kind of block, from stored videos to its file of features. Every rank calls these, and none needs a Trainer."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from actionfuse.backbones import Network
from actionfuse.configs import ViewsConfig
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.store import StoredVideo
from actionfuse.motion import FisherEncoder
from actionfuse.plumbing.files import write_arrays
from actionfuse.plumbing.progress import progress_bar
from actionfuse.plumbing.sharing import Rank, once
from actionfuse.recognizer.extractors import fisher_extractor, image_extractor
from actionfuse.recognizer.features import export_features
from actionfuse.recognizer.networks import NetworkExtractor, weights_digest
from actionfuse.recognizer.run import Run

LOADING_THREADS = 8

log = logging.getLogger(__name__)


def export_network(
    run: Run,
    network: Network,
    videos: Sequence[Video],
    stored: Mapping[str, StoredVideo],
    *,
    views: ViewsConfig,
    device: torch.device,
    dtype: torch.dtype,
    rank: Rank,
    fine_tuned: Sequence[str],
) -> None:
    extract = NetworkExtractor(network, views, device, dtype, fine_tuned=fine_tuned)
    version = f"{weights_digest(network)} {views}"
    threads = _threads(device, rank)
    export_features(
        run, "network", videos, lambda v: extract(stored[v.id]), version=version, rank=rank, threads=threads
    )


def export_image_model(
    run: Run, block: str, videos: Sequence[Video], stored: Mapping[str, StoredVideo], device: torch.device, rank: Rank
) -> None:
    extract = image_extractor(run, block, device)
    export_features(run, block, videos, lambda v: extract(stored[v.id]), rank=rank, threads=_threads(device, rank))


def export_trajectories(run: Run, videos: Sequence[Video], stored: Mapping[str, StoredVideo], rank: Rank) -> None:
    def fit(file: Path) -> None:
        log.info("Fitting the Fisher vocabulary")
        training = [stored[video.id] for video in videos if video.split != "test"]
        encoder = FisherEncoder.fit(
            (video.trajectories() for video in progress_bar("Sampling tracks", len(training), iterable=training)),
            videos=len(training),
            components=run.config.fisher_components,
            seed=run.config.seed,
            mirror=run.config.data.flip,
        )
        write_arrays(file, encoder.to_arrays())

    once(run.fisher_file, fit, run.locks)
    extract = fisher_extractor(run)
    with threadpool_limits(1, "blas"):
        export_features(run, "idt", videos, lambda v: extract(stored[v.id]), rank=rank, threads=rank.cores)


def _threads(device: torch.device, rank: Rank) -> int:
    """On a CPU, torch already has every core."""
    return 1 if device.type == "cpu" else min(LOADING_THREADS, rank.cores)
