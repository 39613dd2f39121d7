from dataclasses import replace

import numpy as np
import pytest
from videos import action, encode, number_of, numbered, sliding, swipe

from actionfuse import motion
from actionfuse.datamodules import read_video
from actionfuse.datamodules import recording as module
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.store import StoreSettings
from actionfuse.motion.speeds import SLOWEST, speed_histogram, speed_vector

SETTINGS = StoreSettings("pyav", 30.0, 48, 48, 300, tracked_frames=48)
SPARSE = ["tracks", "stills-8", "sketch", "speeds"]


@pytest.mark.parametrize(("frames", "fps", "start", "end"), [(64, 30, 0, None), (250, 2, 0, None), (250, 10, 5, 13)])
def test_stills_are_evenly_spaced_over_the_span(tmp_path, frames, fps, start, end):
    path = encode(tmp_path / "a.mp4", numbered(frames), fps=fps, options={"g": "10"})
    first, last = start * fps, (end * fps if end else frames)
    stills = Recording(path, SETTINGS, start=start, end=end).stills(8)
    assert list(map(number_of, stills)) == [first + (2 * n + 1) * (last - first) // 16 for n in range(8)]


def test_the_work_on_a_clip_stops_growing_with_its_length(tmp_path, monkeypatch):
    decode, push, counts = module.decode, motion.Tracker.push, []

    def counted(*arguments, **options):
        for frame in decode(*arguments, **options):
            counts[-1][0] += 1
            yield frame

    def counted_push(tracker, frame):
        counts[-1][1] += 1
        push(tracker, frame)

    monkeypatch.setattr(module, "decode", counted)
    monkeypatch.setattr(motion.Tracker, "push", counted_push)
    for seconds in (10, 300, 900):
        counts.append([0, 0])
        clip = np.broadcast_to(sliding([(0, 0)])[0], (30 * seconds, 48, 64, 3))
        Recording(clip, SETTINGS).compute(SPARSE)
    assert [tracked for _, tracked in counts] == [48] * 3
    assert counts[2][0] <= counts[1][0] < 900


def test_a_part_is_the_same_whatever_is_computed_with_it_and_wherever_it_is_kept(tmp_path):
    path = encode(tmp_path / "a.mp4", [image for seed in range(8) for image in swipe("up", seed)])
    together = Recording(path, SETTINGS, folder=tmp_path, content="a").compute(SPARSE)
    for source in (path, path.read_bytes(), read_video(path)):
        alone = Recording(source, SETTINGS)
        assert np.array_equal(alone.stills(8), together.stills(8))
        assert np.array_equal(alone.trajectories().hof, together.trajectories().hof) and len(alone.trajectories())


@pytest.mark.parametrize("frames", [2, 5, 15])
def test_a_clip_shorter_than_a_trajectory_has_tracks_that_point_its_way(frames):
    for name, sign in (("up", -1), ("down", 1)):
        tracks = Recording(np.stack(swipe(name, 0, frames)), SETTINGS).trajectories()
        assert len(tracks) > 5 and sign * np.median(tracks.trajectory[:, 1::2].sum(1)) > 0.9


def test_a_slow_object_keeps_its_tracks_when_the_frames_are_shrunk():
    clip, patch = np.stack(sliding([(0, 0)] * 20, size=(320, 240))), sliding(np.outer(range(20), (1.5, 0)), seed=1)
    clip[:, 100:148, 100:164] = patch
    assert len(Recording(clip, replace(SETTINGS, track_size=128)).trajectories()) > 10


def test_a_dim_video_is_brightened_and_an_ordinary_one_is_not():
    clip, settings = np.stack(swipe("up", 0)), replace(SETTINGS, brighten=True)
    assert np.array_equal(Recording(clip, settings).trajectories().hof, Recording(clip, SETTINGS).trajectories().hof)
    assert len(Recording(clip // 30, settings).trajectories()) > 2 * len(Recording(clip // 30, SETTINGS).trajectories())


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:99] + bytes(9) + b[108:]])
def test_a_damaged_part_is_built_again(tmp_path, damage):
    def read():
        recording = Recording(np.stack(action("rise")), SETTINGS, folder=tmp_path, content="ab")
        return [recording.stills(2), list(recording.flow.read([3])), recording.trajectories().points]

    before = read()
    for file in tmp_path.glob("*/ab/ab"):
        file.write_bytes(damage(file.read_bytes()))
    assert all(map(np.array_equal, before, read(), strict=True))


def test_speeds_fall_into_the_bins_of_a_known_motion():
    flow = np.zeros((10, 10, 2), np.float32)
    flow[:3], flow[3:5] = (8 * SLOWEST, 0), (0, -2 * SLOWEST)
    expected = np.zeros((8, 8))
    expected[3, 0], expected[1, 6] = 0.3, 0.2
    assert speed_histogram(flow) == pytest.approx(expected, abs=1e-4)
    left, right = speed_histogram(flow * (-1, 1)), speed_histogram(flow)
    assert speed_vector(left, mirror=True) == pytest.approx(speed_vector(right, mirror=True), abs=1e-3)
    assert speed_vector(left, mirror=False) @ speed_vector(right, mirror=False) < 0.2
