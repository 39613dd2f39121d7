"""The whole job. Every step leaves a file and is skipped if that exists, so the same command resumes a killed run."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning import Callback

from actionfuse.configs import Config, InputError, to_config
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.module import VideoDataModule
from actionfuse.datamodules.recording import Recording
from actionfuse.extractors.network import clip_format
from actionfuse.extractors.streams import StreamExtractor
from actionfuse.fusion.fuse import fuse
from actionfuse.lightning_module.callbacks import FeatureExport, MKLFusion
from actionfuse.lightning_module.console import set_up_console
from actionfuse.lightning_module.loggers import log_results
from actionfuse.lightning_module.stages import fit_stage
from actionfuse.lightning_module.trainer import build_trainer
from actionfuse.pipeline.frozen import export_frozen_blocks
from actionfuse.pipeline.hardware import launch, local_devices
from actionfuse.pipeline.long_recordings import prepare_timeline, with_task
from actionfuse.pipeline.preparation import Job, find_job, prepare
from actionfuse.pipeline.schedule import plan_stages, read_stage, starting_network
from actionfuse.plumbing.files import share_file, write_json
from actionfuse.plumbing.plugins import load_plugins
from actionfuse.plumbing.sharing import Rank, once
from actionfuse.results.report import write_report
from actionfuse.run_folder.features import export_features, features_file
from actionfuse.run_folder.run import Run
from actionfuse.timelines.report import write_timeline_report
from actionfuse.timelines.training import fit_and_score
from actionfuse.timelines.windows import BACKGROUND, labelled_windows

MAX_LOADER_WORKERS = 12

log = logging.getLogger(__name__)


def train(cfg: Config | Mapping[str, Any]) -> Run:
    """Cache, fine-tune, export and fuse, or as much of that as is left to do.

    Under torchrun or srun every rank calls this, and the run is finished when rank 0 returns.
    """
    config, rank = with_task(to_config(cfg)), Rank.from_environment()
    set_up_console(rank)
    devices = local_devices(config.trainer, rank)
    # Lightning checks its arguments; the checks of placement wait for the ranks.
    if config.schedule() or "logger" in config.trainer:
        build_trainer(config.trainer | {"devices": 1, "num_nodes": 1, "strategy": "auto"}, Rank())
    if config.trainer.get("sync_batchnorm") and devices[0].type == "cpu" and len(devices) * rank.count > 1:
        raise InputError("trainer.sync_batchnorm=true needs GPUs: PyTorch cannot share statistics between CPU ranks.")
    job = find_job(config, rank)
    if job.run.finished:
        log.info("The run in %s is finished", job.run.folder)
        return job.run
    place = f"{len(devices) * rank.count // rank.local_count} x {devices[0].type}"
    what = "A timeline" if config.task == "timeline" else config.backbone["name"]
    log.info("%s with recipe=%s on %s, into %s", what, config.recipe, place, job.run.folder)
    with job.run.claimed() if rank.index == 0 else nullcontext():
        if len(devices) > rank.local_count:
            if config.task != "timeline":
                prepare(job)
            launch(partial(_work_as_rank, job), len(devices))
        else:
            _work(job, rank)
    if rank.index == 0:
        log_results(config.trainer.get("logger"), job.run.folder, job.run.metrics)
    return job.run


def _work_as_rank(job: Job) -> None:
    rank = Rank.from_environment()
    set_up_console(rank)
    load_plugins(job.config.plugins)
    cache = Cache(job.config.data.cache, rank)
    cache.left_out = job.cache.left_out
    _work(replace(job, cache=cache), rank)


def _work(job: Job, rank: Rank) -> None:
    config, run = job.config, job.run
    device = local_devices(config.trainer, rank)[rank.local_index]
    if rank.local_count > 1:
        torch.set_num_threads(rank.cores)
    if config.task == "timeline":
        _work_on_timeline(job, device, rank)
        return
    videos, recordings = prepare(job)
    # The blocks that need no training come first, so that the fusion can follow the last epoch at once.
    export_frozen_blocks(job, videos, recordings, str(device), rank)
    for extractor in run.extractors():
        if isinstance(extractor, StreamExtractor):
            _train_and_export(job, extractor, videos, recordings, device, rank)
    if rank.index == 0:
        if not run.metrics_file.exists():
            fuse(run, config.mkl, blocks=run.record.blocks, notes=run.record.notes, seed=config.seed)
        write_report(run)


def _work_on_timeline(job: Job, device: torch.device, rank: Rank) -> None:
    run = job.run
    stretches, fitter = prepare_timeline(job, str(device))
    for extractor in fitter.extractors:
        if isinstance(extractor, StreamExtractor):
            readable = {window.id for window in fitter.features.readable_windows(extractor.parts)}
            windows = [w for w in labelled_windows(stretches, fitter.classes, job.config.data.gaps) if w.id in readable]
            recordings = {window.id: job.cache.stored(window, run.store_settings) for window in windows}
            _train(job, extractor, windows, recordings, [*fitter.classes, BACKGROUND], device, rank, last=[])
            fitter.features.add_windows(extractor)
            if rank.index == 0:
                extractor.save(run.network_file, job.cache.models)
    if rank.index == 0:
        if not run.metrics_file.exists():
            fit_and_score(run, fitter, stretches)
        write_timeline_report(run)


def _train_and_export(
    job: Job,
    extractor: StreamExtractor,
    videos: Sequence[Video],
    recordings: Mapping[str, Recording],
    device: torch.device,
    rank: Rank,
) -> None:
    config, run, record = job.config, job.run, job.run.record
    fusion = MKLFusion(run.folder, config.mkl, blocks=record.blocks, notes=record.notes, seed=config.seed)
    last = [FeatureExport(run.folder, extractor=extractor), fusion]
    _train(job, extractor, videos, recordings, record.classes, device, rank, last)
    # A frozen run, a resumed one and one whose streams train apart get here with the export still to do.
    if not features_file(run, extractor).exists():
        export_features(run, extractor, videos, recordings, rank)
    if rank.index == 0:
        extractor.save(run.network_file, job.cache.models)


def _train(
    job: Job,
    extractor: StreamExtractor,
    videos: Sequence[Video],
    recordings: Mapping[str, Recording],
    classes: Sequence[str],
    device: torch.device,
    rank: Rank,
    last: Sequence[Callback],
) -> None:
    """Fit the stages that are left, and give `extractor` the network. `last` follow a last stage that has all of it."""
    config, run, record = job.config, job.run, job.run.record
    stages, streams = plan_stages(config, run), extractor.network_streams
    checkpoints = [stage.checkpoint for stage in stages]
    workers = 0 if device.type == "cpu" else min(MAX_LOADER_WORKERS, rank.cores - 1)
    for index, stage in enumerate(stages):
        if config.reuse_stages and (twin := Run(config.reuse_stages).checkpoints / stage.checkpoint.name).exists():
            once(stage.checkpoint, partial(share_file, twin), run.locks)
        if stage.checkpoint.exists():
            continue
        dropout, after = stage.settings.dropout, checkpoints[:index]
        network = starting_network(config, stage.backbone, stage.streams, classes, dropout=dropout, after=after)
        data = VideoDataModule(
            videos,
            recordings,
            form=clip_format(network),
            stage=stage.settings,
            views=config.test,
            flip=record.flip,
            workers=workers if config.data.workers is None else config.data.workers,
            seed=config.seed,
        )
        is_whole = stage is stages[-1] and (stage.backbone, stage.streams) == (config.backbone, streams)
        fit_stage(stage, network, data, config, rank, last if is_whole else [])
    extractor.use(starting_network(config, config.backbone, streams, classes, after=checkpoints), device)
    if rank.index == 0:
        write_json(run.history_file, {stage.name: read_stage(stage.checkpoint)[1] for stage in stages})
