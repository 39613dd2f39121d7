import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_distances, euclidean_distances, rbf_kernel
from sklearn.preprocessing import normalize

from actionfuse.kernels import MKLClassifier, blocks
from actionfuse.kernels.class_means import fit_class_means
from actionfuse.kernels.spaces import BlockSpec

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning")


def draw(labels, seed, world=0, signal=0.5):
    """An embedding and a table. Each world has its own common part and classes."""
    fixed, random = np.random.default_rng([1, world]), np.random.default_rng([2, seed])

    def view(width, common, signal):
        centres = common * fixed.normal(size=width) + signal * fixed.normal(size=(8, width))
        return centres[labels] + random.normal(size=(len(labels), width))

    return {"wide": view(300, 1, signal), "table": view(10, 3, 1)}


@pytest.mark.parametrize(
    ("classes", "size", "settings"),
    [(4, 50, {}), (2, 50, {}), (2, 2, {}), (6, 2, {}), (4, 50, {"memory_gb": 3e-4}), (4, 50, {"kernel": "linear"})],
)
def test_strangers_are_unsure_and_trained_classes_are_not(classes, size, settings):
    y, new = np.arange(classes * size) % classes, np.arange(600) % classes
    model = MKLClassifier(unsure_rate=0.05, **settings).fit(draw(y, 0), y)
    assert model.is_unsure(draw(new, 1)).mean() <= 0.1
    assert model.is_unsure(draw(new, 1, world=1)).mean() >= 0.95
    assert model.is_unsure(draw(new, 1) | {"wide": np.zeros((600, 300))}).all()
    assert roc_auc_score(np.arange(1200) >= 600, model.novelty(draw(np.r_[new, np.full(600, 7)], 1))) > 0.9


@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_the_rate_holds_for_new_groups(rate):
    def grouped(seed, count):
        groups = np.arange(count) // 4
        return {"wide": draw(np.arange(count // 4) % 3, seed)["wide"][groups] + draw(groups * 0, 9)["wide"] / 3}, groups

    train, groups = grouped(0, 800)
    model = MKLClassifier(unsure_rate=rate).fit(train, groups % 3, groups=groups)
    assert model.is_unsure(grouped(1, 2000)[0]).mean() == pytest.approx(rate, rel=0.5)


def test_a_block_that_memorised_its_rows_is_judged_on_the_validation_rows():
    y, validation = np.arange(300) % 3, np.arange(300) >= 240
    X = {"wide": np.where(validation[:, None], draw(y, 0)["wide"], draw(y, 0, signal=3)["wide"])}
    model = MKLClassifier(weighting="held_out", unsure_rate=0.05).fit(X, y, validation=validation)
    assert model.is_unsure(draw(y, 1)).mean() <= 0.1
    assert model.is_unsure(draw(y, 1, world=1)).mean() >= 0.95


def test_one_group_a_class_still_gives_a_threshold():
    y = np.arange(100) % 2
    model = MKLClassifier(unsure_rate=0.05).fit(draw(y, 0), y, groups=y)
    assert model.is_unsure(draw(y, 1)).mean() <= 0.1
    assert model.is_unsure(draw(y, 1, world=1)).all()


@pytest.mark.parametrize(("rate", "count"), [(None, 40), (0.05, 2)])
def test_never_unsure_without_a_rate_or_with_one_sample_a_class(rate, count):
    y = np.arange(count) % 2
    model, strangers = MKLClassifier(unsure_rate=rate).fit(draw(y, 0), y), draw(y, 1, world=1)
    assert model.novelty(strangers).tolist() == [0] * count
    assert model.is_unsure(strangers).tolist() == [False] * count


def test_a_block_for_novelty_alone_survives_saving_and_a_dropped_one_is_not_read(tmp_path):
    y = np.arange(200) % 2
    train, test = draw(y, 0), draw(y, 1)
    model = MKLClassifier(weighting="held_out", unsure_rate=0.05)
    model.fit(train | {"copy": train["wide"]}, y, costs={"wide": 1, "copy": 2}, novelty_only=["table"])
    model.save(tmp_path / "model")
    loaded = MKLClassifier.load(tmp_path / "model")
    assert (list(loaded.weights_), loaded.blocks_needed_) == (["wide"], ["wide", "table"])
    assert loaded.score({"wide": test["wide"]}, y) == 1
    np.testing.assert_allclose(loaded.novelty(test), model.novelty(test), atol=1e-5)
    assert loaded.is_unsure(test | {"table": test["table"] + 5}).all()
    with pytest.raises(ValueError, match=r"lacks.*'table'"):
        loaded.novelty({"wide": test["wide"]})
    with pytest.raises(ValueError, match="'table' must have 10 columns"):
        loaded.novelty(test | {"table": test["wide"]})


def test_a_precomputed_kernel_is_judged_by_its_decision_values():
    y = np.arange(200) % 4
    train, known, strange = (draw(labels, seed)["wide"] for seed, labels in enumerate([y, y, np.full(200, 7)]))
    model = MKLClassifier(kernel="precomputed", unsure_rate=0.05).fit(rbf_kernel(train), y)
    assert model.is_unsure(rbf_kernel(known, train)).mean() <= 0.1
    assert model.is_unsure(rbf_kernel(strange, train)).mean() >= 0.95


@pytest.mark.parametrize("name", ["wide", "table"])
def test_distances_match_scikit_learn(monkeypatch, name):
    monkeypatch.setattr(blocks, "PANEL_ENTRIES", 100)
    y, fold = np.arange(60) % 3, np.arange(60) < 20
    block = blocks.Block(name, values := draw(y, 0)[name])
    fitted = fit_class_means(BlockSpec(block, "rbf", "auto"), np.flatnonzero(~fold), y[~fold])
    rows = normalize(values) if name == "wide" else values / values[~fold].std(axis=0) / 10**0.5
    means = [rows[~fold & (y == label)].mean(axis=0) for label in range(3)]
    expected = 2 * cosine_distances(rows, means) if name == "wide" else euclidean_distances(rows, means, squared=True)
    np.testing.assert_allclose(fitted.distances(block), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("settings", "only", "message"),
    [
        ({"unsure_rate": 1}, [], "unsure_rate must"),
        ({"calibration": "platt"}, [], "calibration must"),
        ({}, ["typo"], "'typo'"),
        ({}, ["wide", "table"], "every block"),
    ],
)
def test_bad_arguments_are_refused(settings, only, message):
    y = np.arange(10) % 2
    with pytest.raises(ValueError, match=message):
        MKLClassifier(**settings).fit(draw(y, 0), y, novelty_only=only)
