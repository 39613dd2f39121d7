import numpy as np
import pytest

from actionfuse.kernels import MKLClassifier

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning")
Y = np.arange(1300) % 4
TRAIN, TEST = np.s_[:300], np.s_[300:]


def views(seed=0, **signals):
    random = np.random.default_rng(seed)
    return {name: s * random.normal(size=(4, 20))[Y] + random.normal(size=(len(Y), 20)) for name, s in signals.items()}


def part(X, rows):
    return {name: values[rows] for name, values in X.items()}


def fit(X, costs=None, rows=TRAIN, **settings):
    return MKLClassifier(**{"weighting": "held_out"} | settings).fit(part(X, rows), Y[rows], costs=costs)


@pytest.mark.parametrize("memory_gb", [8.0, 1.2e-3])
def test_a_useless_block_is_gone_and_useful_ones_stay_whatever_they_cost(tmp_path, memory_gb):
    X = views(good=0.4, noise=0, fair=0.35)
    model, whole = (fit(X, costs, memory_gb=memory_gb) for costs in ({"good": 9, "noise": 1, "fair": 5}, None))
    model.save(tmp_path / "model")
    loaded = MKLClassifier.load(tmp_path / "model")
    assert list(loaded.kernels_) == list(loaded.weights_) == loaded.blocks_needed_ == ["good", "fair"]
    assert list(whole.weights_) == list(loaded.held_out_without_) == list(X)
    needed = {name: X[name][TEST] for name in ("good", "fair")}
    assert loaded.score(needed, Y[TEST]) >= whole.score(part(X, TEST), Y[TEST]) - 0.01


@pytest.mark.parametrize("cheap", ["a", "b"])
def test_of_two_equal_blocks_the_cheaper_stays(cheap):
    values = views(a=0.5)["a"]
    assert list(fit({"a": values, "b": values}, {"a": 2, "b": 2, cheap: 1}).weights_) == [cheap]


@pytest.mark.parametrize("settings", [{"rows": np.s_[:16]}, {"weighting": "uniform"}, {"weighting": "margin"}])
def test_nothing_is_dropped_without_held_out_weights(settings):
    model = fit(views(good=1, noise=0), {"good": 1, "noise": 9}, **settings)
    assert list(model.weights_) == list(model.held_out_without_) == ["good", "noise"]


def test_the_score_without_a_block_is_that_of_a_fit_on_the_others():
    X, validation = views(good=0.5, fair=0.3, noise=0), np.arange(300) >= 150  # one group, so one fold

    def fitted(names):
        blocks = {name: X[name][TRAIN] for name in names}
        return MKLClassifier(weighting="held_out").fit(blocks, Y[TRAIN], groups=validation, validation=validation)

    expected = {name: fitted([other for other in X if other != name]).held_out_score_ for name in X}
    assert fitted(X).held_out_without_ == pytest.approx(expected, abs=1.5 / 150)
    assert fitted(["good"]).held_out_without_ == {}


@pytest.mark.parametrize("seed", range(4))
def test_a_misleading_block_goes_even_with_two_groups_a_class(seed):
    random = np.random.default_rng(seed)
    # Each scene was used for two classes, and at test time for all of them.
    scenes = np.where(np.arange(len(Y)) < 48, (Y + np.arange(len(Y)) // 4 % 2) % 4, random.integers(4, size=len(Y)))
    X = views(seed, motion=0.4) | {"looks": np.eye(4)[scenes] + 0.05 * random.normal(size=(len(Y), 4))}
    rows, groups = np.s_[:48], (4 * scenes + Y)[:48]
    model = MKLClassifier(weighting="held_out", calibration="per_class")
    alone = model.fit({"motion": X["motion"][rows]}, Y[rows], groups=groups).score(part(X, TEST), Y[TEST])
    model.fit(part(X, rows), Y[rows], groups=groups, costs={"motion": 9, "looks": 1})
    assert model.score(part(X, TEST), Y[TEST]) >= alone - 0.03


@pytest.mark.parametrize(("costs", "message"), [({"a": 1}, r"lacks.*'b'"), ({"a": 1, "b": np.nan}, "block 'b'")])
def test_bad_costs_are_named(costs, message):
    with pytest.raises(ValueError, match=message):
        fit(views(a=1, b=1), costs)


def test_held_out_probabilities_follow_the_given_rows():
    values = views(a=0.5)["a"][TRAIN]
    values[299], weights, validation = values[203], np.where(np.arange(300) == 250, 0, 1), np.arange(300) >= 200
    model = MKLClassifier().fit(values, Y[TRAIN], weights, groups=validation, validation=validation)
    scored = validation & (weights > 0)
    assert (np.isnan(model.held_out_proba_).all(axis=1) == ~scored).all()
    other = MKLClassifier().fit(values[:200], Y[:200])
    other.sharpness_ = model.sharpness_
    assert np.abs(model.held_out_proba_[scored] - other.predict_proba(values[scored])).mean() < 0.01


def test_held_out_probabilities_expose_wrong_labels():
    y, wrong = Y[TRAIN].copy(), np.arange(0, 300, 21)
    y[wrong] = (y[wrong] + 1) % 4
    model = MKLClassifier(calibration="per_class").fit(views(a=0.6)["a"][TRAIN], y)
    assert np.isin(wrong, np.argsort(model.held_out_proba_[np.arange(300), y])[:30]).mean() >= 0.9
