import sys

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from actionfuse.kernels import check_solver, descent, linear_programs, silp, solve_mkl

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
NORMS = [1, 4 / 3, 2, 4]
SOLVERS = [("smo", 1), ("smo", 2), ("silp", 1), ("silp", 2)]


def problem(seed, samples=30, classes=2, signal=1.0):
    random = np.random.default_rng(seed)
    y = np.arange(samples) % classes
    views = [signal * s * random.normal(size=(classes, 4))[y] + random.normal(size=(samples, 4)) for s in (1, 0.5, 0)]
    return np.stack([rbf_kernel(views[0], gamma=0.1), views[1] @ views[1].T / 4, rbf_kernel(views[2], gamma=0.2)]), y


def signs_of(y):
    classes = np.unique(y)
    return np.where(y == (classes[1:] if len(classes) == 2 else classes)[:, None], 1.0, -1.0)


def dual_optimum(K, signs, costs, p):
    """max sum(alpha) - |t|_q / 2 with t >= s(alpha), by a general-purpose solver. For p = 1, t is one number."""
    size, q = signs.size, 1 if p == 1 else p / (p - 1)

    def squares(x):
        coef = x[:size].reshape(signs.shape) * signs
        return np.einsum("ci,kij,cj->k", coef, K, coef)

    extra = 1 if p == 1 else len(K)
    result = minimize(
        lambda x: np.linalg.norm(x[size:], q) / 2 - x[:size].sum(),
        np.r_[np.zeros(size), np.ones(extra)],
        method="SLSQP",
        bounds=[(0, cost) for cost in np.broadcast_to(costs, signs.shape).ravel()] + [(0, None)] * extra,
        constraints=[
            {"type": "eq", "fun": lambda x: (x[:size].reshape(signs.shape) * signs).sum(axis=1)},
            {"type": "ineq", "fun": lambda x: x[size:] - squares(x)},
        ],
        options={"maxiter": 500, "ftol": 1e-9},
    )
    return -result.fun


def libsvm_optimum(K, y, p):
    """min over the weights of libsvm's objective, by a general-purpose solver."""

    def objective(weights):
        svm = SVC(kernel="precomputed", tol=1e-6).fit(np.tensordot(weights, K, 1), y)
        coef, rows = svm.dual_coef_[0], svm.support_
        squares = K[:, rows][:, :, rows] @ coef @ coef
        return np.abs(coef).sum() - weights @ squares / 2, -squares / 2

    ball = {"type": "ineq", "fun": lambda weights: 1 - (np.abs(weights) ** p).sum()}
    start = np.full(len(K), len(K) ** (-1 / p))
    return minimize(objective, start, jac=True, method="SLSQP", bounds=[(0, 1)] * len(K), constraints=ball).fun


@pytest.mark.parametrize("p", NORMS)
@pytest.mark.parametrize("seed", range(3))
def test_objective_matches_a_general_solver_of_the_dual(seed, p):
    K, y = problem(seed)
    C, weight = [0.3, 1.0, 10.0][seed], np.random.default_rng(seed).choice([0, 0.5, 1, 2], len(y))
    solution = solve_mkl(K, y, C, p, sample_weight=weight)
    assert solution.objective == pytest.approx(dual_optimum(K, signs_of(y), C * weight, p), rel=1e-4)
    assert np.linalg.norm(solution.weights[0], p) == pytest.approx(1)


@pytest.mark.parametrize("p", NORMS)
def test_shared_weights_solve_the_joint_problem(p):
    K, y = problem(3, samples=15, classes=3)
    solution = solve_mkl(K, y, p=p, shared=True)
    assert solution.objective == pytest.approx(dual_optimum(K, signs_of(y), 1.0, p), rel=1e-4)
    assert solution.weights.shape == (3, 3)
    assert (solution.weights == solution.weights[0]).all()


@pytest.mark.parametrize("p", NORMS)
def test_objective_on_mfeat(real_data, p):
    tables = [np.loadtxt(path, delimiter=",", skiprows=1)[::3] for path in sorted(real_data.glob("mfeat/*.csv"))]
    K, y = np.stack([rbf_kernel(scale(table[:, :-1])) for table in tables]), tables[0][:, -1]
    for digit in (3, 6):
        expected = libsvm_optimum(K, y == digit, p)
        for solver in ("smo", "silp") if p in (1, 2) else ("smo",):
            assert solve_mkl(K, y == digit, p=p, solver=solver).objective == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("p", NORMS)
def test_few_support_vectors_among_many_samples(p):
    K, y = problem(4, samples=600, classes=12, signal=3.0)
    solution = solve_mkl(K.astype(np.float32), y == 0, p=p)
    assert np.count_nonzero(solution.dual_coef) < 150
    assert solution.objective == pytest.approx(libsvm_optimum(K, y == 0, p), rel=1e-4)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("p", [1, 2])
def test_solvers_agree(p, shared):
    K, y = problem(5, samples=80, classes=3)
    weight = np.arange(len(y)) % 4
    fast, paper = (solve_mkl(K, y, 2.0, p, shared, solver=solver, sample_weight=weight) for solver in ("smo", "silp"))
    assert fast.objective == pytest.approx(paper.objective, rel=1e-4)
    np.testing.assert_allclose(fast.weights, paper.weights, atol=0.03)
    np.testing.assert_allclose(fast.decision, paper.decision, atol=0.05)


@pytest.mark.parametrize("tol", [0.1, 0.01])
def test_the_gap_bounds_the_error(tol):
    K, y = problem(6)
    rough = solve_mkl(K, y, tol=tol)
    assert abs(rough.objective / dual_optimum(K, signs_of(y), 1.0, 2) - 1) <= rough.gap <= tol


def test_one_kernel_is_a_plain_svm():
    K, y = problem(7, samples=90, classes=4)
    names = np.array(["run", "clap", "wave", "dive"])[y]
    solution = solve_mkl(K[:1], names, C=3.0, tol=1e-7)
    expected = OneVsRestClassifier(SVC(kernel="precomputed", C=3.0, tol=1e-7)).fit(K[0], names).decision_function(K[0])
    np.testing.assert_allclose(solution.decision, expected, atol=1e-4)
    np.testing.assert_allclose(K[0] @ solution.dual_coef.T + solution.intercept, expected, atol=1e-4)


@pytest.mark.parametrize(("solver", "p"), SOLVERS)
@pytest.mark.parametrize("case", ["duplicates", "contradictions", "constant", "all constant", "loner", "large C"])
def test_hard_problems_converge(case, solver, p):
    K, y = problem(8, samples=60)
    if case in ("duplicates", "contradictions"):
        K, y = np.tile(K, (1, 2, 2)), np.r_[y, y if case == "duplicates" else 1 - y]
    elif case == "constant":
        K[1], K[2] = 1, 0
    elif case == "all constant":
        K[:] = 1
    elif case == "loner":
        y[0] = 2
    solution = solve_mkl(K, y, C=1000 if case == "large C" else 1, p=p, solver=solver)
    assert solution.gap <= 1e-4
    assert np.isfinite(solution.decision).all()


@pytest.mark.parametrize("solver", ["smo", "silp"])
def test_stopping_short_warns(monkeypatch, solver):
    monkeypatch.setattr(descent, "MAX_ROUNDS", 1)
    monkeypatch.setattr(silp, "MAX_CUTS", 1)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        assert solve_mkl(*problem(9), solver=solver).gap > 1e-4


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (5.0, "not symmetric")])
def test_a_bad_kernel_is_named(value, message):
    K, y = problem(0)
    K[1, 2, 7] = value
    with pytest.raises(ValueError, match=rf"K\[1\].*{message}"):
        solve_mkl(K, y)


def test_bad_arguments_are_refused():
    K, y = problem(0)
    for arguments, message in [
        ({"K": K[:, :5]}, "square"),
        ({"K": K[0]}, "shape"),
        ({"K": [K[0], K[1, :5, :5]]}, "one shape"),
        ({"K": 1 - K[:1]}, "not distances"),
        ({"y": y[1:]}, "one entry for each"),
        ({"y": 0 * y}, "one class"),
        ({"C": 0}, "C must be"),
        ({"p": 0.5}, "at least 1"),
        ({"p": 3, "solver": "silp"}, "p=1 or p=2"),
        ({"solver": "newton"}, "smo, silp"),
        ({"lp": "mosek"}, "needs solver='silp'"),
        ({"sample_weight": y}, "zero in class 0"),
        ({"sample_weight": y - 0.5}, "not negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            solve_mkl(**{"K": K, "y": y} | arguments)


def test_mosek_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "mosek", None)
    with pytest.raises(ValueError, match="pip install"):
        check_solver("silp", "mosek", 2)


def test_mosek_has_no_licence(monkeypatch, tmp_path):
    pytest.importorskip("mosek")
    monkeypatch.setenv("MOSEKLM_LICENSE_FILE", str(tmp_path / "absent.lic"))
    with pytest.raises(ValueError, match=r"licence.*lp='highs'"):
        check_solver("silp", "mosek", 2)


@pytest.mark.parametrize("p", [1, 2])
def test_the_task_handed_to_mosek_is_the_right_program(monkeypatch, tmp_path, p):
    """Mosek writes a task without a licence, and HiGHS solves the file in its place."""
    pytest.importorskip("mosek")
    from scipy.optimize._highspy._core import _Highs

    def solve_through_file(rows, limits):
        path = str(tmp_path / "task.mps")
        with linear_programs.mosek_task(rows, limits) as task:
            task.writedata(path)
        highs = _Highs()
        highs.setOptionValue("output_flag", False)
        highs.readModel(path)
        highs.run()
        return np.array(highs.getSolution().col_value)

    monkeypatch.setitem(linear_programs.LP_SOLVERS, "highs", solve_through_file)
    K, y = problem(10)
    expected = dual_optimum(K, signs_of(y), 1.0, p)
    assert solve_mkl(K, y, p=p, solver="silp").objective == pytest.approx(expected, rel=1e-4)
