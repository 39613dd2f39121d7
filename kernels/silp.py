"""The paper's way to the kernel weights: a semi-infinite linear program around libsvm (Sonnenburg et al. 2006)."""

from collections.abc import Sequence

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC

from actionfuse.kernels.linear_programs import LP_SOLVERS
from actionfuse.kernels.problem import Progress, norm, uniform_weights
from actionfuse.kernels.smo import KernelSvm, assign

MAX_CUTS = 1000
MAX_TANGENTS_PER_CUT = 30


def cutting_planes(svms: Sequence[KernelSvm], p: float, tol: float, lp: str) -> np.ndarray:
    """Solve SVMs that share their weights until the relative gap is at most `tol`, and return the weights.

    Each round of SVM solves gives a cut, t >= linear - weights @ squares / 2, and the LP minimises t under all cuts.
    The ball of the p-norm enters as tangents, added wherever the LP's solution lies outside it.
    """
    kernels = svms[0].kernels
    weights = uniform_weights(len(kernels), p)
    rows, limits = [np.r_[weights ** (p - 1), 0.0]], [1.0]
    combined = np.empty(kernels.shape[1:])
    violation, unit = 1e-3, 0.0
    for _ in range(MAX_CUTS):
        combined[:] = np.tensordot(weights.astype(kernels.dtype), kernels, 1)
        for svm in svms:
            _solve_with_libsvm(svm, combined, violation)
        progress = Progress.total(svm.measure(weights) for svm in svms)
        if progress.svm_gap > tol * progress.objective(weights) / 4:
            if violation > 1e-5:
                violation /= 10
            else:  # libsvm rounds kernels to float32, which a large C magnifies beyond the tolerance
                progress = Progress.total(svm.improve(weights, tol / 100) for svm in svms)
        if progress.gap(weights, p) <= tol:
            break
        unit = unit or progress.linear / 1000  # the LP's tolerances are absolute
        rows.append(np.r_[-progress.squares / 2 / unit, -1.0])
        limits.append(-progress.linear / unit)
        for _ in range(MAX_TANGENTS_PER_CUT):
            proposal = np.maximum(LP_SOLVERS[lp](np.array(rows), np.array(limits))[:-1], 0.0)
            length = norm(proposal, p)
            weights = proposal / length if length else weights
            if length <= 1 + max(tol, progress.gap(weights, p)) / 10:
                break
            rows.append(np.r_[weights ** (p - 1), 0.0])
            limits.append(1.0)
    return weights


def _solve_with_libsvm(svm: KernelSvm, combined: np.ndarray, violation: float) -> None:
    # libsvm misnumbers its support vectors when it drops samples of weight zero itself.
    rows = np.flatnonzero(svm.costs)
    kernel = combined if len(rows) == len(combined) else combined[np.ix_(rows, rows)]
    with config_context(assume_finite=True):
        fitted = SVC(kernel="precomputed", tol=violation).fit(kernel, svm.signs[rows], svm.costs[rows])
    coef = np.zeros(len(combined))
    coef[rows[fitted.support_]] = fitted.dual_coef_[0]
    assign([svm], [coef])
