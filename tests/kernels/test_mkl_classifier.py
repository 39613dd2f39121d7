import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import additive_chi2_kernel, chi2_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from actionfuse.kernels import MKLClassifier, blocks, kernel, reuse_kernels, solve_mkl, spaces
from actionfuse.kernels.linear_svm import solve_features
from actionfuse.kernels.problem import one_against_rest

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning")
NAMES = np.array(["wave", "clap", "dive", "écrire"])
KINDS = {"wide": "linear", "counts": "chi2"}
EXACT_AND_NYSTROM = [8.0, 3e-4]


def sample(samples=150, classes=4, seed=0):
    """Training blocks and labels, then as many for testing."""
    random = np.random.default_rng(seed)
    y = np.arange(2 * samples) % classes

    def view(width, signal):
        return signal * random.normal(size=(classes, width))[y] + random.normal(size=(len(y), width))

    X = {"table": view(6, 1.0), "wide": view(300, 0.15).astype(np.float16), "counts": np.exp(view(8, 0.5), dtype="f4")}
    train, test = ({name: values[rows] for name, values in X.items()} for rows in (np.s_[:samples], np.s_[samples:]))
    return train, NAMES[y[:samples]], test, NAMES[y[samples:]]


@parametrize_with_checks([MKLClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ["rbf", "linear", "chi2", "precomputed"])
def test_one_block_is_a_plain_svm(monkeypatch, kind):
    monkeypatch.setattr(blocks, "PANEL_ENTRIES", 5000)
    train, y, test, _ = sample()
    train, test = train["counts"].astype(float), test["counts"].astype(float)
    a, b = normalize(train), normalize(test)
    if kind == "linear":
        K, K_test = a @ a.T, b @ a.T
    elif kind == "chi2":
        gamma = -1 / additive_chi2_kernel(a)[np.triu_indices(len(a), 1)].mean()
        K, K_test = chi2_kernel(a, gamma=gamma), chi2_kernel(b, a, gamma=gamma)
    else:
        gamma = 1 / pdist(a, "sqeuclidean").mean()
        K, K_test = rbf_kernel(a, gamma=gamma), rbf_kernel(b, a, gamma=gamma)
    if kind == "precomputed":
        train, test = K, K_test
    spread = K.diagonal().mean() - K.mean()
    expected = OneVsRestClassifier(SVC(kernel="precomputed", C=2, tol=1e-5)).fit(K / spread, y)
    model = MKLClassifier(kernel=kind, scaling="l2", C=2, tol=1e-7).fit(train, y)
    np.testing.assert_allclose(model.decision_function(test), expected.decision_function(K_test / spread), atol=1e-3)
    assert model.predict(test).tolist() == expected.predict(K_test / spread).tolist()


@pytest.mark.parametrize("scaling", ["auto", "l2", "standard", "none"])
def test_scaling_a_block_changes_nothing(scaling):
    def probabilities(factor):
        train, y, test, _ = sample()
        train, test = ({name: factor * v.astype(np.float32) for name, v in X.items()} for X in (train, test))
        return MKLClassifier(kernel=KINDS, scaling=scaling).fit(train, y).predict_proba(test)

    np.testing.assert_allclose(probabilities(1000), probabilities(1), atol=5e-3)


@pytest.mark.parametrize("memory_gb", EXACT_AND_NYSTROM)
@pytest.mark.parametrize("classes", [2, 4])
def test_outputs_agree_with_each_other(classes, memory_gb):
    train, y, test, truth = sample(classes=classes)
    model = MKLClassifier(kernel=KINDS, memory_gb=memory_gb).fit(train, y)
    assert model.score(test, truth) > 0.85
    assert (model.classes_[model.predict_proba(test).argmax(axis=1)] == model.predict(test)).all()
    total, decision = sum(model.block_contributions(test).values()), model.decision_function(test)
    assert total.shape == (len(truth), classes)
    np.testing.assert_allclose(total[:, 1] + model.intercept_ if classes == 2 else total + model.intercept_, decision)
    np.testing.assert_allclose(np.linalg.norm(list(model.weights_.values()), axis=0), 1)
    assert list(model.weights_) == list(train)


@pytest.mark.parametrize("memory_gb", EXACT_AND_NYSTROM)
@pytest.mark.parametrize("weighting", ["margin", "held_out"])
def test_constant_blocks_and_zero_rows(weighting, memory_gb):
    train, y, test, truth = sample()
    for X in (train, test):
        X["wide"][:3] = 0
        X["table"] = np.full((len(y), 5), 0.1)
        X["counts"][:] = 0
    model = MKLClassifier(kernel=KINDS, weighting=weighting, memory_gb=memory_gb).fit(train, y)
    assert np.isfinite(model.predict_proba(test)).all()
    assert model.score(test, truth) > 0.5


def test_class_weights_are_sample_weights():
    train, y, test, _ = sample()
    by_class = MKLClassifier(class_weight={"clap": 0.05}).fit(train, y).decision_function(test)
    by_sample = MKLClassifier().fit(train, y, np.where(y == "clap", 0.05, 1)).decision_function(test)
    np.testing.assert_allclose(by_class, by_sample)
    assert by_class[:, 0].mean() < MKLClassifier().fit(train, y).decision_function(test)[:, 0].mean() - 0.1


def test_columns_in_a_pipeline_and_a_grid_search():
    train, y, test, _ = sample()
    columns = {"table": slice(0, 6), "counts": list(range(6, 14))}
    X, X_test = (np.hstack([part[name] for name in columns]) for part in (train, test))
    pipeline = make_pipeline(StandardScaler(), MKLClassifier(columns))
    search = GridSearchCV(pipeline, {"mklclassifier__p": [1, 2]}, cv=2).fit(X, y)
    by_name = MKLClassifier(p=search.best_params_["mklclassifier__p"]).fit({name: train[name] for name in columns}, y)
    np.testing.assert_allclose(search.decision_function(X_test), by_name.decision_function(test), atol=0.02)
    assert cross_val_score(MKLClassifier(kernel="precomputed"), rbf_kernel(X[:, :6]), y, cv=2).min() > 0.6


@pytest.mark.parametrize("memory_gb", EXACT_AND_NYSTROM)
def test_saved_model_predicts_the_same(tmp_path, memory_gb):
    train, y, test, _ = sample()
    train["given"], test["given"] = rbf_kernel(train["table"]), rbf_kernel(test["table"], train["table"])
    kinds = KINDS | {"given": "precomputed"}
    model = MKLClassifier(kernel=kinds, C=[1, 10], class_weight={"clap": 2}, memory_gb=memory_gb).fit(train, y)
    model.save(tmp_path / "model")
    loaded = MKLClassifier.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(test), model.predict_proba(test), atol=1e-6)
    assert loaded.predict(test).tolist() == model.predict(test).tolist()
    assert (loaded.get_params(), loaded.held_out_) == (model.get_params(), model.held_out_)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_saved_columns_and_damaged_files(tmp_path):
    train, y, *_ = sample()
    model = MKLClassifier({"a": slice(3), "b": range(3, 6)}).fit(train["table"], y.astype(object))
    model.save(path := tmp_path / "model")
    assert MKLClassifier.load(path).predict(train["table"]).tolist() == model.predict(train["table"]).tolist()
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        MKLClassifier.load(path)


@pytest.mark.parametrize("memory_gb", [8.0, 1.9e-4])
def test_reused_kernels_are_computed_once_and_change_nothing(monkeypatch, memory_gb):
    train, y, test, _ = sample()
    fits = [(["table", "wide"], "margin"), (["wide", "counts"], "uniform"), (["counts", "table"], "margin")]

    def decisions(train, test):
        for names, weighting in fits:
            model = MKLClassifier(weighting=weighting, memory_gb=memory_gb, tol=1e-6)
            yield model.fit({name: train[name] for name in names}, y).decision_function(test)

    expected, fitted, evaluated = list(decisions(train, test)), [], []
    features = kernel.Kernel.features
    monkeypatch.setattr(spaces, "fit_kernel", lambda *a: fitted.append(a[0].name) or kernel.fit_kernel(*a))
    monkeypatch.setattr(kernel.Kernel, "features", lambda self, v: evaluated.append(id(v)) or features(self, v))
    np.testing.assert_allclose(list(decisions(reuse_kernels(train), reuse_kernels(test))), expected, atol=1e-3)
    assert sorted(fitted) == sorted(train)
    assert [evaluated.count(id(values)) for values in test.values()] == [1, 1, 1]


@pytest.mark.parametrize(("p", "shared"), [(1, False), (2, False), (2, True)])
def test_the_solver_on_features_matches_the_one_on_kernels(p, shared):
    random = np.random.default_rng(0)
    y = np.arange(1200) % 3
    features = (random.normal(size=(3, 2, 10))[y] / 2 + random.normal(size=(1200, 2, 10))).astype(np.float32) / 3
    found = solve_features(features, one_against_rest(y), np.ones(1200), None, p=p, shared=shared, tol=1e-3)
    expected = solve_mkl(np.stack([part @ part.T for part in features.swapaxes(0, 1)]), y, p=p, shared=shared)
    # Its regularised intercept can add no more than this.
    assert (
        -1e-3 < found.objective / expected.objective - 1 < (expected.intercept**2).sum() / 2 / expected.objective + 1e-3
    )
    np.testing.assert_allclose(found.weights, expected.weights, atol=0.03)


@pytest.mark.parametrize("weighting", ["margin", "uniform", "held_out"])
def test_nystrom_follows_the_exact_model_on_smooth_kernels(weighting):
    train, y, test, _ = sample(600)
    train = {"curved": train["table"][:, :3], "flat": train["table"][:, 3:]}
    test = {"curved": test["table"][:, :3], "flat": test["table"][:, 3:]}
    exact, small = (
        MKLClassifier(kernel={"flat": "linear"}, weighting=weighting, memory_gb=budget).fit(train, y)
        for budget in (8, 0.002)
    )
    assert (exact.n_landmarks_, small.n_landmarks_) == (None, 128)
    assert np.abs(exact.predict_proba(test) - small.predict_proba(test)).mean() < 0.01


def test_defaults_suit_the_tables_of_mfeat(real_data):
    tables = {path.stem: np.loadtxt(path, delimiter=",", skiprows=1) for path in real_data.glob("mfeat/*.csv")}
    train, test = ({name: table[first::2, :-1] for name, table in tables.items()} for first in (0, 1))
    y = tables["mfeat-mor"][:, -1]
    assert MKLClassifier().fit(train, y[::2]).score(test, y[1::2]) >= 0.975


def test_bad_blocks_are_named():
    train, y, test, _ = sample()
    holed, skewed = train["table"].copy(), rbf_kernel(train["table"])
    holed[7, 1], skewed[3, 4] = np.nan, 2
    for values, kind, message in [
        (holed, "rbf", "'odd' contains NaN.*row 7"),
        (train["table"][1:], "rbf", "'odd': 149"),
        (train["table"][:, 0], "rbf", "'odd' must have the shape"),
        (y[:, None], "rbf", "'odd' must be a dense array of real numbers"),
        (train["table"], "chi2", "'odd' has negative"),
        (train["table"], "precomputed", "'odd' must be a square"),
        (skewed, "precomputed", "'odd' is not symmetric"),
        (train["table"], "poly", "'odd' must be one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            MKLClassifier(kernel={"odd": kind}).fit(train | {"odd": values}, y)
    model = MKLClassifier().fit(train, y)
    with pytest.raises(ValueError, match=r"lacks.*'wide'"):
        model.predict({"table": test["table"], "counts": test["counts"]})
    with pytest.raises(ValueError, match="'wide' must have 300 columns"):
        model.predict(test | {"wide": test["table"]})
    with pytest.raises(ValueError, match="'odd' asks for columns"):
        MKLClassifier({"odd": slice(3, 9)}).fit(train["table"], y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": {"typo": "linear"}}, "'typo'"),
        ({"weighting": "best"}, "weighting must be"),
        ({"C": []}, "C must be"),
        ({"C": [1, -1]}, "C must be"),
        ({"class_weight": "even"}, "class_weight"),
        ({"blocks": {"table": slice(6)}}, "leave blocks=None"),
        ({"memory_gb": 1e-6}, "too little"),
        ({"memory_gb": 3e-4, "solver": "silp"}, "needs whole kernels"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    train, y, *_ = sample()
    with pytest.raises(ValueError, match=message):
        MKLClassifier(**settings).fit(train, y)


def test_importing_loads_no_torch(tmp_path):
    code = "import sys, actionfuse.kernels; assert not {'torch', 'mosek'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_class_weights_find_labels_that_look_like_numbers():
    train, y, test, _ = sample()
    digits = np.unique(y, return_inverse=True)[1].astype(str)
    found = MKLClassifier(class_weight={"0": 0.05}).fit(train, digits).decision_function(test)
    np.testing.assert_allclose(found, MKLClassifier(class_weight={"clap": 0.05}).fit(train, y).decision_function(test))
    with pytest.raises(ValueError, match=r"class_weight names \[0\]"):
        MKLClassifier(class_weight={0: 0.05}).fit(train, digits)


def test_a_reused_block_takes_the_name_it_is_given():
    train, y, test, _ = sample()
    model = MKLClassifier().fit({"pose": reuse_kernels(train)["table"]}, y)
    expected = MKLClassifier().fit(train["table"], y).decision_function(test["table"])
    np.testing.assert_allclose(model.decision_function({"pose": test["table"]}), expected, atol=1e-6)
