"""The rounds on the summed kernel, which only large problems reach unless its thresholds are lowered."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from actionfuse.kernels import solve_mkl, working_sets
from actionfuse.kernels.problem import one_against_rest
from actionfuse.kernels.row_sums import add_products

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning")


@pytest.fixture(autouse=True)
def all_problems_are_large(monkeypatch):
    monkeypatch.setattr(working_sets, "CACHED_BYTES", 0)


def problem(classes, samples=200, kernels=8):
    random = np.random.default_rng(0)
    y = np.arange(samples) % classes
    views = 0.4 * random.normal(size=(kernels, classes, 16))[:, y] + random.normal(size=(kernels, samples, 16))
    return np.stack([rbf_kernel(view, gamma=1 / 32) for view in views]).astype(np.float32), y


def assert_optimal(solution, K, y, costs, p, shared=False):
    """By the duality gap, worked out from the solution alone."""
    signs, coef, weights = one_against_rest(y), solution.dual_coef, solution.weights
    assert ((coef * signs >= 0) & (coef * signs <= costs)).all()
    np.testing.assert_allclose(coef.sum(axis=1), 0, atol=1e-8)
    np.testing.assert_allclose(np.linalg.norm(weights, p, axis=1), 1)
    outputs = np.einsum("kij,cj->cki", K.astype(np.float64), coef)
    squares = np.einsum("cki,ci->ck", outputs, coef)
    decision = np.einsum("ck,cki->ci", weights, outputs) + solution.intercept[:, None]
    np.testing.assert_allclose(solution.decision.T, decision, atol=1e-8)
    stretches = 1 + np.r_[0, np.geomspace(1e-7, 0.1, 200)][:, None]
    hinge = (costs * np.maximum(1 - stretches[..., None] * signs * decision, 0)).sum(axis=2)
    primal = (stretches**2 * (weights * squares).sum(axis=1) / 2 + hinge).min(axis=0).sum()
    largest = np.linalg.norm(squares.sum(axis=0) if shared else squares, np.inf if p == 1 else p / (p - 1), axis=-1)
    assert np.abs(coef).sum() - largest.sum() / 2 == pytest.approx(primal, rel=1e-4)


@pytest.mark.parametrize("p", [1, 2, 4])
@pytest.mark.parametrize(("classes", "shared"), [(2, False), (20, False), (20, True), (70, False)])
def test_the_rounds_reach_the_optimum(classes, shared, p):
    K, y = problem(classes)
    costs = np.random.default_rng(1).choice([0.5, 1, 2], len(y)) * (np.arange(len(y)) < 190)
    assert_optimal(solve_mkl(K, y, p=p, shared=shared, sample_weight=costs), K, y, costs, p, shared)


def test_like_kernels_need_no_step_on_them_all(monkeypatch):
    monkeypatch.delattr(working_sets.SharedWeights, "_finish")
    assert solve_mkl(*problem(20)).gap <= 1e-4


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("case", ["unlike", "constant", "large C"])
def test_a_sum_that_misleads_does_no_harm(case, p):
    K, y = problem(16, samples=96)
    if case == "unlike":
        K[0], K[1], K[2], K[3] = np.eye(len(y)), 0, 30 * K[2], K[3] ** 0.1
    elif case == "constant":
        K[:] = 1
    C = 1000 if case == "large C" else 1
    assert_optimal(solve_mkl(K, y, C, p), K, y, C, p)


def test_row_sums_equal_the_dense_product():
    random = np.random.default_rng(2)
    K, _ = problem(2, samples=37, kernels=2)
    factors = random.normal(size=(5, 37)) * (np.arange(37) < np.array([0, 1, 8, 9, 37])[:, None])
    into = np.ones((5, 2, 37))
    add_products(K, factors, into)
    np.testing.assert_allclose(into, 1 + np.einsum("si,kij->skj", factors, K), atol=1e-12)
