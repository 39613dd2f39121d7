"""Multiple kernel learning on explicit features, by dual coordinate descent (Hsieh et al. 2008).

The intercept is the weight of a constant feature, so unlike the kernel solver's it is slightly regularised.
"""

from functools import partial

import numpy as np

from actionfuse.kernels.descent import descend
from actionfuse.kernels.problem import MKLSolution, Progress, svm_gap, uniform_weights, weight_sharing
from actionfuse.kernels.solve import warn_if_short
from actionfuse.kernels.threads import in_threads
from actionfuse.plumbing.compiled import compiled

MAX_PASSES = 60
EPOCHS_PER_BURST = 10
MIN_NEWCOMERS = 500
MARGIN_SLACK = 0.05


class LinearSvm:
    """One two-class SVM on features (n, m, d), which works on the samples in `rows` alone."""

    def __init__(
        self, features: np.ndarray, lengths: np.ndarray, scales: np.ndarray, signs: np.ndarray, costs: np.ndarray
    ) -> None:
        """`lengths` (n, m) are squared, and `scales` (m,) multiply the blocks' kernels.

        The methods take a weight per block, or a single one, which makes all the scaled blocks one kernel.
        """
        self.features, self.lengths, self.scales, self.signs, self.costs = features, lengths, scales, signs, costs
        self.coef = np.zeros(len(signs))
        self.sums = np.zeros(features.shape[1:], np.float32)  # coef @ features
        self.rows = np.zeros(0, np.intp)
        self._random = np.random.default_rng(0)

    def choose_rows(self, decision: np.ndarray) -> None:
        """The support vectors, and on each side the worst offenders among the others."""
        margins = self.signs * decision
        chosen = [np.flatnonzero(self.coef)]
        room = max(len(chosen[0]) // 2, MIN_NEWCOMERS)
        for sign in (-1, 1):
            waiting = (self.coef == 0) & (self.costs > 0) & (self.signs == sign) & (margins < 1 + MARGIN_SLACK)
            rows = self._random.permutation(np.flatnonzero(waiting))
            chosen.append(rows[np.argsort(margins[rows], kind="stable")[:room]])
        self.rows = np.concatenate(chosen)

    def improve(self, weights: np.ndarray, violation: float) -> Progress:
        state = self.features, self.lengths, weights * self.scales, self.signs, self.costs, self.coef, self.sums
        for _ in range(EPOCHS_PER_BURST):
            if _epoch(*state, self._random.permutation(self.rows), self.coef.sum()) <= violation:
                break
        decision = np.full(len(self.rows), self.coef.sum())
        _add_outputs(self.features, self.rows, self.primal(weights), decision)
        return self.measure(weights, decision, self.rows)

    def primal(self, weights: np.ndarray) -> np.ndarray:
        return (self.sums * (weights * self.scales)[:, None]).astype(np.float32)

    def measure(self, weights: np.ndarray, decision: np.ndarray, rows: np.ndarray | slice) -> Progress:
        squares = np.square(self.sums, dtype=np.float64).sum(axis=1) * self.scales
        squares = squares.reshape(len(weights), -1).sum(axis=1)
        alpha_sum, intercept_square = np.abs(self.coef[rows]).sum(), self.coef[rows].sum() ** 2
        gap = svm_gap(decision, self.signs[rows], self.costs[rows], alpha_sum, weights @ squares + intercept_square)
        return Progress(alpha_sum - intercept_square / 2, squares, gap)


def solve_features(
    features: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    fixed_weights: np.ndarray | None,
    *,
    p: float,
    shared: bool,
    tol: float,
) -> MKLSolution:
    """MKL on the linear kernels of features (n, m, d). One matrix product per pass checks all samples and problems."""
    n, m, _ = features.shape
    lengths = np.einsum("ikd,ikd->ik", features, features)
    scales = np.ones(m) if fixed_weights is None else fixed_weights
    svms = [LinearSvm(features, lengths, scales, problem, costs) for problem in signs]
    weights = np.tile(uniform_weights(m if fixed_weights is None else 1, p), (len(svms), 1))
    decision, gaps, objectives = np.zeros(signs.shape), np.ones(len(svms)), np.zeros(len(svms))

    def work_on(problems: list[int], gap: np.ndarray) -> None:
        for problem in problems:
            svms[problem].choose_rows(decision[problem])
        # No use in polishing while samples outside the working set still matter.
        rough = min(gap[problems[0]] / 8, 0.1)
        members = [svms[problem] for problem in problems]
        weights[problems] = descend(members, weights[problems[0]], p, max(rough, tol / 2), max(4 * rough, 2 * tol))

    unfinished = weight_sharing(len(svms), shared and fixed_weights is None)
    for _ in range(MAX_PASSES):
        in_threads(partial(work_on, gap=gaps), unfinished)
        changed = np.concatenate(unfinished)
        primal = np.array([svms[problem].primal(weights[problem]).ravel() for problem in changed])
        intercept = np.array([svm.coef.sum() for svm in svms])
        decision[changed] = primal @ features.reshape(n, -1).T + intercept[changed, None]
        for problems in unfinished:
            common = weights[problems[0]]
            progress = Progress.total(svms[at].measure(common, decision[at], slice(None)) for at in problems)
            gaps[problems], objectives[problems[0]] = progress.gap(common, p), progress.objective(common)
        unfinished = [problems for problems in unfinished if gaps[problems[0]] > tol]
        if not unfinished:
            break
    warn_if_short(gaps.max(), tol)
    dual_coef = np.array([svm.coef for svm in svms])
    return MKLSolution(weights * scales, dual_coef, intercept, decision.T, objectives.sum(), gaps.max())


@compiled
def _epoch(
    features: np.ndarray,
    lengths: np.ndarray,
    weights: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    coef: np.ndarray,
    sums: np.ndarray,
    rows: np.ndarray,
    intercept: float,
) -> float:
    """One exact step on each of `rows`. Returns the largest violation that it met."""
    m, d = sums.shape
    worst = 0.0
    for i in rows:
        slope, curvature = signs[i] - intercept, 1.0
        for k in range(m):
            product = np.float32(0)
            for t in range(d):
                product += sums[k, t] * features[i, k, t]
            slope -= weights[k] * product
            curvature += weights[k] * lengths[i, k]
        bound = signs[i] * costs[i]
        moved = min(max(coef[i] + slope / curvature, min(bound, 0.0)), max(bound, 0.0))
        step = moved - coef[i]
        if step != 0:
            worst = max(worst, abs(step) * curvature)
            coef[i] = moved
            intercept += step
            for k in range(m):
                for t in range(d):
                    sums[k, t] += np.float32(step) * features[i, k, t]
    return worst


@compiled
def _add_outputs(features: np.ndarray, rows: np.ndarray, primal: np.ndarray, decision: np.ndarray) -> None:
    m, d = primal.shape
    for at in range(len(rows)):
        i, product = rows[at], np.float32(0)
        for k in range(m):
            for t in range(d):
                product += primal[k, t] * features[i, k, t]
        decision[at] += product
