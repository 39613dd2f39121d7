import numpy as np
import pytest

from actionfuse.kernels import MKLClassifier

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning")


def sample(sizes, seed, memorised=None):
    """Training blocks and labels of the given class sizes, then 300 test samples a class."""
    random = np.random.default_rng(seed)
    y, truth = np.repeat(range(len(sizes)), sizes), np.repeat(range(len(sizes)), 300)
    centres = random.normal(size=(len(sizes), 300))
    train, test = ({"a": 0.16 * centres[labels] + random.normal(size=(len(labels), 300))} for labels in (y, truth))
    if memorised is not None:
        train["tuned"] = np.where(memorised, 1, 0.1)[:, None] * centres[y] + random.normal(size=(len(y), 300))
        test["tuned"] = 0.1 * centres[truth] + random.normal(size=(len(truth), 300))
    return train, y, test, truth


def recalls(model, test, truth):
    return np.bincount(truth, model.predict(test) == truth) / np.bincount(truth)


@pytest.mark.parametrize(
    ("sizes", "memory_gb"), [((8, 70, 70), 8.0), ((70, 8), 8.0), ((8, 140), 8.0), ((8, 500, 500), 2e-3)]
)
def test_a_small_class_is_found(sizes, memory_gb):
    train, y, test, truth = sample(sizes, seed=0)
    shared, own = (MKLClassifier(calibration=c, memory_gb=memory_gb).fit(train, y) for c in ("shared", "per_class"))
    assert recalls(shared, test, truth).min() < 0.25
    assert recalls(own, test, truth).min() > 0.5
    probabilities = own.predict_proba(test)
    assert (probabilities.argmax(axis=1) == own.predict(test)).all()
    decision = own.decision_function(test)
    assert ((decision > 0 if len(sizes) == 2 else decision.argmax(axis=1)) == own.predict(test)).all()


# Without any validation sample, nothing can tell what a memorising block does to new samples.
@pytest.mark.parametrize(
    ("small", "others", "memorise"),
    [(0, 0, False), *((*held, memorise) for held in [(0, 14), (1, 14), (2, 14), (1, 4)] for memorise in (False, True))],
)
def test_a_small_class_is_found_with_few_validation_samples(small, others, memorise):
    validation = np.r_[np.arange(8) < small, np.tile(np.arange(70) < others, 2)]
    train, y, test, truth = sample((8, 70, 70), seed=1, memorised=~validation if memorise else None)
    model = MKLClassifier(weighting="held_out", calibration="per_class").fit(train, y, validation=validation)
    assert recalls(model, test, truth).min() > 0.5


@pytest.mark.parametrize("size", [2, 5, 40])
def test_equal_classes_lose_nothing(size):
    gains = []
    for seed in range(4):
        train, y, test, truth = sample([size] * 5, seed)
        shared, own = (MKLClassifier(calibration=c).fit(train, y).score(test, truth) for c in ("shared", "per_class"))
        gains.append(own - shared)
    assert np.mean(gains) > -0.01


def test_probabilities_match_the_share_of_right_answers():
    train, y, test, truth = sample((20, 200, 200), seed=2)
    model = MKLClassifier(calibration="per_class").fit(train, y)
    assert model.predict_proba(test).max(axis=1).mean() == pytest.approx(model.score(test, truth), abs=0.05)


def test_a_tiny_class_does_not_take_over():
    train, y, test, truth = sample((2, 300, 300), seed=3)
    assert recalls(MKLClassifier(calibration="per_class").fit(train, y), test, truth)[1:].min() > 0.8
