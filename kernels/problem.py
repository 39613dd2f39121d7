"""What the solvers share: the one-against-the-rest problems, the duality gap and the result."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from actionfuse.plumbing.compiled import compiled


@dataclass(frozen=True)
class MKLSolution:
    """Problem c decides by `sum_k weights[c, k] * K[k] @ dual_coef[c] + intercept[c]`."""

    weights: np.ndarray  # (problems, m)
    dual_coef: np.ndarray  # (problems, n): alpha times the sample's sign
    intercept: np.ndarray  # (problems,)
    decision: np.ndarray  # (n, problems): on the given samples, also those of weight zero
    objective: float  # summed over the problems
    gap: float  # relative; the largest, if each problem has its own weights


class Progress(NamedTuple):
    """How far an SVM, or a sum of SVMs, has come at fixed kernel weights."""

    linear: float  # the part of the dual that the weights do not touch
    squares: np.ndarray  # (m,): dual_coef' K[k] dual_coef
    svm_gap: float  # primal less dual

    @classmethod
    def total(cls, parts: Iterable[Progress]) -> Progress:
        linear, squares, svm_gap = map(sum, zip(*parts, strict=True))
        return cls(linear, np.maximum(squares, 0.0), svm_gap)

    def objective(self, weights: np.ndarray) -> float:
        return float(self.linear - weights @ self.squares / 2)

    def weight_gap(self, weights: np.ndarray, p: float) -> float:
        """What other weights could gain at most."""
        return max(float(norm(self.squares, np.inf if p == 1 else p / (p - 1)) - weights @ self.squares) / 2, 0.0)

    def gap(self, weights: np.ndarray, p: float) -> float:
        """The relative duality gap of the whole MKL problem."""
        primal = self.objective(weights) + self.svm_gap
        return (self.svm_gap + self.weight_gap(weights, p)) / primal if primal > 0 else np.inf


def norm(values: np.ndarray, p: float) -> float:
    """The p-norm of non-negative values, safe from overflow at large p."""
    largest = float(values.max())
    return largest * float(((values / largest) ** p).sum()) ** (1 / p) if largest > 0 else 0.0


def uniform_weights(count: int, p: float) -> np.ndarray:
    return np.full(count, count ** (-1 / p))


def one_against_rest(labels: np.ndarray) -> np.ndarray:
    """Class positions (n,) -> signs (problems, n). Two classes make one problem, with the second class positive."""
    classes = np.arange(labels.max() + 1)
    return np.where(labels == (classes[1:] if len(classes) == 2 else classes)[:, None], 1.0, -1.0)


def per_class(decision: np.ndarray) -> np.ndarray:
    """(n, problems) -> (n, classes)."""
    return np.hstack([-decision, decision]) if decision.shape[1] == 1 else decision


def weight_sharing(problems: int, shared: bool) -> list[list[int]]:
    """The sets of problems that have their kernel weights in common."""
    return [list(range(problems))] if shared else [[problem] for problem in range(problems)]


@compiled
def svm_gap(decision: np.ndarray, signs: np.ndarray, costs: np.ndarray, linear: float, square: float) -> float:
    """Primal less dual of an SVM whose dual is `linear - square / 2`.

    Stretching the decision function a little lifts the support vectors over the margin. Without that, a large C
    would blow up errors that no longer matter.
    """
    best = 1e300
    for stretch in (1.0, 1.0 + 1e-6, 1.0 + 4e-6, 1.0 + 1.5e-5, 1.0 + 4e-5, 1.0 + 2e-4, 1.001, 1.01, 1.1):
        primal = stretch * stretch * square / 2
        for i in range(len(signs)):
            primal += costs[i] * max(0.0, 1.0 - stretch * signs[i] * decision[i])
        best = min(best, primal)
    return max(best - linear + square / 2, 0.0)
