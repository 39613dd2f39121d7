"""Seeded, stratified splits that keep the clips of one source on one side."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from actionfuse.datamodules.catalog import Video
from actionfuse.plumbing.errors import InputError


def assign_splits(videos: Sequence[Video], *, test_fraction: float, val_fraction: float, seed: int) -> list[Video]:
    """Fill in the splits that were not given. Validation comes out of training, and never depends on test videos."""
    check_classes(videos)
    videos = _merge_copies(videos)
    given = {video.split for video in videos}
    if given == {None}:
        videos = _hold_out([replace(video, split="train") for video in videos], "test", test_fraction, seed)
        if test_fraction and len({video.label for video in videos if video.split == "test"}) < 2:
            raise InputError(
                "A test set needs two classes that are more than a single video or group each (a subfolder "
                "of a class is one group). Add videos, or train without a test set: data.test_fraction=0."
            )
    elif "test" not in given:  # with only train and val, val is what the user means to be scored on
        videos = [replace(video, split="test") if video.split == "val" else video for video in videos]
    if not any(video.split == "val" for video in videos):
        videos = _hold_out(videos, "val", val_fraction, seed)
    return videos


def check_classes(videos: Sequence[Video]) -> None:
    trained = sorted({video.label for video in videos if video.split in ("train", None)})
    if len(trained) < 2:
        found = f"only {trained[0]!r}" if trained else "none"
        raise InputError(f"A classifier needs training videos of at least two classes; found {found}.")
    if untrained := sorted({video.label for video in videos} - set(trained)):
        raise InputError(f"These classes have no readable training video: {', '.join(untrained)}.")


def split_notes(videos: Sequence[Video]) -> list[str]:
    """What the scores hide: untested classes, copies, and groups that a given split tears apart."""
    notes = []
    tested = {video.label for video in videos if video.split == "test"}
    if tested and (untested := sorted({video.label for video in videos} - tested)):
        notes.append(f"These classes have no test video, so no score covers them: {', '.join(untested)}")
    for copies in _grouped(videos, lambda video: video.content):
        if len(copies) > 1:
            notes.append("Identical videos: " + ", ".join(f"{video.id} ({video.split})" for video in copies))
    # The benchmarks promise no more than this: a source may appear on both sides under different classes.
    torn = [
        clips[0].group
        for clips in _grouped(videos, lambda video: (video.group, video.label))
        if len({video.split for video in clips}) > 1
    ]
    if torn:
        notes.append(f"{len(torn)} groups lie on both sides of the given split, such as {torn[0]}")
    return notes


def _grouped(videos: Sequence[Video], key: Callable[[Video], object]) -> list[list[Video]]:
    groups = defaultdict(list)
    for video in videos:
        groups[key(video)].append(video)
    return list(groups.values())


def _merge_copies(videos: Sequence[Video]) -> list[Video]:
    """Groups that share a file's bytes become one. Given test videos have no say in it."""
    groups = DisjointSet(video.group for video in videos)
    for copies in _grouped(
        [video for video in videos if video.split != "test"], lambda video: video.digest or video.id
    ):
        for video in copies[1:]:
            groups.merge(copies[0].group, video.group)
    names = {group: first for subset in groups.subsets() for first in [min(subset)] for group in subset}
    return [replace(video, group=names[video.group]) for video in videos]


def _hold_out(videos: Sequence[Video], split: str, fraction: float, seed: int) -> list[Video]:
    """Move whole groups from train to `split`, to come near `fraction` of each class and leave none without videos."""
    if not fraction:
        return list(videos)
    training = sorted((video for video in videos if video.split == "train"), key=lambda video: video.id)
    totals = Counter(video.label for video in training)
    groups = [(clips[0].group, Counter(v.label for v in clips)) for clips in _grouped(training, lambda v: v.group)]
    random.Random(seed).shuffle(groups)
    taken: Counter[str] = Counter()
    chosen = set()

    def comes_nearer(counts: Counter[str]) -> bool:
        return sum(n * (n + 2 * (taken[label] - fraction * totals[label])) for label, n in counts.items()) < 0

    def brings_new_class(counts: Counter[str]) -> bool:
        return any(not taken[label] for label in counts)

    smallest_first = sorted(groups, key=lambda group: group[1].total())
    for wanted, candidates in ((comes_nearer, groups), (brings_new_class, smallest_first)):
        for group, counts in candidates:
            leaves_some = all(taken[label] + n < totals[label] for label, n in counts.items())
            if group not in chosen and leaves_some and wanted(counts):
                chosen.add(group)
                taken += counts
    return [replace(v, split=split) if v.split == "train" and v.group in chosen else v for v in videos]
