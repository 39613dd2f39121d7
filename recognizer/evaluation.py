"""Scoring a finished run on other labelled videos."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from actionfuse.configs import DataConfig, InputError
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.copies import find_copies
from actionfuse.datamodules.groups import infer_groups, some
from actionfuse.datamodules.listing import list_videos
from actionfuse.datamodules.sketch import Sketches
from actionfuse.extractors.base import FEATURES
from actionfuse.extractors.feature_cache import rows_of
from actionfuse.recognizer.prediction import Recognizer
from actionfuse.results.scoring import score
from actionfuse.results.text import describe_damage, describe_left_out
from actionfuse.run_folder.features import named
from actionfuse.run_folder.run import Run
from actionfuse.run_folder.sketches import read_sketches


def evaluate(recognizer: Recognizer, data: DataConfig) -> dict[str, Any]:
    """`data` names a folder or a list as training takes them. Of its splits, test is scored, or else val."""
    data = replace(data, fps=data.fps or recognizer.run.config.data.fps)  # the rate of folders of frames
    run, cache, listing = recognizer.run, Cache(data.cache), list_videos(data)
    videos = listing.videos
    videos = [v for v in videos if v.split == "test"] or [v for v in videos if v.split == "val"] or videos
    recognizer.check_features(videos)
    if strange := sorted({video.label for video in videos} - set(recognizer.classes)):
        raise InputError(
            f"The run does not know {', '.join(strange)}. Its classes are {', '.join(recognizer.classes)}."
        )
    parts = {"sketch", *recognizer.parts}
    videos = cache.fill(cache.inspect(videos, data.fps), run.store_settings, parts)
    if not videos:
        raise InputError(describe_left_out(cache.left_out))
    recordings = {video.id: cache.stored(video, run.store_settings) for video in videos}
    outputs = {k: v for each in recognizer.extractors for k, v in rows_of(each, recordings, cache.rank)[0].items()}
    predictions = recognizer.classify(named(outputs, FEATURES), list(recordings.values()))

    sketches = {name: recording.sketch() for name, recording in recordings.items()}
    damage = {name: recording.damage(parts) for name, recording in recordings.items()}
    notes = [*listing.notes, *([describe_left_out(cache.left_out)] if cache.left_out else [])]
    notes += ([describe_damage(damage)] if any(damage.values()) else []) + _seen_in_training(run, videos, sketches)
    probabilities = np.array([list(prediction.probabilities.values()) for prediction in predictions])
    labels, groups = [video.label for video in videos], [video.group for video in infer_groups(videos, sketches)[0]]
    counts = {"n_left_out": len(cache.left_out), "n_unsure": sum(prediction.unsure for prediction in predictions)}
    return score(probabilities, np.array(labels), np.array(groups), recognizer.classes) | counts | {"notes": notes}


def _seen_in_training(run: Run, videos: Sequence[Video], sketches: Sketches) -> list[str]:
    learnt, notes = run.learnt_from(), []
    if same := sum(video.content in learnt for video in videos):
        notes.append(f"{same} of these videos were used to train the run, so the score flatters it.")
    trained = {name: video for name, video in run.record.videos.items() if video["content"] in learnt}
    others = [video for video in videos if video.content not in learnt]
    known = {name: sketch for name, sketch in read_sketches(run).items() if name in trained}
    copies = find_copies({video.id: sketches[video.id] for video in others}, known) if others and known else {}
    # Format 1 names no files, but the content of a whole file follows from its digest.
    files = {video.get("file") or video["content"]: name for name, video in trained.items()}
    for video in others:
        if source := files.get(video.digest) or files.get(Video("", "", "", "", digest=video.digest).content):
            copies[video.id] = source
    if copies:
        pairs = some([f"{name} of {source}" for name, source in sorted(copies.items())])
        notes.append(
            f"{len(copies)} of these videos are copies or parts of videos that were used to train the run, "
            f"so the score flatters it: {pairs}"
        )
    return notes
