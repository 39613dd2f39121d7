"""Seeded, nearly stratified splits that keep each group on one side, and change little as videos are added."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.copies import find_copies
from actionfuse.datamodules.groups import file_of, gathered, merged, some
from actionfuse.datamodules.sketch import Sketches
from actionfuse.plumbing.errors import InputError
from actionfuse.plumbing.files import value_digest

# A class may miss its share by this many videos, or by this part of the share if that is less, times the root of
# its groups' size. Exact shares would push old videos across whenever new ones arrive.
SLACK_VIDEOS = 3
SLACK_PART = 0.48
LEAST_PART = 0.25


def assign_splits(videos: Sequence[Video], *, test_fraction: float, val_fraction: float, seed: int) -> list[Video]:
    """Fill in the splits that were not given. Validation comes out of training, and never depends on test videos."""
    check_classes(videos)
    # Groups that share a file's bytes become one. Given test videos have no say in it.
    files = gathered([video for video in videos if video.split != "test"], lambda video: video.digest or video.id)
    names = merged((video.group for video in videos), ([video.group for video in copies] for copies in files))
    videos = [replace(video, group=names[video.group]) for video in videos]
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


def split_notes(videos: Sequence[Video], sketches: Sketches | None = None) -> list[str]:
    """What the scores hide: untested classes, and copies, overlaps and groups that a given split tears apart."""
    notes = []
    tested = {video.label for video in videos if video.split == "test"}
    if tested and (untested := sorted({video.label for video in videos} - tested)):
        notes.append(f"These classes have no test video, so no score covers them: {', '.join(untested)}")
    for copies in gathered(videos, lambda video: video.content):
        if len(copies) > 1:
            notes.append("Identical videos: " + ", ".join(f"{video.id} ({video.split})" for video in copies))
    # The benchmarks promise no more than this: a source may appear on both sides under different classes.
    torn = [
        clips[0].group
        for clips in gathered(videos, lambda video: (video.group, video.label))
        if len({video.split for video in clips}) > 1
    ]
    if torn:
        notes.append(f"{len(torn)} groups lie on both sides of the given split, such as {torn[0]}")
    for what, pairs in (
        ("Parts of one file overlap across the given split", _overlaps(videos)),
        ("Some videos look like copies of others across the given split", _copies_across(videos, sketches or {})),
    ):
        if named := [f"{a.id} ({a.split}) and {b.id} ({b.split})" for a, b in pairs if a.content != b.content]:
            notes.append(f"{what}, which flatters the score: {some(named)}.")
    return notes


def _overlaps(videos: Sequence[Video]) -> Iterator[tuple[Video, Video]]:
    for parts in gathered(videos, file_of):
        furthest: dict[str | None, Video] = {}  # of the parts begun so far, the one of each split that ends last
        for part in sorted(parts, key=lambda video: video.start):
            yield from ((part, p) for p in furthest.values() if p.split != part.split and _end(p) > part.start)
            furthest[part.split] = max(furthest.get(part.split, part), part, key=_end)


def _end(video: Video) -> float:
    return math.inf if video.end is None else video.end


def _copies_across(videos: Sequence[Video], sketches: Sketches) -> Iterator[tuple[Video, Video]]:
    by_id = {video.id: video for video in videos if video.id in sketches}

    def of(*splits: str) -> Sketches:
        return {name: sketches[name] for name, video in by_id.items() if video.split in splits}

    copies = find_copies(of("test"), of("train", "val")) | find_copies(of("val"), of("train"))
    return ((by_id[copy], by_id[original]) for copy, original in copies.items())


def _hold_out(videos: Sequence[Video], split: str, fraction: float, seed: int) -> list[Video]:
    """Move whole groups from train to `split`, to come near `fraction` of each class and leave none without videos.

    Each group draws a lot from its own name, so other videos have a say only where a class misses its share by much.
    """
    if not fraction:
        return list(videos)
    training = [video for video in videos if video.split == "train"]
    totals = Counter(video.label for video in training)
    groups = {clips[0].group: Counter(v.label for v in clips) for clips in gathered(training, lambda v: v.group)}
    squares: Counter[str] = Counter()
    for counts in groups.values():
        squares.update({label: n**2 for label, n in counts.items()})
    lots = {group: int(value_digest([seed, split, group])[:12], 16) / 16**12 for group in groups}
    chosen: set[str] = set()
    taken: Counter[str] = Counter()

    def after_moving(group: str) -> dict[str, int]:
        return {label: taken[label] + (-n if group in chosen else n) for label, n in groups[group].items()}

    def move(group: str) -> None:
        counts = after_moving(group)
        if all(n < totals[label] for label, n in counts.items()):
            chosen.symmetric_difference_update([group])
            for label, n in counts.items():
                taken[label] = n

    def miss(label: str, n: int) -> float:
        share = fraction * totals[label]
        slack = min(SLACK_VIDEOS, SLACK_PART * share) * math.sqrt(squares[label] / totals[label])
        return max(0.0, n - share - slack, max(share - slack, LEAST_PART * share) - n) ** 2

    def is_large(group: str) -> bool:
        return any(n > totals[label] / 2 for label, n in groups[group].items())

    by_lot = sorted(groups, key=lots.__getitem__)
    drawn = [group for group in by_lot if lots[group] < fraction]
    for group in drawn:
        move(group)
    for group in [*reversed(drawn), *by_lot[len(drawn) :]]:  # the narrowest draws change first
        if sum(miss(label, n) - miss(label, taken[label]) for label, n in after_moving(group).items()) < 0:
            move(group)
    for group in sorted(by_lot, key=is_large):
        if not all(taken[label] for label in groups[group]):
            move(group)
    return [replace(v, split=split) if v.split == "train" and v.group in chosen else v for v in videos]
