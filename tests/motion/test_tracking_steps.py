"""The tracker's compiled steps against OpenCV and NumPy, at widths that do and do not fill their last register."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates

from actionfuse.motion import Trajectories, dense_trajectories, farneback
from actionfuse.motion.camera import on_levels
from actionfuse.motion.corners import strongest_corners
from actionfuse.motion.matching import build_octaves, match_points
from actionfuse.motion.resampling import enlarge_flow, shrink

SHAPES = [(32, 32), (33, 47), (61, 41), (46, 130)]


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [1, 2**0.5, 2, 2**2.5])
def test_shrinking_equals_opencvs_blur_and_resize(random, shape, scale):
    image = random.integers(0, 256, [round(side * scale) for side in shape], np.uint8)
    sigma = (scale - 1) / 2
    taps = max(3, round(5 * sigma) | 1)
    expected = cv2.resize(cv2.GaussianBlur(image.astype(np.float32), (taps, taps), sigma), shape[::-1])
    np.testing.assert_allclose(shrink(image, scale, shape), expected, atol=0.01)


@pytest.mark.parametrize("shape", SHAPES)
def test_enlarged_flow_equals_opencvs_resize(random, shape):
    flow, large = random.normal(size=(2, *shape)).astype(np.float32), tuple(round(side * 2**0.5) for side in shape)
    expected = [cv2.resize(flow[k], large[::-1]) * large[1 - k] / shape[1 - k] for k in range(2)]
    np.testing.assert_allclose(enlarge_flow(flow, large), expected, atol=1e-3)


def fitted_quadratics(image):
    """Each pixel's coefficients of x, y, xx, yy and xy, by weighted least squares: (5, H, W)."""
    y, x = np.mgrid[-5:6, -5:6].reshape(2, -1)
    weights = np.exp(-(x**2 + y**2) / (4 * 1.5**2))
    fit = np.linalg.pinv(np.stack([x, y, x * x, y * y, x * y, x**0], 1) * weights[:, None]) * weights
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 5, "edge"), (11, 11))
    return np.einsum("tk,hwk->thw", fit[:5], windows.reshape(*image.shape, -1))


@pytest.mark.parametrize("shape", SHAPES)
def test_polynomials_equal_a_least_squares_fit(random, shape):
    image = random.uniform(0, 255, shape).astype(np.float32)
    found = farneback.expand(image)[farneback.MARGIN : -farneback.MARGIN, :, : shape[1]]
    np.testing.assert_allclose(found.swapaxes(0, 1), fitted_quadratics(image), atol=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("roughness", [0.2, 3, 100])
def test_a_flow_step_equals_its_definition(random, shape, roughness):
    images = random.uniform(0, 255, (2, *shape)).astype(np.float32)
    flow = random.normal(0, roughness, (2, *shape)).astype(np.float32)
    homography = np.array([[1.02, 0.01, -1.5], [-0.02, 0.99, 0.7], [1e-4, -2e-4, 1]])

    grid, last = np.indices(shape)[::-1], np.reshape(shape[::-1], (2, 1, 1)) - 1
    carried = np.tensordot(homography, [*grid, np.ones(shape)], 1)
    places = (carried[:2] / carried[2] + flow).clip(0, last)
    trust = (farneback.EDGE_TRUST * np.min([*grid, *places, *(last - grid), *(last - places)], 0)).clip(max=1)
    before = fitted_quadratics(images[0])
    after = np.array([map_coordinates(term, places[::-1], order=1) for term in fitted_quadratics(images[1])])
    _, _, xx, yy, xy = trust * (before + after) / 2
    a = np.array([[xx, xy / 2], [xy / 2, yy]])
    b = trust * (before - after)[:2] / 2 + np.einsum("ijhw,jhw->ihw", a, flow)
    pooling = {"sigma": 1.5, "radius": 5, "mode": "constant", "axes": (0, 1)}
    left = gaussian_filter(np.einsum("kihw,kjhw->hwij", a, a), **pooling)
    right = gaussian_filter(np.einsum("kihw,khw->hwi", a, b), **pooling)
    left += farneback.DAMPING * np.einsum("hwii,jk->hwjk", left, np.eye(2))
    determinants = np.linalg.det(left)
    adjugates = left[..., ::-1, ::-1] * [[1, -1], [-1, 1]]
    expected = np.einsum("hwij,hwj->ihw", adjugates, right) / (determinants + farneback.REGULARISER)

    farneback._refine(*map(farneback.expand, images), on_levels(homography, [shape])[0], flow)
    np.testing.assert_allclose(flow, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_cell_gives_its_first_strongest_corner(random, shape):
    texture, side = (random.integers(-60, 4, shape).clip(0)).astype(np.float32), 5
    expected = []
    for top, left in side * np.argwhere(np.ones(np.floor_divide(shape, side))):
        if (cell := texture[top : top + side, left : left + side]).any():
            expected.append((left + cell.argmax() % side, top + cell.argmax() // side))
    np.testing.assert_array_equal(strongest_corners(texture, side), expected)


@pytest.mark.parametrize(("shape", "pan"), [((61, 75), (1.3, -0.6)), ((150, 201), (-9.5, 6.25))])
def test_matches_equal_opencvs_lucas_kanade(scenes, random, shape, pan):
    first, second = scenes.film(2, shape, pan=pan)
    points = random.integers(20, np.subtract(shape[::-1], 20), (50, 2)).astype(np.float32)
    found, moved = match_points(build_octaves(first), build_octaves(second), points)
    expected, _, _ = cv2.calcOpticalFlowPyrLK(first, second, points, None, winSize=(16, 16), maxLevel=3)
    np.testing.assert_array_equal(found, points)
    np.testing.assert_allclose(moved, expected, atol=0.05)


def test_a_point_without_texture_is_not_matched():
    octaves = build_octaves(np.full((40, 40), 7, np.uint8))
    assert not len(match_points(octaves, octaves, np.float32([[0, 0], [20, 20], [39, 39]]))[0])


CHECKED = """
import sys
import numpy as np
from actionfuse.motion import dense_trajectories
from actionfuse.motion.lanes import load, total
from numba import njit

for name, clip in np.load(sys.argv[1]).items():
    np.savez(f"{sys.argv[1]}-{name}", **dense_trajectories(clip).to_arrays())
try:
    njit(lambda values: total(load(values[:8], (1,))))(np.zeros(9, np.float32))
except IndexError:
    print("bounds were checked")
"""


def test_tracking_stays_within_its_arrays_and_needs_no_special_instructions(scenes, random, action, tmp_path):
    clips = {"action": action}
    for shape in [*SHAPES, *((32 + extra, 39 - extra) for extra in range(8))]:
        noise = random.integers(0, 256, (17, *shape), np.uint8)
        pans = [scenes.film(17, shape, pan=pan) for pan in [(5, 4), (-5, -4)]]
        clips[f"{shape[0]}x{shape[1]}"] = np.concatenate([noise, *pans, noise // 128 * 255])
    np.savez(file := tmp_path / "clips.npz", **clips)
    numba = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    # glibc then fills new memory with huge values, which show if they are read before they are written.
    environment = os.environ | numba | {"MALLOC_PERTURB_": "1"}
    result = subprocess.run([sys.executable, "-c", CHECKED, file], env=environment, capture_output=True, text=True)
    assert result.stdout == "bounds were checked\n", result.stderr
    found, expected = Trajectories.from_arrays(np.load(f"{file}-action.npz")), dense_trajectories(action)
    assert len(found) == pytest.approx(len(expected), rel=0.02)
    for name in ("hog", "hof", "mbhx", "mbhy"):
        np.testing.assert_allclose(getattr(found, name).mean(0), getattr(expected, name).mean(0), atol=0.005)
