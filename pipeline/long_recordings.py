"""All that comes before the first epoch of a timeline run: its task, its record and its frozen blocks."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from textwrap import shorten

from actionfuse.configs import Config, InputError, compose
from actionfuse.datamodules.annotations import is_timeline
from actionfuse.datamodules.frame_rate import common_rate
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.base import Extractor
from actionfuse.extractors.network import NetworkExtractor
from actionfuse.extractors.step_choice import STEP_BLOCKS, choose_for_timeline
from actionfuse.extractors.steps import StepExtractor
from actionfuse.extractors.streams import StreamExtractor
from actionfuse.pipeline.preparation import Job, new_record
from actionfuse.pipeline.schedule import choose_streams
from actionfuse.plumbing.sharing import once
from actionfuse.plumbing.streams import STREAMS
from actionfuse.results.text import counted, describe_damage, describe_left_out
from actionfuse.run_folder.formats import Record
from actionfuse.run_folder.identity import check_same
from actionfuse.timelines.features import TimelineFeatures
from actionfuse.timelines.fitting import Fitter
from actionfuse.timelines.listing import stretches_of, trainable_classes
from actionfuse.timelines.stretches import Stretch, assign_splits
from actionfuse.timelines.text import clock
from actionfuse.timelines.windows import BACKGROUND

log = logging.getLogger(__name__)


def with_task(config: Config) -> Config:
    """With the task that the data imply. A recipe's blocks are for clips, so a timeline takes its own for them."""
    if not is_timeline(config.task, config.data):
        return config
    if "chi2" in config.mkl.kernels.values():
        raise InputError("The chi2 kernel is for histograms, and what a timeline compares has negative values.")
    is_usual = config.blocks == compose([f"recipe={config.recipe}", "data=folder"]).blocks
    blocks = [*(block for block in config.blocks if block in STREAMS), *STEP_BLOCKS] if is_usual else config.blocks
    return replace(config, task="timeline", blocks=blocks)


def prepare_timeline(job: Job, device: str) -> tuple[list[Stretch], Fitter]:
    """Settle the record and cache every block but the streams. Every rank calls this."""
    run = job.run
    chosen: list[Extractor] = []
    if not run.record_file.exists():
        record, chosen = _new_record(job, device)
        once(run.record_file, lambda _: run.start(record), run.locks)
        check_same(run, job.config, job.inputs, job.contents)
    extractors = run.extractors()
    frozen = [each for each in extractors if not isinstance(each, StreamExtractor)]
    for number, extractor in enumerate(frozen):  # read back from the run, as prediction will read them
        if file := extractor.file(run.models):
            if not file.exists():
                chosen = chosen or choose_for_timeline(job.config)
                once(file, partial(chosen[number].save, shared=job.cache.models), run.locks)
            extractor.load(file, device)
    used = run.record.videos
    stretches = [s.moved(used[s.video.id]["split"]) for s in stretches_of(job.listing) if s.video.id in used]
    recordings = [video for video in job.listing.recordings if video.id not in run.record.left_out]
    features = TimelineFeatures(frozen, job.cache, run.store_settings)
    if len(features.fill(recordings)) < len(recordings):
        raise InputError(f"This run cannot go on. {describe_left_out(job.cache.left_out)}")
    for extractor in frozen:
        if not isinstance(extractor, StepExtractor):
            features.add_windows(extractor)
    return stretches, Fitter(features, extractors, run.record.classes, job.config)


def _new_record(job: Job, device: str) -> tuple[Record, list[Extractor]]:
    config, data, recordings = job.config, job.config.data, job.listing.recordings
    stretches = stretches_of(job.listing)
    classes = trainable_classes(stretches, data.gaps)
    streams, frozen = choose_streams(config, [*classes, BACKGROUND]), choose_for_timeline(config)
    extractors = [*frozen, *([streams] if streams else [])]
    is_tuned = bool(streams and streams.fine_tuned)
    for extractor in extractors:
        extractor.allow_mirror(bool(data.flip))  # before a fixed camera, left and right are seldom alike
        if isinstance(extractor, NetworkExtractor) and extractor is not streams:
            extractor.use(extractor.network, device)
    fps = data.fps or common_rate(video.header.fps for video in recordings if video.split != "test")
    settings = StoreSettings.of(data, fps, max(each.still_size for each in extractors))

    length, names = clock(sum(video.seconds for video in recordings)), shorten(", ".join(classes), 200)
    log.info("A timeline of %s from %s, %s in all", names, counted(len(recordings), "recording"), length)
    if is_tuned:
        log.info("This recipe fine-tunes the backbone. recipe=frozen does not, and is many times faster.")
    features = TimelineFeatures(frozen, job.cache, settings)
    readable = {video.digest for video in features.fill(recordings)}
    if not (stretches := [each for each in stretches if each.video.digest in readable]):
        raise InputError(describe_left_out(job.cache.left_out))
    classes, own_split = trainable_classes(stretches, data.gaps), all(video.split is None for video in recordings)
    stretches = assign_splits(stretches, data.test_fraction, data.val_fraction * is_tuned, config.seed)
    if streams:
        streams.classes = len(classes) + 1

    damage = {video.id: features.steps.damage(video) for video in recordings if video.digest in readable}
    notes = [*job.listing.notes, *(note for each in extractors for note in each.notes({})), *_split_notes(stretches)]
    notes += [describe_left_out(job.cache.left_out)] if job.cache.left_out else []
    notes += [describe_damage(damage)] if any(damage.values()) else []
    videos, flip = [each.video for each in stretches], bool(data.flip)
    return new_record(job, videos, extractors, classes, notes, settings, flip=flip, own_split=own_split), frozen


def _split_notes(stretches: Sequence[Stretch]) -> list[str]:
    notes = []
    if any(each.video.span for each in stretches):
        notes.append(
            "There is one training recording, so it was split into stretches of time with a gap between them. "
            "Expect less on another day, subject or camera."
        )
    sides = [[each.video for each in stretches if (each.video.split == "test") == side] for side in (True, False)]
    if torn := sorted({video.group for video in sides[0]} & {video.group for video in sides[1]}):
        notes.append(f"{len(torn)} groups lie on both sides of the given split, such as {torn[0]}")
    if copies := [video.id for video in sides[0] if not video.span and video.digest in {v.digest for v in sides[1]}]:
        notes.append(f"{len(copies)} test recordings are also trained on, which flatters the score: {copies[0]}")
    return notes
