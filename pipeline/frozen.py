"""The blocks that need no fine-tuning, from recordings to the run's features."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from actionfuse.configs import InputError
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.recording import Recording
from actionfuse.extractors.base import Extractor
from actionfuse.extractors.choice import choose_extractors
from actionfuse.extractors.streams import StreamExtractor
from actionfuse.extractors.table import TableExtractor
from actionfuse.pipeline.preparation import Job
from actionfuse.plumbing.sharing import Rank, once
from actionfuse.results.pictures import write_pictures
from actionfuse.run_folder.features import export_features, features_file
from actionfuse.run_folder.sketches import write_sketches


def export_frozen_blocks(
    job: Job, videos: Sequence[Video], recordings: Mapping[str, Recording], device: str, rank: Rank
) -> None:
    """Each extractor is read back from the run, as prediction will read it. Every rank calls this."""
    run = job.run
    once(run.sketches_file, lambda _: write_sketches(run, {v.id: recordings[v.id].sketch() for v in videos}), run.locks)
    once(run.pictures_file, lambda _: write_pictures(run, videos, recordings), run.locks)
    training = [video for video in videos if video.split == "train"]
    for extractor in run.extractors():
        if isinstance(extractor, StreamExtractor) or features_file(run, extractor).exists():
            continue
        if isinstance(extractor, TableExtractor):
            extractor.read(job.config.features[extractor.block])
        if file := extractor.file(run.models):
            once(file, partial(_make_model, job, extractor, training, recordings), run.locks)
            extractor.load(file, device)
        export_features(run, extractor, videos, recordings, rank)


def _make_model(
    job: Job, extractor: Extractor, training: Sequence[Video], recordings: Mapping[str, Recording], file: Path
) -> None:
    if extractor.needs_fit:
        extractor.arrays = {}
        extractor.fit([recordings[video.id] for video in training], [video.label for video in training])
        extractor.save(file, job.cache.models)
        return
    # Only a run that was killed while it stored its pretrained weights comes here.
    (again,) = choose_extractors(job.config, job.listing.videos, extractor.blocks)
    again.allow_mirror(job.run.record.flip)
    if again.settings() != extractor.settings():
        raise InputError(f"The model of {extractor.title} has changed since this run began. Choose another output_dir.")
    again.save(file, job.cache.models)
