"""The fast solver's plan: a rough solution shows which samples matter, and the fine work is done on a copy of those.

A copy of all m kernels is exact, and quick while it stays in the cache. A larger problem goes in rounds: steps on a
copy of the summed kernel, then one pass over the true kernels, shared by all SVMs, that corrects their outputs.
"""

from collections.abc import Sequence

import numpy as np

from actionfuse.kernels.descent import descend
from actionfuse.kernels.problem import Progress, uniform_weights
from actionfuse.kernels.smo import KernelSvm, assign
from actionfuse.kernels.stand_in import StandIn, SummedKernel
from actionfuse.kernels.threads import in_threads, thread_count

ROUGH_GAP = 0.3
ROUGH_VIOLATION = 0.4
SUMMED_VIOLATION = 0.2
FINE_VIOLATION = 0.1
MARGIN_SLACK = 0.05
MAX_RESTRICTIONS = 4
CACHED_BYTES = 32e6  # a usual last-level cache
MANY_SVMS = 16  # for fewer, a start on the summed kernel saves less than the sum costs
STAND_IN_GAIN = 30  # a round cannot divide the true gap by much more, however well its stand-ins are solved
STAND_IN_UPDATES = 100
STAND_IN_TOL = 0.8  # of `tol`; the rest is room for the stand-in's error
SLACK_PER_GAP = 3  # near the optimum the steps are short, and fewer samples can reach the margin
STALE_WEIGHTS = 0.15  # the relative distance at which the kernels are summed anew


def solve_sets(sets: Sequence[Sequence[KernelSvm]], p: float, tol: float) -> list[np.ndarray]:
    """Solve sets of SVMs on the same kernels, each to a relative gap of `tol`, and return each set's weights."""
    svms = [svm for members in sets for svm in members]
    kernels = svms[0].kernels
    problems = [SharedWeights(members, p, tol) for members in sets]
    summed = None
    if len(kernels) > 1 and len(svms) >= MANY_SVMS:
        summed = SummedKernel(kernels, problems[0].weights)
        _start_on(summed, svms)
    left = _unsolved(problems)
    while left:
        weights = np.mean([problem.weights for problem in left], axis=0)
        if summed is None or np.linalg.norm(weights - summed.weights) > STALE_WEIGHTS * np.linalg.norm(weights):
            del summed  # there is room for one
            summed = SummedKernel(kernels, weights)
        _step_on(summed, left)
        left = _unsolved(left)
    return [problem.weights for problem in problems]


class SharedWeights:
    """SVMs that have their kernel weights in common, on their way to the optimum."""

    def __init__(self, svms: Sequence[KernelSvm], p: float, tol: float) -> None:
        self.svms, self.p, self.tol = svms, p, tol
        self.m, self.n = len(svms[0].kernels), len(svms[0].signs)
        self.weights = uniform_weights(self.m, p)
        self.gap = np.inf

    def solve_or_defer(self) -> bool:
        """Solve on the true kernels, or return True if a round on the summed one promises to be quicker."""
        if not self.svms[0].coef.any():
            self.weights = descend(self.svms, self.weights, self.p, max(self.tol, ROUGH_GAP), ROUGH_VIOLATION)
        before, self.gap = self.gap, self._measured_gap()
        if self.gap <= self.tol:
            return False
        in_play = self._in_play()
        large = self.m * _entries(in_play) * self.svms[0].kernels.itemsize > CACHED_BYTES
        # The sum is a poor guide to weights far from its own, and then the gap stops falling.
        if self.m > 1 and large and self.gap < before / 2:
            return True
        self._finish()
        return False

    def propose(self, summed: SummedKernel) -> list[np.ndarray]:
        """Move the weights, and return each SVM's next coefficients (n,)."""
        in_play = self._in_play(min(MARGIN_SLACK, SLACK_PER_GAP * self.gap))
        if not self._worth_copying(in_play, 1):
            in_play = [np.arange(self.n)] * len(in_play)
        parts = [StandIn(svm, rows, summed) for svm, rows in zip(self.svms, in_play, strict=True)]
        tol = max(self.gap / STAND_IN_GAIN, STAND_IN_TOL * self.tol)
        self.weights = descend(parts, self.weights, self.p, tol, min(self.gap, FINE_VIOLATION), STAND_IN_UPDATES)
        return self._spread(parts, in_play)

    def _finish(self) -> None:
        violation = FINE_VIOLATION
        for _ in range(MAX_RESTRICTIONS):
            in_play, violation = self._in_play(), min(self.gap, violation)
            if not self._worth_copying(in_play, self.m):
                break
            parts = [svm.restricted(rows) for svm, rows in zip(self.svms, in_play, strict=True)]
            self.weights = descend(parts, self.weights, self.p, self.tol, violation)
            assign(self.svms, self._spread(parts, in_play))
            self.gap = self._measured_gap()
            if self.gap <= self.tol:
                return
        self.weights = descend(self.svms, self.weights, self.p, self.tol, min(self.gap, violation))

    def _measured_gap(self) -> float:
        return Progress.total(svm.measure(self.weights) for svm in self.svms).gap(self.weights, self.p)

    def _in_play(self, slack: float = MARGIN_SLACK) -> list[np.ndarray]:
        return [svm.rows_in_play(slack) for svm in self.svms]

    def _worth_copying(self, in_play: Sequence[np.ndarray], kernels: int) -> bool:
        """A large copy gains little, and all threads' copies together must not outgrow the kernels."""
        return kernels * _entries(in_play) <= self.m * self.n**2 / max(thread_count(), 4)

    def _spread(self, parts: Sequence[KernelSvm | StandIn], in_play: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.bincount(rows, part.coef, self.n) for part, rows in zip(parts, in_play, strict=True)]


def _start_on(summed: SummedKernel, svms: Sequence[KernelSvm]) -> None:
    def rough(svm: KernelSvm) -> np.ndarray:
        plain = summed.svm_like(svm)
        plain.improve(np.ones(1), SUMMED_VIOLATION)
        return plain.coef

    assign(svms, in_threads(rough, svms))


def _step_on(summed: SummedKernel, problems: Sequence[SharedWeights]) -> None:
    proposals = in_threads(lambda problem: problem.propose(summed), problems)
    assign([svm for problem in problems for svm in problem.svms], [coef for coefs in proposals for coef in coefs])


def _unsolved(problems: Sequence[SharedWeights]) -> list[SharedWeights]:
    deferred = in_threads(SharedWeights.solve_or_defer, problems)
    return [problem for problem, waits in zip(problems, deferred, strict=True) if waits]


def _entries(in_play: Sequence[np.ndarray]) -> int:
    return sum(len(rows) ** 2 for rows in in_play)
