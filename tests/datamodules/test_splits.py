import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.splits import assign_splits, split_notes


def split(videos, seed=0):
    return assign_splits(videos, test_fraction=0.2, val_fraction=0.2, seed=seed)


def sides(videos, seed=0):
    return {video.id: video.split for video in split(videos, seed)}


def grouped_videos(seed):
    rng = random.Random(seed)
    return [
        Video(f"{label}/{source}/{clip}", "", label, f"{label}{source}", digest=f"{label}{source}-{clip}")
        for label, sources in (("a", 60), ("b", 25), ("c", 2))
        for source in range(sources)
        for clip in range(rng.randint(1, 4))
    ]


@pytest.mark.parametrize("seed", range(5))
def test_our_split_is_seeded_stratified_and_by_group(seed):
    videos = split(grouped_videos(seed), seed)
    assert videos == split(grouped_videos(seed), seed) != split(grouped_videos(seed), seed + 1)
    assert len({(video.group, video.split) for video in videos}) == len({video.group for video in videos})
    counts, totals = Counter((v.label, v.split) for v in videos), Counter(v.label for v in videos)
    for label in "ab":
        assert counts[label, "test"] == pytest.approx(0.2 * totals[label], abs=6)
        assert counts[label, "val"] == pytest.approx(0.2 * (totals[label] - counts[label, "test"]), abs=6)
    assert counts["c", "train"] and counts["c", "test"]


@pytest.mark.parametrize(("size", "tested"), [(2, 1), (5, 1), (10, 2)])
def test_small_classes_get_their_exact_share(size, tested):
    videos = [Video(f"{label}{n}", "", label, f"{label}{n}") for label in "ab" for n in range(size)]
    for seed in range(10):
        assert Counter(v.label for v in split(videos, seed) if v.split == "test") == {"a": tested, "b": tested}


def test_groups_that_hold_every_class_are_split_too():
    videos = [Video(f"{who}{label}{n}", "", label, who) for who in "uvwxy" for label in "abc" for n in range(4)]
    for seed in range(10):
        counts = Counter(sides(videos, seed).values())
        assert counts["test"] == counts["val"] == 12


def test_neither_the_order_nor_the_folder_matters():
    videos = grouped_videos(0)
    assert sides(videos) == sides([replace(video, path=f"/elsewhere/{video.id}") for video in reversed(videos)])


@pytest.mark.parametrize("classes", [2, 5, 10])
@pytest.mark.parametrize("largest_group", [1, 4])
def test_videos_keep_their_side_when_a_tenth_are_added(classes, largest_group):
    kept = []
    for seed in range(10):
        rng = random.Random(seed)
        clips = [(source, clip) for source in range(220) for clip in range(rng.randint(1, largest_group))]
        videos = rng.sample([Video(f"{s}/{c}", "", str(s % classes), str(s)) for s, c in clips[:220]], 220)
        before, after = sides(videos[:200], seed), sides(videos, seed)
        kept.append(np.mean([after[name] == side for name, side in before.items()]))
    assert np.mean(kept) >= 0.97


def test_copies_stay_on_one_side_and_are_reported():
    videos = grouped_videos(0)
    videos += [replace(video, id=f"copy of {video.id}", group=f"copy {video.id}") for video in videos[::3]]
    videos = split(videos)
    assert len({(video.digest, video.split) for video in videos}) == len({video.digest for video in videos})
    assert any("copy of a/0/0" in note for note in split_notes(videos))


@pytest.mark.parametrize(("start", "end", "overlaps"), [(8, 12, True), (0, None, True), (10, 12, False)])
def test_parts_of_one_file_that_overlap_across_a_given_split_are_named(start, end, overlaps):
    parts = [(0, 10, "train"), (1, 2, "train"), (start, end, "test")]
    videos = [Video("", "", "a", str(n), side, a, b) for n, (a, b, side) in enumerate(parts)]
    videos = [replace(video, id="long.mp4" + video.span) for video in videos]
    notes = [note for note in split_notes(videos) if "overlap" in note]
    assert bool(notes) == overlaps
    assert all("long.mp4#0-10 (train)" in note and f"{videos[2].id} (test)" in note for note in notes)
