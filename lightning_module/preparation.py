"""All that comes before the first epoch: checks, the run's folder, the cache and the split."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from textwrap import shorten

from actionfuse.backbones import backbone_class, load_plugins
from actionfuse.configs import Config, InputError
from actionfuse.configs.schema import STREAMS
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.frame_rate import common_rate
from actionfuse.datamodules.listing import list_videos
from actionfuse.datamodules.splits import assign_splits, check_classes, split_notes
from actionfuse.datamodules.store import StoredVideo, StoreSettings, parts_for
from actionfuse.lightning_module.checks import check_models, check_outside_data, check_own_features, input_digests
from actionfuse.lightning_module.stages import stages_that_apply
from actionfuse.plumbing.errors import as_input_error
from actionfuse.plumbing.files import value_digest
from actionfuse.plumbing.sharing import Rank, once
from actionfuse.recognizer.fusion import check_fusion
from actionfuse.recognizer.identity import check_same, essentials, storable
from actionfuse.recognizer.networks import build_image_model, save_weights
from actionfuse.recognizer.results import describe_left_out
from actionfuse.recognizer.run import Record, Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A command, matched to its videos and its run folder."""

    config: Config
    run: Run
    cache: Cache
    listed: list[Video]
    expected: int | None
    inputs: dict[str, str]
    contents: dict[str, str]


def find_job(config: Config, rank: Rank) -> Job:
    """Check what can be checked in seconds, and write nothing to the run folder."""
    check_fusion(config.mkl, config.all_blocks())
    with as_input_error():
        load_plugins(config.plugins)
        backbone_class(config.backbone["name"])
    inputs = input_digests(config)
    if config.reuse_stages and not Run(config.reuse_stages).record_file.exists():
        raise InputError(f"reuse_stages: {config.reuse_stages} is not a run folder.")
    cache = Cache(config.data.cache, rank)
    check_outside_data(config, {"data.cache": cache.folder, "output_dir": Path(config.output_dir or "runs")})
    listed, expected = list_videos(config.data, cache)
    check_classes(listed)
    readable = cache.inspect(listed)
    contents = {video.id: value_digest([video.content, video.label, video.split, video.group]) for video in readable}
    name = value_digest([essentials(config, inputs), contents])[:8]
    data_name = (
        Path(config.data.root).resolve().stem
        if config.data.name in ("folder", "csv") and config.data.root
        else config.data.name
    )
    run = Run(config.output_dir or Path("runs", f"{data_name}-{config.backbone['name']}-{name}"))
    run.check_vacant()
    if run.record_file.exists():
        check_same(run, config, inputs, contents)
    return Job(config, run, cache, readable, expected, inputs, contents)


def prepare(job: Job) -> tuple[list[Video], dict[str, StoredVideo]]:
    """Fill the cache and settle the run's record. Returns the videos in use with their splits, and what is stored."""
    run, cache = job.run, job.cache
    if not run.record_file.exists():
        record = _new_record(job)
        once(run.record_file, lambda _: run.start(record), run.locks)
        check_same(run, job.config, job.inputs, job.contents)
    # The record has the last word, so that every rank and every attempt works on the same videos.
    used = run.record.videos
    videos = [replace(v, split=used[v.id]["split"], group=used[v.id]["group"]) for v in job.listed if v.id in used]
    if len(cache.fill(videos, run.store_settings, run.record.parts)) < len(videos):
        lost = {name: reason for name, reason in cache.left_out.items() if name in used}
        raise InputError("Videos that this run uses can no longer be read: " + "; ".join(map(": ".join, lost.items())))
    for block in run.image_models:
        once(run.image_model_file(block), partial(_store_image_model, block), run.locks)
    return videos, {video.id: cache.stored(video, run.store_settings, run.record.parts) for video in videos}


def _store_image_model(block: str, file: Path) -> None:
    """The run keeps its own copy, so that it predicts offline."""
    save_weights(build_image_model(block), file)


def _new_record(job: Job) -> Record:
    config, cache, data = job.config, job.cache, job.config.data
    _split(job, job.listed)  # a split that cannot be made should not wait for the cache
    streams = check_models(config)
    fine_tuned = {stream for *_, trained in stages_that_apply(config, streams) for stream in trained}
    blocks = [block for block in config.all_blocks() if block in streams or block not in STREAMS]
    parts = parts_for([*blocks, *streams])
    fps = data.fps or common_rate(video.header.fps for video in job.listed if video.split != "test")
    columns = check_own_features(config, job.listed)
    videos = _split(job, cache.fill(job.listed, StoreSettings.of(data, fps), parts))

    notes = split_notes(videos)
    if cache.left_out:
        notes.append(describe_left_out(cache.left_out))
    if job.expected and len(videos) < job.expected:
        notes.append(
            f"A partial copy, {len(videos)} of {job.expected} clips: these are not {data.name} benchmark scores."
        )
    source = Run.open(config.init_from) if config.init_from else None
    inherited = source.learnt_from() if source else set()
    if seen := sum(video.content in inherited for video in videos if video.split == "test"):
        notes.append(f"{seen} test videos were used to train the run of init_from, so the scores flatter this one.")
    counts, classes = Counter(video.split for video in videos), sorted({video.label for video in videos})
    sizes = f"{counts['train']} training, {counts['val']} validation and {counts['test']} test videos"
    log.info("\n".join([f"{len(classes)} classes ({shorten(', '.join(classes), 200)}); {sizes}", *notes]))
    if source and source.record.classes == classes:
        fine_tuned.update(source.record.fine_tuned)
    return Record(
        config=storable(config),
        inputs=job.inputs,
        contents=job.contents,
        videos={v.id: {"content": v.content, "split": str(v.split), "group": v.group} for v in videos},
        left_out=cache.left_out,
        classes=classes,
        blocks=blocks,
        fps=fps,
        notes=notes,
        parts=parts,
        streams=streams,
        fine_tuned=[stream for stream in streams if stream in fine_tuned],
        columns=columns,
        inherited=sorted(inherited),
    )


def _split(job: Job, videos: list[Video]) -> list[Video]:
    data = job.config.data
    try:
        return assign_splits(
            videos, test_fraction=data.test_fraction, val_fraction=data.val_fraction, seed=job.config.seed
        )
    except InputError as error:
        if job.cache.left_out:
            raise InputError(f"{error}\n{describe_left_out(job.cache.left_out)}") from error
        raise
