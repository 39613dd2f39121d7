"""The held-out accuracy of one choice of weights and C when it is fitted on fewer samples."""

from typing import NamedTuple

import numpy as np

from actionfuse.kernels.problem import per_class
from actionfuse.kernels.search import Search, Trial

SHARES = (1 / 8, 1 / 4, 1 / 2)
FEWEST_PER_CLASS = 5  # below this, the curve shows mostly that holding a sample out shrinks its own class
MOST_DRAWS = 3
STEADY = 1000  # held-out answers to average at each share


class Point(NamedTuple):
    samples: int  # in each fit
    accuracy: float
    error: float  # the standard error of the gain from here to the last point


def learning_curve(search: Search, choice: Trial, groups: np.ndarray) -> list[Point]:
    """Each class keeps the same share of its samples, whole groups first: a new source teaches more than a new cut."""
    labels, folds, rows = search.labels, search.held_out.folds, search.held_out.rows
    if not search.held_out.can_choose or len(labels) < FEWEST_PER_CLASS * (labels.max() + 1):
        return []
    weights = search.importance[rows] / search.importance[rows].sum()
    right_on_all = choice.scores.argmax(1) == labels[rows]
    random = np.random.default_rng(0)  # not the search's, so that asking for the curve changes nothing else
    orders = [random.permutation(groups.max() + 1)[groups] for _ in range(min(MOST_DRAWS, -(-STEADY // len(rows))))]
    points = []
    for share in SHARES:
        fits = [(fold, _first_of_each_class(labels, order, ~fold, share)) for order in orders for fold in folds]
        decisions = [search.solve(choice.weights, choice.C, ~kept).decision[fold] for fold, kept in fits]
        guesses = (per_class(np.vstack(decisions)) + choice.calibration.offsets).argmax(1)
        right = (guesses.reshape(len(orders), -1) == labels[rows]).mean(0)
        gains = right_on_all - right
        error = np.linalg.norm(np.bincount(groups[rows], weights * (gains - weights @ gains)))
        points.append(Point(round(np.mean([kept.sum() for _, kept in fits])), float(weights @ right), float(error)))
    points.append(Point(round(np.mean([(~fold).sum() for fold in folds])), choice.accuracy, 0.0))
    return list({point.samples: point for point in points}.values())


def _first_of_each_class(labels: np.ndarray, order: np.ndarray, among: np.ndarray, share: float) -> np.ndarray:
    kept = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(among & (labels == label))
        kept[members[np.argsort(order[members], kind="stable")[: max(1, round(share * len(members)))]]] = True
    return kept
