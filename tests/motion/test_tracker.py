import importlib
import io
import tracemalloc

import cv2
import numpy as np
import pytest
from safetensors.numpy import load, save

from actionfuse.motion import Tracker, Trajectories, dense_trajectories, draw_trajectories
from actionfuse.motion.cohorts import Cohorts, Step
from actionfuse.motion.corners import QUALITY, trackable_texture
from actionfuse.motion.histograms import CELL_STEPS, TRACK_VALUES, add_histograms, split_types
from actionfuse.motion.tracks import showing_action
from actionfuse.motion.trajectories import DESCRIPTOR_SIZES


def track(clip, **options):
    tracker = Tracker(**options)
    for frame in clip:
        tracker.push(frame)
    return tracker.result()


def assert_same(one, other):
    for name, values in vars(one).items():
        np.testing.assert_array_equal(values, getattr(other, name), err_msg=name)


def well_inside_the_actor(found):
    """The flow spills over an object's edge, so only the tracks that start near its centre have a known motion."""
    centres = 30 + (found.last_frame[:, None] - 15) * (2, 1)
    return found[abs(found.points[:, 0] - centres).max(1) < 12]


def test_tracks_follow_the_actor(tracked):
    assert len(tracked) > 100
    np.testing.assert_allclose(
        np.median(np.diff(well_inside_the_actor(tracked).points, axis=1), (0, 1)), (2, 1), atol=0.1
    )
    actor_centres = 30 + tracked.last_frame[:, None] * (2, 1)
    assert (abs(tracked.points[:, -1] - actor_centres).max(1) < 35).mean() > 0.95
    np.testing.assert_allclose(np.linalg.norm(tracked.trajectory.reshape(-1, 15, 2), axis=-1).sum(1), 1, rtol=1e-5)
    assert (tracked.last_frame.min(), tracked.last_frame.max()) == (15, 39)


@pytest.mark.parametrize("camera", [{"pan": (3, -1)}, {"pan": (-2.5, 1.5), "zoom": 0.008}])
def test_a_moving_camera_gives_almost_no_trajectories(scenes, camera, monkeypatch):
    clip = scenes.film(24, **camera)
    removed = len(dense_trajectories(clip))
    monkeypatch.setattr("actionfuse.motion.tracker.estimate_homography", lambda *_: np.eye(3))
    assert removed < 0.01 * len(dense_trajectories(clip))


def test_points_follow_the_picture_and_descriptors_leave_out_the_camera(scenes):
    found = well_inside_the_actor(dense_trajectories(scenes.film(20, pan=(2, -2), actor=(2, 1))))
    np.testing.assert_allclose(np.median(np.diff(found.points, axis=1), (0, 1)), (2, 1), atol=0.1)
    np.testing.assert_allclose(np.median(found.trajectory.reshape(-1, 2), 0), (0, 1 / 15), atol=0.005)


def test_an_actor_on_a_plain_background_is_not_taken_for_the_camera(scenes):
    clip = np.full((20, 64, 64), 90, np.uint8)
    for t, frame in enumerate(clip):
        frame[20:36, 4 + 2 * t : 20 + 2 * t] = scenes.texture(16, 16)
    assert len(dense_trajectories(clip)) >= 9


@pytest.mark.parametrize(
    "cut",
    [lambda c: c[:15], lambda c: c[:0], lambda c: c[[0] * 20], lambda c: c[:20] * 0, lambda c: c[:, :31]],
    ids=["short", "no frames", "still", "black", "narrower than a patch"],
)
def test_clips_without_trajectories_give_the_empty_set(action, cut):
    found = Trajectories.from_arrays(dense_trajectories(cut(action)).to_arrays())
    assert len(found) == 0 and found.hof.shape == (0, 108)


@pytest.mark.parametrize("shape", [(32, 32), (33, 301), (97, 45)])
def test_noise_and_cuts_give_finite_descriptors(scenes, shape):
    noise = np.random.default_rng(0).integers(0, 256, (24, *shape), np.uint8)
    found = dense_trajectories(np.concatenate([noise, [scenes.texture(*shape, seed) for seed in range(16)]]))
    assert all(np.isfinite(values).all() for values in vars(found).values())


@pytest.mark.parametrize("limit", [1, 20, 100, 10_000])
def test_a_limit_gives_the_start_of_the_full_result(action, tracked, limit):
    assert_same(track(action, limit=limit), tracked[:limit])


def test_the_sample_is_spread_over_time_and_follows_its_seed(action, tracked):
    sample = track(action, limit=100, seed=1)
    assert abs(sample.last_frame.mean() - tracked.last_frame.mean()) < 3 * tracked.last_frame.std() / 10
    assert not np.array_equal(sample.points, tracked[:100].points)


def test_asking_early_and_reusing_the_frame_buffer_change_nothing(action, tracked):
    tracker, buffer = Tracker(), np.empty_like(action[0])
    for frame in action:
        buffer[:] = frame
        tracker.push(buffer)
        tracker.result()
    assert_same(tracker.result(), tracked)


def test_memory_does_not_grow_with_the_video(action, tracked):
    tracker, held = Tracker(limit=20), []
    tracemalloc.start()
    for _ in range(3):
        for frame in (*action, *action[::-1]):
            tracker.push(frame)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[0] < 0.5 * tracked.hog.nbytes * 4


def test_each_pruning_rule():
    def path(steps, beyond_camera=2):
        points = np.column_stack([np.cumsum([0, *steps]), np.zeros(16)])
        return np.column_stack([points, np.full(16, beyond_camera), np.zeros(16)])

    paths = {
        "walk": path([2] * 15),
        "fast step among others": path([25] + [2] * 14),
        "static": path([0.3] * 15),
        "erratic": path([12] * 15),
        "jump": path([25] + [0.5] * 14),
        "camera": path([2] * 15, beyond_camera=0.9),
    }
    kept = showing_action(np.stack(list(paths.values()), axis=1) / 2, len(paths), 2.0)
    assert [list(paths)[track] for track in kept] == ["walk", "fast step among others"]


def test_histograms_equal_their_definition(scenes):
    grey = scenes.texture(50, 70)
    flow = np.random.default_rng(0).normal(0, 0.6, (2, 50, 70)).astype(np.float32)

    def gradient(image):
        return [cv2.Sobel(image, cv2.CV_32F, dx, 1 - dx, ksize=1) for dx in (1, 0)]

    def histogram(x, y, left, top, is_flow):
        cells = np.full((2, 2, 8 + is_flow), 0.05)
        for row, column in np.ndindex(32, 32):
            a, b = x[top + row, left + column], y[top + row, left + column]
            bins, angle, length = cells[column // 16, row // 16], np.degrees(np.arctan2(b, a)) / 45, np.hypot(a, b)
            if is_flow and length <= 0.4:
                bins[8] += 1
            else:
                bins[int(angle // 1) % 8] += length * (1 - angle % 1)
                bins[int(angle // 1 + 1) % 8] += length * (angle % 1)
        return np.sqrt(cells / cells.sum()).ravel()

    sums = np.zeros((3, TRACK_VALUES), np.float32)
    add_histograms([grey], [flow], np.int32([[69, 49, 0, 0, 1], [0, 0, 0, 1, 1], [30, 25, 0, 2, 1]]), sums)
    found = CELL_STEPS * np.hstack([values.reshape(3, 3, -1)[:, 1] for values in split_types(sums).values()])
    fields = [gradient(grey), flow, gradient(flow[0]), gradient(flow[1])]
    for values, corner in zip(found, [(38, 18), (0, 0), (14, 9)], strict=True):
        expected = np.concatenate([histogram(*field, *corner, field is flow) for field in fields])
        np.testing.assert_allclose(values, expected, atol=1e-3)


def test_a_track_is_described_at_the_nearest_pixel_of_its_level(scenes):
    greys = [scenes.texture(100, 140), scenes.texture(50, 70, seed=1)]
    flows = [np.random.default_rng(0).normal(size=(2, *grey.shape)).astype(np.float32) for grey in greys]
    cohorts, sums = Cohorts(), np.zeros((1, TRACK_VALUES), np.float32)
    cohorts.add(0, np.zeros(1), np.tile(np.float32([60.8, 49.2, 1, 0]), (16, 1, 1)), np.array([1]), np.float32([2]))
    for frame in range(15):
        finished = cohorts.describe(Step(frame, greys, flows))
        add_histograms(greys[1:], flows[1:], np.int32([[30, 25, 0, 0, frame // 5]]), sums)
    for name, expected in split_types(sums).items():
        np.testing.assert_array_equal(getattr(finished[1], name), expected)


def test_corner_strength_equals_opencvs(scenes):
    grey = scenes.texture(50, 70)
    ours, theirs = trackable_texture(grey)[1:-1, 1:-1], cv2.cornerMinEigenVal(grey, 3)[1:-1, 1:-1]
    np.testing.assert_allclose(ours / ours.max(), theirs / theirs.max(), atol=2 * QUALITY)


def test_agreement_with_the_original_program(real_data, monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "benchmarks")
    figures = importlib.import_module("trajectories").agreement(real_data / "kth_boxing")
    assert figures["actionfuse"] == pytest.approx(figures["original"], rel=0.25)
    assert figures["coinciding"] > 0.2 * figures["original"]
    assert all(figures[name] >= 0.9 for name in DESCRIPTOR_SIZES)


def test_the_stored_form_is_small_close_and_stable(tracked):
    file = io.BytesIO()
    np.savez(file, **tracked.to_arrays())
    file.seek(0)
    stored = Trajectories.from_arrays(np.load(file))
    assert sum(array.nbytes for array in tracked.to_arrays().values()) == 494 * len(tracked)
    for name in DESCRIPTOR_SIZES:
        assert getattr(stored, name).dtype == getattr(tracked, name).dtype == np.float32
        np.testing.assert_allclose(getattr(stored, name), getattr(tracked, name), atol=0.005)
    np.testing.assert_allclose(stored.points, tracked.points, atol=0.07)
    assert_same(Trajectories.from_arrays(stored.to_arrays()), stored)


def test_the_picture_marks_the_actor_only(action, tracked):
    frame = cv2.cvtColor(action[20], cv2.COLOR_GRAY2RGB)
    changed = (draw_trajectories(frame, tracked, 20) != frame).any(-1)
    assert changed[30:70, 50:90].mean() > 0.3 and not changed[:, 120:].any()
    np.testing.assert_array_equal(draw_trajectories(frame, tracked, 99), frame)


def test_bad_input_is_named(action, tracked):
    with pytest.raises(ValueError, match=r"Frame 1 has shape \(60, 160\)"):
        track([action[0], action[1, :60]])
    with pytest.raises(ValueError, match="Convert colour"):
        Tracker().push(np.zeros((40, 40, 3), np.uint8))
    with pytest.raises(ValueError, match="limit"):
        Tracker(limit=0)
    with pytest.raises(ValueError, match="lack trajectory"):
        Trajectories.from_arrays({})
    with pytest.raises(ValueError, match="hog of shape"):
        Trajectories(**vars(tracked) | {"hog": tracked.hof})
    with pytest.raises(TypeError, match="slice"):
        tracked[0]
    with pytest.raises(ValueError, match="RGB frame"):
        draw_trajectories(action[0], tracked, 0)


def test_a_strided_selection_survives_safetensors(tracked):
    arrays = tracked[::2].to_arrays()
    assert_same(Trajectories.from_arrays(load(save(arrays))), Trajectories.from_arrays(arrays))
