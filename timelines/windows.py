"""Windows of annotated recordings as labelled clips, on which a backbone is fine-tuned."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.steps import RATE
from actionfuse.timelines.features import windows_in
from actionfuse.timelines.fitting import sample_steps
from actionfuse.timelines.sequences import UNKNOWN
from actionfuse.timelines.stretches import Stretch

MOST_WINDOWS = {"train": 4000, "val": 500}
BACKGROUND = "null"


def labelled_windows(stretches: Sequence[Stretch], classes: Sequence[str], gaps: str) -> list[Video]:
    """A sample of those of training and validation. Each has the rarest class that is going on in its middle."""
    names, clips = [*classes, BACKGROUND], []
    steps = sum(each.presence(classes).sum(1) for each in stretches if each.video.split == "train")
    for split, most in MOST_WINDOWS.items():
        windows: list[Video] = []
        sequences = []
        for each in (each for each in stretches if each.video.split == split):
            own = [w for w in windows_in(each.video) if each.video.start <= w.start and (w.end or 0) <= each.end]
            middles = np.array([int(RATE * (w.start + w.seconds / 2)) - each.steps.start for w in own], int)
            present = each.presence(classes)[:, middles]
            rarest = np.where(present.T, steps, np.inf).argmin(1)
            sequences.append(np.where(present.any(0), rarest, UNKNOWN if gaps == "ignore" else len(classes)))
            windows += own
        if any((sequence != UNKNOWN).any() for sequence in sequences):
            chosen, labels = np.concatenate(sample_steps(sequences, most)), np.concatenate(sequences)
            clips += [replace(windows[at], label=names[labels[at]]) for at in np.flatnonzero(chosen)]
    return clips
