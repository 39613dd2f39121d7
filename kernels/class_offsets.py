"""A term for each class's decision value, so that a small class is not given up.

An SVM scores new samples of a small class close to -1, even where it ranks them well and even with class weights.
"""

import numpy as np
from scipy.optimize import minimize

from actionfuse.kernels.calibration import USUAL_SHARPNESS, cross_entropy

SMALL = 0.5  # of the largest class
HEAD_START = 1.0  # in decision values, for the very smallest classes
LEEWAY = 0.05  # the standard deviation of a learnt offset about its head start
START_LEEWAY = 0.4  # and its growth with the head start, which is only a guess


def lifts(labels: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """Factors (classes,) with which each class counts as much as the largest."""
    counts, totals = np.bincount(labels), np.bincount(labels, importance)
    # The caller's own weights may have lifted a class already, or lowered it on purpose.
    return np.minimum(counts.max() / counts, totals.max() / totals)


def head_starts(labels: np.ndarray) -> np.ndarray:
    """The offsets (classes,) to expect of an SVM fitted on these labels. They need no held-out sample."""
    counts = np.bincount(labels)
    return HEAD_START * np.maximum(1 - counts / (SMALL * counts.max()), 0)


def learn_offsets(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The further offsets (classes,) that held-out scores (n, classes) ask for, which include the head `starts`."""
    # A class with no held-out sample could only be pushed down, so it takes no part.
    present, labels = np.unique(labels, return_inverse=True)
    offsets, scores = np.zeros(scores.shape[1]), scores[:, present]
    weights = weights / weights.max()  # one easy sample of a small class must not undo its head start
    leeway = LEEWAY + START_LEEWAY * starts[present]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        sharpness = USUAL_SHARPNESS * np.exp(point[0])
        logits = sharpness * (scores + leeway * point[1:])
        value, by_logit = cross_entropy(logits, labels, weights)
        gradient = np.r_[np.vdot(by_logit, logits), sharpness * leeway * by_logit.sum(axis=0)]
        return value + point @ point / 2, gradient + point

    bounds = [(-6, 8)] + [(None, None)] * len(present)
    offsets[present] = leeway * minimize(loss, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds).x[1:]
    return offsets
