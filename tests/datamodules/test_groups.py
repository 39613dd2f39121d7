import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from actionfuse.datamodules import read_video, scenes
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.copies import find_copies
from actionfuse.datamodules.groups import infer_groups
from actionfuse.datamodules.sketch import sketch_vector, unit
from actionfuse.datamodules.splits import assign_splits, split_notes
from tests.support.sketches import filmed, listed, sketched
from tests.support.videos import ACTIONS, action, encode


def wandering(scene, take):
    """A take of its own in a numbered scene."""
    stops = np.random.default_rng([scene, take]).random((2, 4))
    return filmed(lambda t: [np.interp(t, np.linspace(0, 1, 4), axis) for axis in stops], scene=scene, seed=take)


def copied(frames, folder):
    smaller = [cv2.resize(frame, (80, 60), interpolation=cv2.INTER_AREA) for frame in frames]
    trimmed = smaller[len(frames) // 5 : -len(frames) // 8]
    return read_video(encode(folder / "copy.mp4", trimmed, options={"crf": "23", "preset": "veryfast"}))


def count(videos):
    return len({video.group for video in videos})


@pytest.fixture(scope="module")
def places():
    """Two classes, each filmed three times in three scenes of its own."""
    return {f"{'ab'[s % 2]}/{s}_{take}": sketched(wandering(s, take)) for s in range(6) for take in range(3)}


@pytest.fixture(scope="module")
def one_camera():
    return {f"{'ab'[take % 2]}/{take}": sketched(wandering(0, take)) for take in range(20)}


@pytest.mark.parametrize("shape", [(2, 2), (32, 256), (256, 144)])
@pytest.mark.parametrize("level", [0, 255])
def test_a_sketch_is_small_finite_and_of_one_shape(places, shape, level):
    sketch, usual = sketched(np.full((2, *shape, 3), level, np.uint8)), places["a/0_0"]
    assert {part: values.shape for part, values in sketch.items()} == {part: v.shape for part, v in usual.items()}
    assert all(np.isfinite(values).all() for values in sketch.values())
    assert sum(values.nbytes for values in sketch.values()) < 10_000
    assert (sketch_vector(sketch).dtype, sketch_vector(sketch).ndim) == (np.float32, 1)
    blank = dict.fromkeys(["a/1", "a/2", "b/1", "b/2"], sketch)
    assert count(infer_groups(listed(blank), blank)[0]) == 4


def test_noise_is_far_from_every_scene_in_how_its_contrast_grows(places):
    noise = sketched(np.random.default_rng(0).integers(256, size=(20, 240, 320, 3), dtype=np.uint8))
    growth = np.array([sketch_vector(sketch)[-1] for sketch in places.values()])
    assert sketch_vector(noise)[-1] == pytest.approx(0, abs=0.2) and growth.min() > 0.5


def test_a_scene_is_a_group_named_after_its_first_video(places):
    videos, notes = infer_groups(listed(places)[::-1], places)
    assert [(video.id, video.group) for video in videos] == [(name, name[:-1] + "0") for name in sorted(places)[::-1]]
    assert "18 videos form 6 groups" in notes[0]


@pytest.mark.parametrize("given", [False, True])
def test_a_class_from_few_scenes_is_named(places, given):
    sketches = places | {f"{name}_again": sketch for name, sketch in places.items()}
    videos = [replace(video, group=video.id[:3]) if given else video for video in listed(sketches)]
    assert "few scenes: a (3), b (3)" in infer_groups(videos, sketches)[1][-1]


def test_a_group_keeps_its_name_as_numbered_clips_are_added(places):
    sketches = places | {"a/0_10": sketched(wandering(0, 10))}
    del sketches["a/0_0"], sketches["a/0_1"]
    assert infer_groups(listed(sketches), sketches)[0][0].group == "a/0_2"


def test_dark_scenes_are_told_apart():
    dark = {f"{'ab'[s % 2]}/{s}_{t}": sketched(wandering(s, t) // 12) for s in range(4) for t in range(2)}
    assert all(video.group == video.id[:-1] + "0" for video in infer_groups(listed(dark), dark)[0])


def test_a_class_with_a_colour_of_its_own_is_not_one_scene():
    sketches = {
        f"{name}/{n}": sketched(action(name, seed=2 * n + i)) for i, name in enumerate(ACTIONS) for n in range(8)
    }
    assert infer_groups(listed(sketches), sketches) == (listed(sketches), [])


def test_one_fixed_camera_still_splits_and_keeps_copies_together(one_camera, tmp_path):
    sketches = one_camera | {"b/copy": sketched(copied(wandering(0, 0), tmp_path))}
    videos, notes = infer_groups(listed(sketches), sketches)
    assert [(video.id, video.group) for video in videos if video.id != video.group] == [("b/copy", "a/0")]
    assert "one scene: a, b" in notes[-1]
    videos = assign_splits(videos, test_fraction=0.2, val_fraction=0.2, seed=0)
    assert len({(video.label, video.split) for video in videos}) == 6


def test_a_scene_that_holds_a_whole_class_is_opened_for_every_class(places, one_camera):
    sketches = {name: sketch for name, sketch in places.items() if name[0] == "b"} | one_camera
    assert count(infer_groups(listed(sketches), sketches)[0]) == 3 + 20


def test_given_groups_are_kept_but_for_copies(places):
    sketches = places | {"a/copy": places["b/1_0"]}
    videos = [replace(video, group=f"given {video.id}") for video in listed(sketches)]
    changed = set(infer_groups(videos, sketches)[0]) - set(videos)
    assert [(video.id, video.group) for video in changed] == [("b/1_0", "given a/copy")]


def test_segments_of_one_file_stay_one_group(places):
    sketches = places | {"a/long#0-1": sketched(wandering(8, 0)), "a/long#1-2": sketched(wandering(9, 0))}
    parts = [Video(f"a/long#{n}-{n + 1}", "", "a", "a/long", start=n, end=n + 1) for n in range(2)]
    assert infer_groups(parts + listed(places), sketches)[0][:2] == parts


def test_given_test_videos_have_no_say_but_their_copies_are_named(places):
    training = [replace(video, split="train") for video in listed(places)]
    sketches = places | {"a/!": places["a/0_1"], "b/new": sketched(wandering(1, 7))}
    tested = [Video(name, "", name[0], name, "test") for name in ("a/!", "b/new")]
    videos, notes = infer_groups(training + tested, sketches)
    assert (videos[:-2], notes) == infer_groups(training, places)
    (note,) = split_notes([replace(video, digest=video.id) for video in videos], sketches)
    assert note.endswith(": a/! (test) and a/0_1 (train).")


def test_under_a_fixed_camera_only_copies_are_copies(one_camera, tmp_path):
    new = {f"new {take}": sketched(wandering(0, take)) for take in range(20, 30)}
    copies = {f"a/{take}": sketched(copied(wandering(0, take), tmp_path)) for take in range(0, 20, 2)}
    for found in (find_copies(new | copies, one_camera), find_copies(one_camera, copies)):
        assert len(found) >= 8 and all(copy == original for copy, original in found.items())
    assert find_copies(new, {}) == find_copies({}, new) == {}


def test_the_clustering_is_average_linkage(monkeypatch):
    monkeypatch.setattr(scenes, "TIE", 1e-9)
    monkeypatch.setattr(scenes, "BLOCK", 16)
    looks = unit(np.random.default_rng(0).normal(size=(100, 5)))
    ours = scenes._average_linkage(looks.copy(), np.ones(100), 0.6)
    theirs = fcluster(linkage(looks, "average", "cosine"), 0.4, "distance")
    assert ((ours[:, None] == ours) == (theirs[:, None] == theirs)).all()


def test_real_night_scenes_are_found(real_data):
    files = sorted((real_data / "dark6/train").glob("*/*.mp4"))
    names = ["Jump_11", "Sit_10", "Stand_5", "Turn_7"]
    chosen = [file for name in names for file in [f for f in files if f.name.startswith(f"{name}_")][-3:]]
    sketches = {f"any/{file.stem}": sketched(read_video(file)) for file in chosen}
    videos, _ = infer_groups(listed(sketches), sketches)
    assert len({(re.sub(r"_\d+$", "", video.id), video.group) for video in videos}) == count(videos) == 4


def test_real_copies_are_found(real_data, tmp_path):
    clips = {file.name: read_video(file) for file in sorted((real_data / "hmdb51_originals").rglob("*.avi"))}
    copies = {name: sketched(copied(frames, tmp_path)) for name, frames in clips.items()}
    assert len(clips) > 5
    assert find_copies(copies, {name: sketched(frames) for name, frames in clips.items()}) == {n: n for n in clips}
