"""Figures of merit for class probabilities."""

from typing import Any

import numpy as np

CALIBRATION_BINS = 10
RESAMPLES = 2000


def wilson_interval(accuracy: float, n: int) -> tuple[float, float]:
    """95%, taking the videos as independent."""
    z = 1.959964
    centre = accuracy + z**2 / (2 * n)
    radius = z * float(np.sqrt(accuracy * (1 - accuracy) / n + z**2 / (4 * n**2)))
    return max(0.0, (centre - radius) / (1 + z**2 / n)), min(1.0, (centre + radius) / (1 + z**2 / n))


def grouped_interval(right: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """95%, from resampling whole groups, since the clips of one source are right or wrong together.

    Resampling sees no doubt where all are right, so the interval is never narrower than that of independent videos.
    """
    group_of = np.unique(groups, return_inverse=True)[1]
    hits, sizes = np.bincount(group_of, right), np.bincount(group_of)
    random = np.random.default_rng(0)
    draws = (random.integers(len(sizes), size=len(sizes)) for _ in range(RESAMPLES))
    low, high = np.quantile([hits[drawn].sum() / sizes[drawn].sum() for drawn in draws], [0.025, 0.975])
    independent = wilson_interval(float(right.mean()), len(right))
    return min(float(low), independent[0]), max(float(high), independent[1])


def calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over equal-width bins of confidence."""
    confidence = probabilities.max(1)
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - (probabilities.argmax(1) == truth))).sum() / len(truth))


def score(probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray, classes: list[str]) -> dict[str, Any]:
    if not len(labels):
        return {"n_test": 0, "final": None, "balanced_accuracy": None}
    truth = np.searchsorted(classes, labels)
    right = probabilities.argmax(1) == truth
    per_class = {classes[index]: float(right[truth == index].mean()) for index in np.unique(truth)}
    return {
        "n_test": len(truth),
        "final": float(right.mean()),
        "interval": grouped_interval(right, groups),
        "n_groups": len(set(groups)),
        "balanced_accuracy": float(np.mean(list(per_class.values()))),
        "chance": float(np.bincount(truth).max() / len(truth)),
        "calibration_error": calibration_error(probabilities, truth),
        "per_class": per_class,
    }
