"""Figures of merit for class probabilities."""

from typing import Any

import numpy as np

CALIBRATION_BINS = 10


def wilson_interval(accuracy: float, n: int) -> tuple[float, float]:
    """95%, taking the videos as independent. Clips of one source are not, so the true interval is wider."""
    z = 1.959964
    centre = accuracy + z**2 / (2 * n)
    radius = z * float(np.sqrt(accuracy * (1 - accuracy) / n + z**2 / (4 * n**2)))
    return max(0.0, (centre - radius) / (1 + z**2 / n)), min(1.0, (centre + radius) / (1 + z**2 / n))


def calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over equal-width bins of confidence."""
    confidence = probabilities.max(1)
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - (probabilities.argmax(1) == truth))).sum() / len(truth))


def score(probabilities: np.ndarray, labels: np.ndarray, classes: list[str]) -> dict[str, Any]:
    if not len(labels):
        return {"n_test": 0, "final": None}
    truth = np.searchsorted(classes, labels)
    right = probabilities.argmax(1) == truth
    return {
        "n_test": len(truth),
        "final": float(right.mean()),
        "interval": wilson_interval(float(right.mean()), len(truth)),
        "calibration_error": calibration_error(probabilities, truth),
        "per_class": {classes[index]: float(right[truth == index].mean()) for index in np.unique(truth)},
    }
