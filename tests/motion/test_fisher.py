from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load, save
from scipy.special import softmax
from scipy.stats import norm

from actionfuse.motion import FisherEncoder, Trajectories, dense_trajectories
from actionfuse.motion.histograms import CELL_STEPS, TRACK_VALUES, add_histograms, split_types
from actionfuse.motion.mirroring import mirror_descriptors
from actionfuse.motion.mixture import Mixture
from actionfuse.motion.trajectories import DESCRIPTOR_SIZES


@pytest.fixture(scope="module")
def encoder(tracked):
    return FisherEncoder.fit(iter([tracked]), videos=1, components=4)


def test_the_mixture_finds_known_gaussians():
    random = np.random.default_rng(0)
    points = np.vstack([random.normal(-3, 0.5, (1000, 3)), random.normal(2, 1, (3000, 3))]).astype(np.float32)
    mixture = Mixture.fit(points, 2, random)
    order = np.argsort(mixture.priors)
    np.testing.assert_allclose(mixture.priors[order], [0.25, 0.75], atol=0.01)
    np.testing.assert_allclose(mixture.means[order], [[-3] * 3, [2] * 3], atol=0.1)
    np.testing.assert_allclose(mixture.variances[order], [[0.25] * 3, [1] * 3], rtol=0.15)


def test_the_projection_spans_scikit_learns(tracked):
    from sklearn.decomposition import PCA

    sample = tracked[:200]
    axes = FisherEncoder.fit([sample], videos=1, components=1).to_arrays()["hog.axes"]
    pca = PCA(48, svd_solver="full").fit(sample.hog)
    np.testing.assert_allclose((sample.hog @ axes).var(0, ddof=1), pca.explained_variance_, rtol=0.01)


def test_the_vector_equals_its_definition(encoder, tracked):
    tracked = tracked[:60]  # On the whole set that the mixture was fitted to, the gradient is zero.
    arrays, expected = encoder.to_arrays(), []
    places = np.column_stack([tracked.points.mean(1), tracked.last_frame])
    places = (places - places.mean(0)) / (places.std(0) + 1)
    for name in DESCRIPTOR_SIZES:
        priors, means, deviations = (
            arrays[f"{name}.priors"],
            arrays[f"{name}.means"],
            arrays[f"{name}.variances"] ** 0.5,
        )
        x = np.hstack([(getattr(tracked, name) - arrays[f"{name}.centre"]) @ arrays[f"{name}.axes"], places])[:, None]
        q = softmax(norm.logpdf(x, means, deviations).sum(-1) + np.log(priors), axis=1)[..., None]
        d = (x - means) / deviations
        u, v = (q * d).mean(0) / np.sqrt(priors[:, None]), (q * (d**2 - 1)).mean(0) / np.sqrt(2 * priors[:, None])
        z = np.vstack([u, v])
        z = np.sign(z) * np.sqrt(abs(z) / abs(z).sum())
        z /= np.linalg.norm(z, axis=1, keepdims=True) + 1e-3
        expected.append(z.ravel() / np.linalg.norm(z) / np.sqrt(5))
    vector = encoder.encode(tracked)
    assert vector.dtype == np.float32 and vector.shape == (456 * 4,)
    np.testing.assert_allclose(vector, np.concatenate(expected), atol=1e-3)


def test_like_motions_give_like_vectors(scenes, encoder):
    motions = [(2, 0), (3, 0), (0, 2), (0, 3)]
    samples = [dense_trajectories(scenes.film(20, actor=motion)) for motion in motions]
    vectors = np.stack([encoder.encode(sample) for sample in samples])
    assert (vectors @ vectors.T - 2 * np.eye(4)).argmax(1).tolist() == [1, 0, 3, 2]


@pytest.mark.parametrize("rows", [[], [0], [0, 1, 2], [0] * 100, range(40)], ids=len)
@pytest.mark.parametrize("mirror", [False, True])
def test_few_or_no_trajectories_give_finite_vectors(tracked, rows, mirror):
    nothing = Trajectories.concatenate([])
    encoder = FisherEncoder.fit([tracked[np.array(rows, int)], nothing], videos=2, mirror=mirror)
    assert np.linalg.norm(encoder.encode(tracked)) == pytest.approx(1, abs=1e-5)
    np.testing.assert_array_equal(encoder.encode(nothing), np.zeros_like(encoder.encode(tracked)))


def test_mirrored_descriptors_are_those_of_the_mirrored_video(scenes):
    def describe(grey, flow):
        sums = np.zeros((1, TRACK_VALUES), np.float32)
        add_histograms([grey], [flow], np.int32([[16, 16, 0, 0, cell] for cell in range(3)]), sums)
        return split_types(CELL_STEPS * sums)

    grey, flow = scenes.texture(32, 32), np.random.default_rng(0).normal(size=(2, 32, 32)).astype(np.float32)
    flipped = describe(np.fliplr(grey).copy(), np.stack([-np.fliplr(flow[0]), np.fliplr(flow[1])]))
    for name, values in describe(grey, flow).items():
        np.testing.assert_allclose(mirror_descriptors(name, values), flipped[name], atol=1e-4, err_msg=name)
    assert mirror_descriptors("trajectory", np.arange(30)[None])[0, :4].tolist() == [0, 1, -2, 3]


@pytest.mark.parametrize("mirror", [False, True])
def test_left_and_right_differ_unless_mirrored(tracked, mirror):
    descriptors = {name: mirror_descriptors(name, getattr(tracked, name)) for name in DESCRIPTOR_SIZES}
    flipped = replace(tracked, points=tracked.points * (-1, 1) + (159, 0), **descriptors)
    encoder = FisherEncoder.fit([tracked, flipped], videos=2, components=4, mirror=mirror)
    similarity = encoder.encode(tracked) @ encoder.encode(flipped)
    assert similarity > 0.999 if mirror else similarity < 0.5


@pytest.mark.parametrize("mirror", [False, True])
def test_storing_or_refitting_gives_the_same_vector(tracked, mirror):
    encoder = FisherEncoder.fit([tracked], videos=1, components=4, mirror=mirror)
    stored = FisherEncoder.from_arrays(load(save(encoder.to_arrays())))
    for other in (stored, FisherEncoder.fit([tracked], videos=1, components=4, mirror=mirror)):
        np.testing.assert_array_equal(other.encode(tracked), encoder.encode(tracked))


def test_bad_input_is_named(tracked):
    with pytest.raises(ValueError, match="of 2 videos, but samples yielded 1"):
        FisherEncoder.fit([tracked], videos=2)
    with pytest.raises(ValueError, match="at least 1"):
        FisherEncoder.fit([tracked], videos=1, components=0)
    with pytest.raises(ValueError, match=r"lack trajectory\.priors"):
        FisherEncoder.from_arrays({})
