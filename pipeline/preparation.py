"""All that comes before the first epoch: checks, the run's folder, the cache, the split and the frozen blocks."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from textwrap import shorten

from actionfuse.backbones import backbone_class
from actionfuse.configs import Config, InputError
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.listing import Listing, list_videos
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.splits import check_classes
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.base import Extractor
from actionfuse.extractors.choice import choose_extractors
from actionfuse.fusion.fuse import check_fusion
from actionfuse.pipeline.checks import check_kernels, check_outside_data, input_digests
from actionfuse.pipeline.schedule import choose_streams
from actionfuse.pipeline.videos import settle_videos, split_videos, with_demo
from actionfuse.plumbing.errors import as_input_error
from actionfuse.plumbing.files import value_digest
from actionfuse.plumbing.plugins import load_plugins
from actionfuse.plumbing.sharing import Rank, once
from actionfuse.results.text import describe_damage, describe_left_out
from actionfuse.run_folder.formats import Record
from actionfuse.run_folder.identity import check_same, essentials, storable
from actionfuse.run_folder.run import Run
from actionfuse.timelines.listing import contents_of, list_recordings, timeline_hint

UNJUDGED = (
    "No validation videos can show that fine-tuning helps, so the final model will do without it. "
    "Raise data.val_fraction, or keep every block with mkl.prune=false."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A command, matched to its videos and its run folder."""

    config: Config
    run: Run
    cache: Cache
    listing: Listing  # of the videos that open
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
    cache, data = Cache(config.data.cache, rank), config.data
    check_outside_data(config, {"data.cache": cache.folder, "output_dir": Path(config.output_dir or "runs")})
    data_name = Path(data.root).resolve().stem if data.name in ("folder", "csv") and data.root else data.name
    data = with_demo(data, cache)
    if config.task == "timeline":
        listing = list_recordings(data, cache)
        contents = contents_of(listing)
    else:
        listing = list_videos(data)
        hint = timeline_hint(listing.videos) if config.task is None else []
        for line in hint:  # now, since the other notes wait for the cache
            log.info(line)
        check_classes(listing.videos)
        listing = replace(listing, videos=cache.inspect(listing.videos, data.fps), notes=[*listing.notes, *hint])
        contents = {v.id: value_digest([v.content, v.label, v.split, v.group]) for v in listing.videos}
    name = value_digest([essentials(config, inputs), contents])[:8]
    kind = "timeline" if config.task == "timeline" else config.backbone["name"]
    run = Run(config.output_dir or Path("runs", f"{data_name}-{kind}-{name}"))
    run.check_vacant()
    if run.record_file.exists():
        check_same(run, config, inputs, contents)
    return Job(config, run, cache, listing, inputs, contents)


def prepare(job: Job) -> tuple[list[Video], dict[str, Recording]]:
    """Fill the cache and settle the run's record. Returns the videos in use with their splits, and their recordings."""
    run, cache = job.run, job.cache
    if not run.record_file.exists():
        record, extractors = _new_record(job)
        once(run.record_file, lambda _: run.start(record), run.locks)
        check_same(run, job.config, job.inputs, job.contents)
        for extractor in extractors:  # the run has its own files, so that it predicts offline
            if (file := extractor.file(run.models)) and not extractor.needs_fit:
                once(file, partial(extractor.save, shared=cache.models), run.locks)
    # The record has the last word, so that every rank and every attempt works on the same videos.
    used = run.record.videos
    videos = [
        replace(v, split=used[v.id]["split"], group=used[v.id]["group"]) for v in job.listing.videos if v.id in used
    ]
    if len(cache.fill(videos, run.store_settings, _parts(run.extractors()))) < len(videos):
        lost = {name: reason for name, reason in cache.left_out.items() if name in used}
        raise InputError("Videos that this run uses can no longer be read: " + "; ".join(map(": ".join, lost.items())))
    return videos, {video.id: cache.stored(video, run.store_settings) for video in videos}


def _parts(extractors: Sequence[Extractor]) -> list[str]:
    for extractor in extractors:
        for part in extractor.parts:
            if not re.fullmatch(r"rgb|flow|tracks|speeds|sketch|stills-[1-9]\d*", part):
                raise InputError(
                    f"{type(extractor).__name__}.parts is {extractor.parts!r}. It must be a tuple of "
                    '"stills-N", "rgb", "flow" or "tracks", such as ("stills-8",).'
                )
    return sorted({"sketch", *(part for extractor in extractors for part in extractor.parts)})


def _new_record(job: Job) -> tuple[Record, list[Extractor]]:
    config, cache, listed = job.config, job.cache, job.listing.videos
    split_videos(config, cache, listed)  # a split that cannot be made should not wait for the cache
    streams = choose_streams(config, sorted({video.label for video in listed}))
    frozen = choose_extractors(config, listed)
    extractors: list[Extractor] = [*frozen, *([streams] if streams else [])]
    check_kernels(config, extractors, listed)
    parts, still_size = _parts(extractors), max(each.still_size for each in extractors)
    videos, recordings, settings, flip, notes = settle_videos(config, cache, listed, parts, still_size)
    for extractor in extractors:
        extractor.allow_mirror(flip)
    classes = sorted({video.label for video in videos})
    inherited = _inherited(config)
    if streams:
        streams.classes, streams.inherited = len(classes), any(video.content in inherited for video in videos)

    notes = [*job.listing.notes, *notes]
    notes += [note for extractor in extractors for note in extractor.notes({v.id: recordings[v.id] for v in videos})]
    notes += _data_notes(job, videos, {video.id: recordings[video.id].damage(parts) for video in videos}, inherited)
    counts = Counter(video.split for video in videos)
    if streams and streams.fine_tuned and frozen and not counts["val"] and config.mkl.keeps_only_what_helps:
        notes.append(UNJUDGED)
    sizes = f"{counts['train']} training, {counts['val']} validation and {counts['test']} test videos"
    log.info("\n".join([f"{len(classes)} classes ({shorten(', '.join(classes), 200)}); {sizes}", *notes]))
    own_split = all(video.split is None for video in listed)
    return new_record(job, videos, extractors, classes, notes, settings, flip=flip, own_split=own_split), frozen


def new_record(
    job: Job,
    videos: Sequence[Video],
    extractors: Sequence[Extractor],
    classes: list[str],
    notes: list[str],
    settings: StoreSettings,
    *,
    flip: bool,
    own_split: bool,
) -> Record:
    offered = {block for extractor in extractors for block in extractor.blocks}
    return Record(
        config=storable(job.config),
        inputs=job.inputs,
        contents=job.contents,
        videos={
            v.id: {"content": v.content, "split": str(v.split), "group": v.group, "file": v.digest} for v in videos
        },
        left_out=job.cache.left_out,
        classes=classes,
        blocks=[block for block in job.config.all_blocks() if block in offered],
        notes=notes,
        store=asdict(settings),
        extractors=[{"kind": each.kind, "blocks": each.blocks, "settings": each.settings()} for each in extractors],
        flip=flip,
        own_split=own_split,
        inherited=sorted(_inherited(job.config)),
    )


def _inherited(config: Config) -> set[str]:
    return Run.open(config.init_from).learnt_from() if config.init_from else set()


def _data_notes(job: Job, videos: Sequence[Video], damage: Mapping[str, str], inherited: set[str]) -> list[str]:
    notes, expected = [], job.listing.expected
    if job.cache.left_out:
        notes.append(describe_left_out(job.cache.left_out))
    if any(damage.values()):
        notes.append(describe_damage(damage))
    if expected and len(videos) < expected:
        name = job.config.data.name
        notes.append(f"A partial copy, {len(videos)} of {expected} clips: these are not {name} benchmark scores.")
    if seen := sum(video.content in inherited for video in videos if video.split == "test"):
        notes.append(f"{seen} test videos were used to train the run of init_from, so the scores flatter this one.")
    return notes
