"""The whole job. Every step leaves a file and is skipped if that exists, so the same command resumes a killed run."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback

from actionfuse.backbones import load_plugins
from actionfuse.configs import Config, to_config
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.module import VideoDataModule
from actionfuse.datamodules.store import StoredVideo
from actionfuse.lightning_module.callbacks import FeatureExport, MKLFusion
from actionfuse.lightning_module.checkpoints import read_stage
from actionfuse.lightning_module.console import set_up_console
from actionfuse.lightning_module.export import export_image_model, export_network, export_trajectories
from actionfuse.lightning_module.hardware import launch, local_devices
from actionfuse.lightning_module.preparation import Job, find_job, prepare
from actionfuse.lightning_module.stages import fit_stage, plan_stages, starting_network
from actionfuse.lightning_module.trainer import build_trainer
from actionfuse.plumbing.files import write_json
from actionfuse.plumbing.sharing import Rank, once
from actionfuse.recognizer.features import FEATURES, features_file, write_features
from actionfuse.recognizer.fusion import fuse
from actionfuse.recognizer.networks import clip_format, inference_dtype, save_weights
from actionfuse.recognizer.own_features import OwnFeatures
from actionfuse.recognizer.pictures import write_pictures
from actionfuse.recognizer.report import write_report
from actionfuse.recognizer.run import Run, share_file

MAX_LOADER_WORKERS = 12

log = logging.getLogger(__name__)


def train(cfg: Config | Mapping[str, Any]) -> Run:
    """Cache, fine-tune, export and fuse, or as much of that as is left to do.

    Under torchrun or srun every rank calls this, and the run is finished when rank 0 returns.
    """
    config, rank = to_config(cfg), Rank.from_environment()
    if not config.data.flip:
        config = replace(config, test=replace(config.test, flip=False), frozen=replace(config.frozen, flip=False))
    set_up_console(rank)
    devices = local_devices(config.trainer, rank)
    if config.schedule():  # Lightning checks its arguments; the checks of placement wait for the ranks
        build_trainer(config.trainer | {"devices": 1, "num_nodes": 1, "strategy": "auto"}, Rank())
    job = find_job(config, rank)
    if job.run.finished:
        log.info("The run in %s is finished", job.run.folder)
        return job.run
    place = f"{len(devices) * rank.count // rank.local_count} x {devices[0].type}"
    log.info("%s with recipe=%s on %s, into %s", config.backbone["name"], config.recipe, place, job.run.folder)
    with job.run.claimed() if rank.index == 0 else nullcontext():
        if len(devices) > rank.local_count:
            prepare(job)
            launch(partial(_work_as_rank, job), len(devices))
        else:
            _work(job, rank)
    return job.run


def _work_as_rank(job: Job) -> None:
    rank = Rank.from_environment()
    set_up_console(rank)
    load_plugins(job.config.plugins)
    _work(replace(job, cache=Cache(job.config.data.cache, rank)), rank)


def _work(job: Job, rank: Rank) -> None:
    config, run = job.config, job.run
    device = local_devices(config.trainer, rank)[rank.local_index]
    if rank.local_count > 1:
        torch.set_num_threads(rank.cores)
    videos, stored = prepare(job)

    # The blocks that need no training come first, so that the fusion can follow the last epoch at once.
    once(run.pictures_file, lambda _: write_pictures(run, videos, stored), run.locks)
    for block, file in config.features.items():
        once(features_file(run, block), partial(_copy_features, block, file, videos), run.locks)
    if "idt" in run.record.blocks:
        export_trajectories(run, videos, stored, rank)
    for block in run.image_models:
        export_image_model(run, block, videos, stored, device, rank)
    if run.record.streams:
        _train_and_export(job, videos, stored, device, rank)
    if rank.index == 0:
        if not run.metrics_file.exists():
            fuse(run, config.mkl, blocks=run.record.blocks, notes=run.record.notes, seed=config.seed)
        write_report(run)


def _copy_features(block: str, source: str, videos: Sequence[Video], target: Path) -> None:
    write_features(target, videos, {FEATURES + block: OwnFeatures(source).of(videos)})


def _train_and_export(
    job: Job, videos: Sequence[Video], stored: Mapping[str, StoredVideo], device: torch.device, rank: Rank
) -> None:
    config, run, record = job.config, job.run, job.run.record
    stages, dtype = plan_stages(config, run), inference_dtype(config, device)
    workers = 0 if device.type == "cpu" else min(MAX_LOADER_WORKERS, rank.cores - 1)
    for index, stage in enumerate(stages):
        if config.reuse_stages and (twin := Run(config.reuse_stages).checkpoints / stage.checkpoint.name).exists():
            once(stage.checkpoint, partial(share_file, twin), run.locks)
        if stage.checkpoint.exists():
            continue
        network = starting_network(
            config, stage.backbone, stage.streams, record.classes, dropout=stage.settings.dropout, after=stages[:index]
        )
        data = VideoDataModule(
            videos,
            stored,
            form=clip_format(network),
            stage=stage.settings,
            views=config.test,
            flip=config.data.flip,
            workers=workers if config.data.workers is None else config.data.workers,
            seed=config.seed,
        )
        last: list[Callback] = []
        if stage is stages[-1] and (stage.backbone, stage.streams) == (config.backbone, record.streams):
            fusion = MKLFusion(run.folder, config.mkl, blocks=record.blocks, notes=record.notes, seed=config.seed)
            last = [FeatureExport(run.folder, dtype=dtype), fusion]
        fit_stage(stage, network, data, config, rank, last)

    # A frozen run, a resumed one and one whose streams train apart get here with the export still to do.
    network = starting_network(config, config.backbone, record.streams, record.classes, after=stages)
    if rank.index == 0:
        write_json(run.history_file, {stage.name: read_stage(stage.checkpoint)[1] for stage in stages})
        save_weights(network, run.network_file)
    if not run.metrics_file.exists() and (rank.index == 0 or not features_file(run, "network").exists()):
        export_network(
            run,
            network,
            videos,
            stored,
            views=config.test,
            device=device,
            dtype=dtype,
            rank=rank,
            fine_tuned=record.fine_tuned,
        )
