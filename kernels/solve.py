"""Lp-norm multiple kernel learning on kernel matrices."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from actionfuse.kernels.checks import check_kernel, check_positive, check_sample_weight, check_solver, encode_labels
from actionfuse.kernels.problem import MKLSolution, Progress, one_against_rest, weight_sharing
from actionfuse.kernels.silp import cutting_planes
from actionfuse.kernels.smo import KernelSvm, diagonals_of
from actionfuse.kernels.threads import in_threads
from actionfuse.kernels.working_sets import solve_sets

SETS_AT_ONCE = 64  # they share each pass over the kernels, and each holds (m, n) outputs meanwhile


def solve_mkl(
    K: ArrayLike,
    y: ArrayLike,
    C: float = 1.0,
    p: float = 2.0,
    shared: bool = False,
    *,
    solver: str = "smo",
    lp: str = "highs",
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-4,
) -> MKLSolution:
    """Minimise, over weights >= 0 of p-norm at most 1, the objective of the SVM on `sum_k weights[k] * K[k]`.

    Args:
        K: (m, n, n) positive semi-definite kernels. A contiguous float32 or float64 array is not copied.
        y: (n,) labels. Each class, in sorted order, is one problem against the rest; two classes make one problem.
        C: the cost of a margin error, multiplied per sample by `sample_weight` (n,).
        shared: one set of weights for all problems, instead of one each.
        solver: "smo", or "silp", the semi-infinite linear program, whose LPs go to `lp`, "highs" or "mosek".
        tol: the relative duality gap to reach. Stopping short of it gives a ConvergenceWarning.
    """
    check_solver(solver, lp, p)
    check_positive("C", C)
    check_positive("tol", tol)
    kernels = _as_kernels(K)
    classes, labels = encode_labels(y, kernels.shape[1])
    costs = C * check_sample_weight(sample_weight, classes, labels)
    return solve_kernels(kernels, one_against_rest(labels), costs, p=p, shared=shared, solver=solver, lp=lp, tol=tol)


def solve_kernels(
    kernels: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    *,
    p: float,
    shared: bool,
    solver: str,
    lp: str,
    tol: float,
) -> MKLSolution:
    """`solve_mkl` on checked input: signs (problems, n) and each sample's cost (n,)."""
    diagonals = diagonals_of(kernels)
    sharing = weight_sharing(len(signs), shared)
    parts: list[MKLSolution] = []
    for batch in np.array_split(sharing, math.ceil(len(sharing) / SETS_AT_ONCE)):
        sets = [[KernelSvm(kernels, diagonals, signs[problem], costs) for problem in problems] for problems in batch]
        # Threads would each hold a combined kernel in the cutting-plane solver.
        found = solve_sets(sets, p, tol) if solver == "smo" else [cutting_planes(svms, p, tol, lp) for svms in sets]
        parts += [_solution(svms, weights, p) for svms, weights in zip(sets, found, strict=True)]
    solution = MKLSolution(
        weights=np.vstack([part.weights for part in parts]),
        dual_coef=np.vstack([part.dual_coef for part in parts]),
        intercept=np.hstack([part.intercept for part in parts]),
        decision=np.hstack([part.decision for part in parts]),
        objective=sum(part.objective for part in parts),
        gap=max(part.gap for part in parts),
    )
    warn_if_short(solution.gap, tol)
    return solution


def warn_if_short(gap: float, tol: float) -> None:
    if not gap <= tol:
        message = f"MKL stopped at a duality gap of {gap:.2g}, above tol={tol:g}. A smaller C converges sooner."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _solution(svms: Sequence[KernelSvm], weights: np.ndarray, p: float) -> MKLSolution:
    progress = Progress.total(svm.measure(weights) for svm in svms)
    return MKLSolution(
        weights=np.tile(weights, (len(svms), 1)),
        dual_coef=np.array([svm.coef for svm in svms]),
        intercept=np.array([svm.intercept for svm in svms]),
        decision=np.array([svm.decision for svm in svms]).T,
        objective=progress.objective(weights),
        gap=progress.gap(weights, p),
    )


def _as_kernels(K: ArrayLike) -> np.ndarray:
    if isinstance(K, Sequence) and len(shapes := {np.shape(kernel) for kernel in K}) > 1:
        raise ValueError(f"The kernels in K must have one shape, but have {sorted(shapes)}.")
    kernels = np.asarray(K)
    if kernels.ndim != 3 or not kernels.size:
        raise ValueError(f"K must have the shape (kernels, samples, samples), not {kernels.shape}.")
    kernels = np.ascontiguousarray(kernels, np.float32 if kernels.dtype == np.float32 else np.float64)
    in_threads(lambda k: check_kernel(f"K[{k}]", kernels[k]), range(len(kernels)))
    return kernels
