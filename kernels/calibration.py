"""Probabilities from decision values: a softmax with one factor, which cannot change the order of the classes."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

CALIBRATIONS = ("shared", "per_class")
USUAL_SHARPNESS = 3.0  # for decision values whose margins lie at -1 and 1
FLATTEST = USUAL_SHARPNESS * np.exp(-6)


def cross_entropy(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed loss of logits (n, classes), and its gradient."""
    log_probabilities = log_softmax(logits, axis=1)
    truth = np.arange(len(labels)), labels
    gradient = np.exp(log_probabilities)
    gradient[truth] -= 1
    return float(-weights @ log_probabilities[truth]), gradient * weights[:, None]


def calibrate(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, least: float = FLATTEST
) -> tuple[float, float]:
    """The factor for scores (n, classes), `least` or more, with the least cross-entropy, and that loss.

    A weak prior keeps the factor finite when no held-out sample is wrong.
    """
    # A positive factor leaves each row's best score the best, so one shift keeps exp from overflowing at all factors.
    behind = np.ascontiguousarray((scores - scores.max(axis=1, keepdims=True)).T)
    truth = weights @ behind[labels, np.arange(len(labels))]

    def loss(log_ratio: float) -> float:
        factor = USUAL_SHARPNESS * np.exp(log_ratio)
        return float(weights @ np.log(np.exp(factor * behind).sum(axis=0)) - factor * truth + log_ratio**2 / 2)

    lowest = np.log(least / USUAL_SHARPNESS)
    best = min(minimize_scalar(loss, bounds=(lowest, 8), method="bounded").x, lowest, key=loss)
    return USUAL_SHARPNESS * float(np.exp(best)), loss(best)


def judge(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """`calibrate` for comparing models: scores that mislead must lose to scores that say nothing.

    A free factor would shrink both to the same loss. Weak but honest least-squares scores need half the class count.
    """
    return calibrate(scores, labels, weights, min(scores.shape[1] / 2, USUAL_SHARPNESS))


class Calibration(NamedTuple):
    """The logits are `sharpness * (scores + offsets)`."""

    sharpness: float
    offsets: np.ndarray  # (classes,)

    def per_problem(self) -> np.ndarray:
        """The offsets as terms (problems,) of the intercepts."""
        return self.offsets if len(self.offsets) > 2 else np.diff(self.offsets) / 2
