from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from videos import number_of, numbered, sliding

from actionfuse.configs import StageConfig, ViewsConfig
from actionfuse.datamodules.clips import ClipFormat, fixed_views, load_clip, mirrored, random_clip
from actionfuse.datamodules.encoding import write_video
from actionfuse.datamodules.isolation import Workers
from actionfuse.datamodules.module import TrainingLoader, TrainingOrder
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.sampling import Box, fixed_positions, random_box, random_positions
from actionfuse.datamodules.store import StoreSettings
from actionfuse.datamodules.view_loader import views_apart

FORM = ClipFormat(("rgb", "flow"), any_shape=True)
WHOLE = Box(0, 0, 1, 1)
STEPS_PER_PIXEL = 127 / 20 * 256 / 48  # of a frame 48 high


@pytest.fixture
def store():
    def store(images, flow_size=48):
        return Recording(np.stack(images), StoreSettings("pyav", 30, 48, flow_size, 1))

    return store


def motion(flow):
    """Median (dx, dy) in pixels for each field of each chunk."""
    return (np.median(flow, axis=(-2, -1)).reshape(len(flow), -1, 2) - 128) / STEPS_PER_PIXEL


@pytest.mark.parametrize("flow_size", [48, 96])
def test_flow_t_shows_the_moment_of_frame_t_in_the_same_units_at_any_size(store, flow_size):
    video = store(sliding([(2 * (t > 15), -(t > 16)) for t in range(40)]), flow_size)  # across a batch boundary
    expected = np.zeros((1, 10, 2))
    expected[0, 5, 0], expected[0, 6, 1] = 2, -1
    assert (video.frames.count, video.flow.count) == (40, 39)
    assert motion(load_clip(video, FORM, np.array([15]), WHOLE, (64, 48))["flow"]) == pytest.approx(expected, abs=0.1)


def test_any_frame_can_be_read_in_any_order(store):
    video, positions = store(numbered(50)), np.array([49, 0, 17, 17, 3])
    clip = load_clip(video, replace(FORM, streams=("rgb",)), positions, WHOLE, (64, 32))["rgb"]
    assert [number_of(np.ascontiguousarray(frame.transpose(1, 2, 0))) for frame in clip] == list(positions)


def test_mirrored_flow_is_the_flow_of_the_mirrored_video(store):
    images = sliding([(t, t / 2) for t in range(12)], tint=(1, 0.5, 0.2))
    ours, true = (
        load_clip(store(frames), FORM, np.array([5, 6]), WHOLE, (64, 48))
        for frames in (images, [np.ascontiguousarray(image[:, ::-1]) for image in images])
    )
    assert motion(mirrored(ours)["flow"]) == pytest.approx(np.broadcast_to([-1, 0.5], (2, 10, 2)), abs=0.1)
    for stream in FORM.streams:
        assert np.abs(mirrored(ours)[stream].astype(int) - true[stream]).mean() < 1.5
        assert np.array_equal(mirrored(mirrored(ours))[stream], ours[stream])


def test_no_motion_stays_no_motion_in_every_view(store):
    views = fixed_views(store(sliding([(0, 0)] * 12)), FORM, ViewsConfig(size=32, chunks=2, clips=1, flip=True))
    assert views["flow"].shape == (2, 2, 20, 32, 48)
    assert (views["flow"] == 128).all()


def test_a_worker_process_gives_the_same_views(tmp_path):
    write_video(tmp_path / "a.mp4", sliding([(t, 0) for t in range(12)]), 30)
    video = Recording(tmp_path / "a.mp4", StoreSettings("pyav", 30, 48, 48, 1), folder=tmp_path, content="ab")
    views = ViewsConfig(size=32, chunks=2, clips=2)
    expected = fixed_views(video, FORM, views)
    with Workers() as workers:
        np.testing.assert_equal(views_apart(workers, video, FORM, views), expected)


@pytest.mark.parametrize("flip", [True, False])
def test_streams_share_their_crop_and_flip(store, flip):
    # The left half is red and moves right; the right half is blue and still.
    images = sliding([(t, 0) for t in range(12)], tint=(1, 0.6, 0.2))
    for image, still in zip(images, sliding([(0, 0)] * 12, tint=(0.2, 0.6, 1)), strict=True):
        image[:, 32:] = still[:, 32:]
    video, directions = store(images, flow_size=96), set()
    for seed in range(16):
        clip = random_clip(video, FORM, StageConfig(size=32, chunks=1), flip, np.random.default_rng(seed))
        red, dx = clip["rgb"][0, 0] > clip["rgb"][0, 2], (clip["flow"][0, 10] - 128.0) / STEPS_PER_PIXEL
        assert np.mean(red == (np.abs(dx) > 0.5)) > 0.85
        if red.mean() > 0.2:
            assert (dx[red].mean() > 0) == red[:, 0].all()
            directions.add(dx[red].mean() > 0)
    assert directions == ({True, False} if flip else {True})


@pytest.mark.parametrize("frames", [2, 10, 11, 12, 76, 5000])
@pytest.mark.parametrize("mirror_short", [False, True])
def test_positions_stay_inside_the_video(frames, mirror_short):
    rng, stage = np.random.default_rng(frames), StageConfig(chunks=16, mirror_short=mirror_short)
    drawn = np.array([random_positions(frames, stage, rng) for _ in range(50)])
    fixed = fixed_positions(frames, ViewsConfig(chunks=16))
    for positions in (drawn, fixed):
        assert positions.shape[1] == 16 and positions.min() >= 0 and positions.max() < frames
    assert np.ptp(fixed) > 0.7 * (frames - 1)
    assert (np.diff(fixed) >= 0).all() and np.diff(fixed).max() <= 15


@pytest.mark.parametrize("policy", ["anywhere", "border", "corners"])
@pytest.mark.parametrize("aspect", [0.56, 1, 1.33])
def test_crops_stay_inside_the_frame(policy, aspect):
    rng = np.random.default_rng(0)
    boxes = np.array([random_box(aspect, policy, rng) for _ in range(100)])
    assert boxes.min() >= 0 and (boxes[:, :2] + boxes[:, 2:]).max() <= 1 + 1e-9
    assert (boxes[:, 2:] * 256 * [max(aspect, 1), max(1 / aspect, 1)]).min() >= 160


@pytest.mark.parametrize(("ranks", "accumulation"), [(1, 4), (2, 1), (3, 2)])
def test_a_step_holds_the_same_clips_at_equal_weight_on_any_number_of_ranks(ranks, accumulation):
    whole = list(TrainingOrder(21, 16, 1, 0, 1, seed=0).draws(0))
    shares = [list(TrainingOrder(21, 16, accumulation, rank, ranks, seed=0).draws(0)) for rank in range(ranks)]
    assert {video for draw in whole for video in draw.videos} == set(range(21))
    for step, batch in enumerate(whole):
        parts = [draw for share in shares for draw in share[step * accumulation : (step + 1) * accumulation]]
        clips = [clip for part in parts for clip in zip(part.videos, part.seeds, strict=True)]
        assert sorted(clips) == sorted(zip(batch.videos, batch.seeds, strict=True))
        assert [part.weight / len(part.videos) / len(parts) for part in parts] == pytest.approx([1 / 16] * len(parts))


def test_an_epoch_has_its_own_clips_whatever_came_before_and_workers_restart_only_after_a_break():
    order, starts = TrainingOrder(21, 4, 1, 0, 1, seed=0), []
    loader = TrainingLoader(order, lambda draws: starts.append(order.epoch) or draws)
    for epoch, taken in ((2, 6), (3, 6), (4, 2), (5, 6), (6, 6)):
        order.set_epoch(epoch)
        assert list(islice(loader, taken)) == list(order.draws(epoch))[:taken]
    assert starts == [2, 5]
