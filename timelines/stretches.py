"""Annotated recordings, and how they are split: by group, by recording, or a single one by stretches of time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.groups import gathered, merged
from actionfuse.datamodules.listing import Listing
from actionfuse.datamodules.steps import RATE, count_steps
from actionfuse.plumbing.files import value_digest
from actionfuse.timelines.scores import Comparison
from actionfuse.timelines.segments import Segment, presence

FOLDS = 5
GAP, LONGEST_GAP = 0.1, 30  # between the stretches of one recording: a share of each, and at most these steps


@dataclass(frozen=True)
class Stretch:
    """A recording or a part of it, with its annotations."""

    video: Video
    truth: list[Segment]

    @property
    def end(self) -> float:
        return self.video.end or self.video.header.seconds

    @property
    def steps(self) -> range:
        return range(round(self.video.start * RATE), count_steps(self.end))

    def presence(self, classes: Sequence[str]) -> np.ndarray:
        """bool (classes, steps). A segment shorter than a step gets the step that it starts in."""
        times = (np.array(self.steps) + 0.5) / RATE
        present = presence(self.truth, classes, times)
        for each in self.truth:
            if each.end - each.start < 1 / RATE and (step := int(each.start * RATE)) in self.steps:
                present[classes.index(str(each.label)), step - self.steps.start] = True
        return present

    def against(self, predicted: list[Segment]) -> Comparison:
        video = self.video
        return Comparison(video.id, video.group, video.start, self.end, video.header.fps, self.truth, predicted)

    def moved(self, split: str | None) -> Stretch:
        return replace(self, video=replace(self.video, split=split))


def annotated(listing: Listing) -> list[Stretch]:
    """The whole recordings, which must have their headers, with their segments."""
    marks = defaultdict(list)
    for mark in listing.videos:
        marks[mark.path].append(mark)
    return [
        Stretch(video, [Segment(m.start, m.end or video.header.seconds, m.label, 1.0) for m in marks[video.path]])
        for video in listing.recordings
    ]


def independent(whole: Sequence[Stretch]) -> list[Stretch]:
    """With at least two groups among those not given as test or val, so that some can be held out."""
    names = merged(
        (each.video.group for each in whole),
        ([each.group for each in copies] for copies in gathered(_free(whole), lambda video: video.digest)),
    )
    stretches = [replace(each, video=replace(each.video, group=names[each.video.group])) for each in whole]
    free = _free(stretches)
    if len({video.group for video in free}) > 1:
        return stretches
    if len({video.digest for video in free}) > 1:
        first = {video.digest: video.id for video in reversed(free)}
        return [
            replace(s, video=replace(s.video, group=first[s.video.digest])) if s.video in free else s for s in stretches
        ]
    return [part for each in stretches for part in (_parts(each) if each.video in free else [each])]


def assign_splits(stretches: Sequence[Stretch], test: float, val: float, seed: int) -> list[Stretch]:
    """As for clips: given splits stand, `val` is the test side where there is no other, and the rest is drawn."""
    given = {each.video.split for each in stretches}
    if given == {None}:
        stretches = _hold_out([each.moved("train") for each in stretches], "test", test, seed)
    elif "test" not in given:
        stretches = [each.moved("test") if each.video.split == "val" else each for each in stretches]
    if any(each.video.split == "val" for each in stretches):
        return list(stretches)
    return _hold_out(stretches, "val", val, seed)


def folds(stretches: Sequence[Stretch]) -> list[set[str]]:
    """The groups of each, with about equal time."""
    seconds: dict[str, float] = defaultdict(float)
    for each in stretches:
        seconds[each.video.group] += each.video.seconds
    dealt: list[set[str]] = [set() for _ in range(min(FOLDS, len(seconds)))]
    for group in sorted(seconds, key=lambda group: (-seconds[group], group)):
        min(dealt, key=lambda fold: math.fsum(seconds[name] for name in fold)).add(group)
    return dealt


def _free(stretches: Sequence[Stretch]) -> list[Video]:
    return [each.video for each in stretches if each.video.split in (None, "train")]


def _parts(whole: Stretch) -> list[Stretch]:
    count = max(1, min(FOLDS, len(whole.steps) // (2 * RATE)))
    edges = np.linspace(0, len(whole.steps), count + 1).round().astype(int).tolist()
    gap = min(LONGEST_GAP, math.ceil(GAP * edges[1]))
    parts = []
    for number in range(count):
        start, end = edges[number] / RATE, (edges[number + 1] - gap) / RATE if number + 1 < count else None
        video = replace(whole.video, start=start, end=end)
        video = replace(video, id=video.id + video.span, group=video.id + video.span)
        cut = (replace(each, start=max(each.start, start), end=min(each.end, end or math.inf)) for each in whole.truth)
        parts.append(Stretch(video, [each for each in cut if each.end > each.start]))
    return parts


def _hold_out(stretches: Sequence[Stretch], split: str, fraction: float, seed: int) -> list[Stretch]:
    """Whole groups, by lot, until they have about `fraction` of the time. Training keeps every class."""
    training = [each for each in stretches if each.video.split == "train"]
    wanted, taken = fraction * sum(each.video.seconds for each in training), 0.0
    classes = {segment.label for each in training for segment in each.truth}
    chosen: set[str] = set()
    for group in sorted({each.video.group for each in training}, key=lambda name: value_digest([seed, split, name])):
        seconds = sum(each.video.seconds for each in training if each.video.group == group)
        rest = [each for each in training if each.video.group not in {*chosen, group}]
        keeps_classes = {segment.label for each in rest for segment in each.truth} == classes
        if wanted and rest and keeps_classes and (not chosen or taken + seconds / 2 <= wanted):
            chosen.add(group)
            taken += seconds
    return [s.moved(split) if s.video.split == "train" and s.video.group in chosen else s for s in stretches]
