"""Probabilities from decision values: a softmax with one factor, which cannot change the order of the classes."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

CALIBRATIONS = ("shared", "per_class")
USUAL_SHARPNESS = 3.0  # for decision values whose margins lie at -1 and 1


def cross_entropy(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed loss of logits (n, classes), and its gradient."""
    log_probabilities = log_softmax(logits, axis=1)
    truth = np.arange(len(labels)), labels
    gradient = np.exp(log_probabilities)
    gradient[truth] -= 1
    return float(-weights @ log_probabilities[truth]), gradient * weights[:, None]


def calibrate(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The factor for scores (n, classes) with the least cross-entropy, and that loss.

    A weak prior keeps the factor finite when no held-out sample is wrong.
    """

    def loss(log_ratio: float) -> float:
        return cross_entropy(USUAL_SHARPNESS * np.exp(log_ratio) * scores, labels, weights)[0] + log_ratio**2 / 2

    best = minimize_scalar(loss, bounds=(-6, 8), method="bounded")
    return USUAL_SHARPNESS * float(np.exp(best.x)), float(best.fun)


class Calibration(NamedTuple):
    """The logits are `sharpness * (scores + offsets)`."""

    sharpness: float
    offsets: np.ndarray  # (classes,)

    def per_problem(self) -> np.ndarray:
        """The offsets as terms (problems,) of the intercepts."""
        return self.offsets if len(self.offsets) > 2 else np.diff(self.offsets) / 2
