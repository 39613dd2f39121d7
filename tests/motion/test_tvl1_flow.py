import subprocess
import sys

import cv2
import numpy as np
import pytest

from actionfuse.motion import tvl1, tvl1_flow
from actionfuse.motion.fields import median_flow


@pytest.mark.parametrize("pan", [(0.5, -0.25), (3, 2), (-20, 12)])
def test_a_pan_is_recovered(scenes, pan):
    flow = tvl1(scenes.film(2, (256, 340), pan=pan))
    assert flow.shape == (1, 256, 340, 2) and flow.dtype == np.float32
    assert np.linalg.norm(flow - pan, axis=-1).mean() < 0.1


def test_an_object_moves_and_its_background_does_not(scenes):
    flow = tvl1(scenes.film(2, actor=(4, 2)))[0]
    assert np.linalg.norm(flow[16:44, 16:44] - (4, 2), axis=-1).mean() < 0.1
    assert abs(flow[:, 70:]).max() < 0.1


def test_rubberwhale(real_data):
    folder = real_data / "rubberwhale"
    frames = np.stack([cv2.imread(str(folder / f"frame{n}.png"), cv2.IMREAD_GRAYSCALE) for n in (10, 11)])
    truth = np.fromfile(folder / "flow10.flo", np.float32)[3:].reshape(*frames.shape[1:], 2)
    known = abs(truth).max(-1) < 1e8
    assert np.linalg.norm(tvl1(frames)[0][known] - truth[known], axis=-1).mean() <= 0.19


def test_a_field_depends_only_on_its_two_frames(action):
    np.testing.assert_array_equal(tvl1(action[:5])[2:], tvl1(action[2:5]))


def test_flipping_the_video_flips_the_flow(action):
    assert abs(tvl1(action[:2, :, ::-1])[:, :, ::-1] * (-1, 1) - tvl1(action[:2])).mean() < 0.03


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (3, 1500), (25, 33)])
def test_any_size_works_and_stillness_is_exactly_zero(shape):
    frames = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    flow = tvl1(frames[[0, 0, 1]])
    assert not flow[0].any() and np.isfinite(flow[1]).all()
    assert tvl1(frames[:1]).shape == (0, *shape, 2)


@pytest.mark.parametrize("band_rows", [1, 3, 4, 20])
def test_the_sweep_equals_whole_image_iterations(band_rows):
    gx, gy, offset = np.random.default_rng(0).normal(0, 5, (3, 12, 21))
    gradient, flow, px, py = np.stack([gx, gy]), *np.zeros((3, 2, 12, 21))
    reach, step = tvl1_flow.LAMBDA * tvl1_flow.THETA, tvl1_flow.TAU / tvl1_flow.THETA
    for _ in range(7):
        flow -= gradient * np.clip((offset + (gradient * flow).sum(0)) / (gradient**2).sum(0), -reach, reach)
        flow += tvl1_flow.THETA * (np.diff(px, axis=2, prepend=0) + np.diff(py, axis=1, prepend=0))
        dx, dy = np.diff(flow, axis=2, append=flow[:, :, -1:]), np.diff(flow, axis=1, append=flow[:, -1:])
        px, py = np.stack([px + step * dx, py + step * dy]) / (1 + step * np.hypot(dx, dy))

    planes = np.zeros((9, 14, 21), np.float32)
    planes[tvl1_flow.GX :, 1:-1] = gx, gy, offset
    tvl1_flow._iterate(planes.reshape(9, -1), 21, np.tile(np.float32([step] * 20 + [0]), band_rows), 7)
    np.testing.assert_allclose(planes[:2, 1:-1], flow, atol=1e-4)


def test_the_median_filter_equals_scipys():
    from scipy.ndimage import median_filter

    flow = np.random.default_rng(0).random((2, 9, 37), np.float32)
    expected = median_filter(median_filter(flow, (1, 5, 1), mode="nearest"), (1, 1, 5), mode="nearest")
    np.testing.assert_array_equal(median_flow(flow), expected)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.zeros((2, 8, 8), np.float32), "got float32"),
        (np.zeros((2, 8, 8, 3), np.uint8), "Convert colour"),
        (np.zeros((8, 8), np.uint8), r"\(T, H, W\)"),
        (np.zeros((2, 0, 8), np.uint8), r"\(2, 0, 8\)"),
        (np.zeros((0, 8, 8), np.uint8), "at least one frame"),
        ([[[0]]], "got list"),
    ],
)
def test_bad_frames_are_named(frames, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tvl1(frames)


def test_importing_loads_neither_torch_nor_scikit_learn():
    check = "import sys, actionfuse.motion; assert not {'torch', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", check], check=True)
