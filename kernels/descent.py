"""The fast way to the kernel weights: closed-form updates between short bursts of work on warm SVMs."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from actionfuse.kernels.problem import Progress, norm
from actionfuse.kernels.threads import in_threads

MAX_ROUNDS = 3000
SMALLEST_WEIGHT = 1e-9  # updates multiply, so a weight of zero could never come back


class WarmSvm(Protocol):
    def improve(self, weights: np.ndarray, violation: float) -> Progress:
        """Work on from the present solution, until no optimality condition is missed by more than `violation`."""


def descend(
    svms: Sequence[WarmSvm], weights: np.ndarray, p: float, tol: float, violation: float, rounds: int | None = None
) -> np.ndarray:
    """Improve SVMs that share their weights until the relative gap is at most `tol`, and return the weights."""
    velocity = np.zeros_like(weights)
    streak = 0
    for _ in range(rounds or MAX_ROUNDS):
        progress = _improve_all(svms, weights, violation)
        if progress.gap(weights, p) <= tol:
            break
        weight_gap = progress.weight_gap(weights, p)
        if progress.svm_gap > weight_gap / 2:
            violation = max(violation * 0.4, 1e-12)
        if weight_gap <= progress.svm_gap / 100:
            continue
        target = (weights**2 * progress.squares) ** (1 / (p + 1))
        step = np.log(_onto_sphere(target, p) / weights)
        # The bare update crawls for p near 1. Momentum cures that, and is dropped as soon as it points uphill.
        streak = streak + 1 if (weights**p * step) @ velocity > 0 else 0
        velocity = step + streak / (streak + 2) * velocity
        moved = _onto_sphere(weights * np.exp(velocity - velocity.max()), p)
        velocity, weights = np.log(moved / weights), moved
    return weights


def _improve_all(svms: Sequence[WarmSvm], weights: np.ndarray, violation: float) -> Progress:
    return Progress.total(in_threads(lambda svm: svm.improve(weights, violation), svms))


def _onto_sphere(weights: np.ndarray, p: float) -> np.ndarray:
    weights = np.maximum(weights, SMALLEST_WEIGHT * weights.max())
    return weights / norm(weights, p)
