"""Scoring a finished run on other labelled videos."""

from pathlib import Path
from typing import Any

import numpy as np

from actionfuse.configs import DataConfig, InputError
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.listing import list_videos
from actionfuse.plumbing.progress import progress_bar
from actionfuse.recognizer.prediction import Recognizer
from actionfuse.recognizer.results import describe_left_out
from actionfuse.recognizer.scoring import score


def evaluate(recognizer: Recognizer, labelled: str | Path, *, cache: str | Path | None = None) -> dict[str, Any]:
    """`labelled` is a folder or a CSV file as training takes them. Of its splits, test is scored, or else val."""
    run, store = recognizer.run, Cache(cache)
    if not Path(labelled).expanduser().exists():
        raise InputError(f"There is no file or folder {labelled}")
    kind = "csv" if Path(labelled).expanduser().is_file() else "folder"
    videos, _ = list_videos(DataConfig(name=kind, root=str(labelled)), store)
    videos = [v for v in videos if v.split == "test"] or [v for v in videos if v.split == "val"] or videos
    recognizer.check_features(videos)
    if strange := sorted({video.label for video in videos} - set(recognizer.classes)):
        raise InputError(
            f"The run does not know {', '.join(strange)}. Its classes are {', '.join(recognizer.classes)}."
        )
    videos = store.fill(store.inspect(videos), run.store_settings, run.record.parts)
    if not videos:
        raise InputError(describe_left_out(store.left_out))
    rows = []
    with progress_bar("Labelling", len(videos)) as bar:
        for video in videos:
            prediction = recognizer.classify(video, store.stored(video, run.store_settings, run.record.parts))
            rows.append(list(prediction.probabilities.values()))
            bar.update()
    notes = [describe_left_out(store.left_out)] if store.left_out else []
    learnt = run.learnt_from()
    if seen := sum(video.content in learnt for video in videos):
        notes.append(f"{seen} of these videos were used to train the run, so the score flatters it.")
    labels = np.array([video.label for video in videos])
    return score(np.array(rows), labels, recognizer.classes) | {"n_left_out": len(store.left_out), "notes": notes}
