"""Scoring a timeline run on other annotated recordings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from actionfuse.configs import DataConfig, InputError
from actionfuse.datamodules.cache import Cache
from actionfuse.extractors.base import Extractor
from actionfuse.extractors.steps import StepExtractor
from actionfuse.results.text import describe_damage, describe_left_out
from actionfuse.run_folder.run import Run
from actionfuse.timelines.features import TimelineFeatures
from actionfuse.timelines.listing import list_recordings
from actionfuse.timelines.model import TimelineModel
from actionfuse.timelines.scores import as_metrics
from actionfuse.timelines.stretches import annotated


def evaluate_timelines(
    run: Run, model: TimelineModel, extractors: Sequence[Extractor], data: DataConfig
) -> dict[str, Any]:
    """Of the splits that `data` gives, test is scored, or else val."""
    cache, classes = Cache(data.cache), run.record.classes
    listing = list_recordings(replace(data, fps=data.fps or run.store_settings.fps), cache)  # as `predict` has it
    videos = listing.recordings
    videos = [v for v in videos if v.split == "test"] or [v for v in videos if v.split == "val"] or videos
    marked = {str(segment.label) for each in annotated(replace(listing, recordings=videos)) for segment in each.truth}
    if strange := sorted(marked - set(classes)):
        raise InputError(f"The run does not know {', '.join(strange)}. Its classes are {', '.join(classes)}.")
    features = TimelineFeatures(extractors, cache, run.store_settings)
    if not (videos := features.fill(videos)):
        raise InputError(describe_left_out(cache.left_out))
    for extractor in extractors:
        if not isinstance(extractor, StepExtractor):
            features.add_windows(extractor)
    scored = [
        s.against(model.label(features.chunks(s), 0.0, s.end)) for s in annotated(replace(listing, recordings=videos))
    ]

    learnt, damage = run.learnt_from(), {video.id: features.steps.damage(video) for video in videos}
    files = {video["file"] for video in run.record.videos.values() if video["content"] in learnt}
    notes = [*listing.notes, *([describe_left_out(cache.left_out)] if cache.left_out else [])]
    notes += [describe_damage(damage)] if any(damage.values()) else []
    if seen := sum(video.content in learnt or video.digest in files for video in videos):
        notes.append(f"{seen} of these recordings were used to train the run, so the score flatters it.")
    return as_metrics(scored, classes, data.gaps) | {"n_left_out": len(cache.left_out), "notes": notes}
