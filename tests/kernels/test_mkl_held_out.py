import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.metrics.pairwise import rbf_kernel

from actionfuse.kernels import MKLClassifier, ridge_weights
from actionfuse.kernels.fold_inverse import invert_for
from actionfuse.kernels.held_out import hold_out

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning")
TRAIN, VALIDATION, TEST, CLASSES = 560, 140, 3000, 10
FITTED = TRAIN + VALIDATION
LABELS = np.arange(FITTED + TEST) % CLASSES
IS_VALIDATION = np.arange(FITTED) >= TRAIN


def view(random, signal, width=40):
    centres = random.normal(size=(CLASSES, width))[LABELS]
    return (np.reshape(signal, (-1, 1)) * centres + random.normal(size=centres.shape)).astype(np.float32)


def fine_tuned(random, signal):
    """Almost perfect on the rows that the network saw, and only as good as `signal` on the others."""
    return view(random, np.where(np.arange(len(LABELS)) < TRAIN, 3.0, signal))


def fit_and_test(X, validation=IS_VALIDATION, weighting="held_out"):
    model = MKLClassifier(weighting=weighting, C=[0.3, 1, 3, 10])
    model.fit({name: values[:FITTED] for name, values in X.items()}, LABELS[:FITTED], validation=validation)
    probabilities = model.predict_proba({name: values[FITTED:] for name, values in X.items()})
    return model, probabilities.argmax(axis=1) == LABELS[FITTED:], probabilities.max(axis=1)


def calibration_error(right, confidence):
    bins = np.minimum((confidence * 10).astype(int), 9)
    return np.abs(np.bincount(bins, right - confidence)).sum() / len(right)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("intruder", ["noise", "narrow noise", "memoriser"])
def test_a_useless_block_costs_at_most_one_point(intruder, seed):
    random = np.random.default_rng(seed)
    X = {"good": view(random, 0.35), "fair": view(random, 0.25)}
    useless = fine_tuned(random, 0) if intruder == "memoriser" else view(random, 0, 300 if intruder == "noise" else 4)
    _, right, confidence = fit_and_test(X | {"useless": useless})
    assert right.mean() >= fit_and_test(X)[1].mean() - 0.01
    assert calibration_error(right, confidence) <= 0.08


def test_a_fine_tuned_block_helps_where_margin_weights_are_misled():
    random = np.random.default_rng(2)
    frozen = {"good": view(random, 0.35), "fair": view(random, 0.25)}
    X = frozen | {"tuned": fine_tuned(random, 0.25)}
    _, right, confidence = fit_and_test(X)
    assert right.mean() > max(fit_and_test(frozen)[1].mean(), fit_and_test(X, weighting="margin")[1].mean())
    assert calibration_error(right, confidence) <= 0.08


def test_groups_expose_a_block_that_only_recognises_the_source():
    random = np.random.default_rng(0)
    groups = np.arange(300) // 5
    y = groups % 3
    X = {
        "action": random.normal(size=(3, 10))[y] / 2 + random.normal(size=(300, 10)),
        "source": random.normal(size=(60, 30))[groups] + 0.1 * random.normal(size=(300, 30)),
    }
    leaky, honest = (MKLClassifier(weighting="held_out").fit(X, y, groups=given) for given in (None, groups))
    assert leaky.weights_["action"][0] < leaky.weights_["source"][0]
    assert leaky.held_out_score_ > honest.held_out_score_ + 0.1
    assert honest.weights_["action"][0] > honest.weights_["source"][0]
    assert "by group" in honest.held_out_


def test_the_held_out_score_is_that_of_a_model_fitted_on_the_other_rows():
    values, y = view(np.random.default_rng(0), 0.3)[:FITTED], LABELS[:FITTED]
    model = MKLClassifier().fit(values, y, groups=IS_VALIDATION, validation=IS_VALIDATION)
    expected = MKLClassifier().fit(values[:TRAIN], y[:TRAIN]).score(values[TRAIN:], y[TRAIN:])
    assert model.held_out_score_ == pytest.approx(expected, abs=1.5 / VALIDATION)
    on_all = MKLClassifier().fit(values, y)
    np.testing.assert_allclose(model.decision_function(values), on_all.decision_function(values), atol=0.01)


def test_a_sample_of_the_rows_finds_the_useful_block(monkeypatch):
    monkeypatch.setattr(ridge_weights, "MAX_SAMPLES", 300)
    random = np.random.default_rng(0)
    model, *_ = fit_and_test({"good": view(random, 0.5), "noise": view(random, 0, 4)}, validation=None)
    assert model.weights_["good"][0] > 5 * model.weights_["noise"][0]


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_groups_whole_and_every_class_fitted(seed):
    random = np.random.RandomState(seed)
    size = random.randint(2, 60)
    labels, groups = random.randint(4, size=size), random.randint(random.randint(1, 20), size=size)
    folds = hold_out(labels, groups, None, random).folds
    assert np.sum(folds, axis=0).max() <= 1
    for fold in folds:
        assert set(labels[~fold]) == set(labels)
        # A group's row stays behind only if its class has no other fold to be learnt from.
        for row in np.flatnonzero(~fold & np.isin(groups, groups[fold])):
            assert not np.any(folds, axis=0)[labels == labels[row]].any()


@pytest.mark.parametrize(
    ("arguments", "held"),
    [
        ({}, 4),
        ({"groups": list("aabb")}, 0),
        ({"validation": [False] * 4}, 0),
        ({"validation": [True] * 4}, 4),
        ({"validation": [True, False, False, False]}, 1),
        ({"validation": [True, True, True, False], "groups": list("aaab")}, 1),
    ],
)
def test_too_few_held_out_samples(arguments, held):
    X, y = {"a": np.array([[0.0], [0.1], [1.0], [1.1]]), "b": np.eye(4)}, list("xxyy")
    model = MKLClassifier(weighting="held_out", C=[100, 1, 10]).fit(X, y, **arguments)
    assert model.predict(X).tolist() == y
    assert (model.C_, model.weights_["a"]) == (10, model.weights_["b"])
    assert model.held_out_.startswith(f"{held} sample") and "nothing was tuned" in model.held_out_
    assert (model.held_out_score_ is None) == (held == 0)


def test_validation_must_be_a_mask():
    with pytest.raises(ValueError, match="boolean mask"):
        MKLClassifier().fit(np.eye(4), [0, 0, 1, 1], validation=[0, 1, 2, 3])


def test_the_ridge_gradient_matches_finite_differences():
    random = np.random.default_rng(0)
    kernels = np.stack([rbf_kernel(view(random, signal)[:60].astype(float)) for signal in (0.6, 0.3, 0)])
    folds = [np.arange(60) // 20 == fold for fold in range(3)]
    loss = ridge_weights.RidgeLoss(kernels, LABELS[:60], random.uniform(0.5, 2, 60), folds)
    point = random.normal(size=4)
    np.testing.assert_allclose(loss(point)[1], approx_fprime(point, lambda x: loss(x)[0], 1e-5), atol=2e-3)


@pytest.mark.parametrize("ridge", [1.0, -3.0])
def test_the_parts_of_the_inverse_match_the_whole_also_if_it_is_indefinite(ridge):
    random = np.random.default_rng(0)
    matrix = rbf_kernel(random.normal(size=(30, 4))) + ridge * np.eye(30)
    folds, values = np.split(random.permutation(30)[:20], [1, 12]), random.normal(size=(30, 2))
    parts, whole = invert_for(matrix, folds), np.linalg.inv(matrix)
    np.testing.assert_allclose(parts.times(values), whole @ values)
    expected = np.hstack([whole[:, fold] @ values[fold] for fold in folds])
    np.testing.assert_allclose(parts.columns_times([values[fold] for fold in folds]), expected)
    for fold, corner in zip(folds, parts.corners(), strict=True):
        np.testing.assert_allclose(corner, whole[np.ix_(fold, fold)])
