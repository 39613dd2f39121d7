"""How unlike the training samples a new one is.

A new class shows a little in every sign, so they are added. A new kind of picture may show in one block alone, which
the sum would dilute, so each block may also speak for itself, and so may all of them together.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from actionfuse.kernels.blocks import Block
from actionfuse.kernels.class_means import ClassMeans, fit_class_means
from actionfuse.kernels.spaces import BlockSpec

DECISION_WEIGHT = 0.7  # beside 1 for all blocks' distances, if the SVM is always right
LONE_BLOCK_HANDICAP = 1.5  # in standard deviations
ALL_BLOCKS_HANDICAP = 0.5
LEAST_SPREAD = 1e-4  # less is rounding


@dataclass(frozen=True, eq=False)
class Novelty:
    """The largest of m + 2 linear functions of the 2m + 1 signs, for m blocks."""

    means: dict[str, ClassMeans]
    factors: np.ndarray  # (2m + 1, m + 2)
    terms: np.ndarray  # (m + 2,)
    threshold: float

    def of(self, blocks: Mapping[str, Block], scores: np.ndarray) -> np.ndarray:
        """(n,) for samples with the decision values `scores` (n, classes)."""
        signs = _signs([means.distances(blocks[name]) for name, means in self.means.items()], scores)
        return (signs @ self.factors + self.terms).max(axis=1)


def fit_novelty(
    specs: Mapping[str, BlockSpec],
    classifying: Collection[str],
    rows: np.ndarray,
    labels: np.ndarray,
    folds: list[np.ndarray],
    scores: np.ndarray | None,
    rate: float,
) -> Novelty | None:
    """Set the scale and the threshold on folds (n,) of `rows` (n,). None if they hold too little to do so.

    `scores` (held out, classes) are the SVM's, fold after fold, if it was tried on these folds.
    `classifying` names the blocks that it uses.
    """
    # A precomputed kernel tells nothing of a new sample's own length, so it has no distances.
    specs = {name: spec for name, spec in specs.items() if spec.kind != "precomputed"}
    if np.sum(folds) < 2 or (not specs and scores is None):
        return None
    m = len(specs)
    distances = [
        np.vstack(
            [fit_class_means(spec, rows[~fold], labels[~fold]).distances(spec.block, rows[fold]) for fold in folds]
        )
        for spec in specs.values()
    ]
    if scores is None:
        scores, skill = -np.sum(distances, axis=0), 0.0
    else:
        accuracy = np.mean(scores.argmax(axis=1) == np.concatenate([labels[fold] for fold in folds]))
        skill = max((accuracy * scores.shape[1] - 1) / (scores.shape[1] - 1), 0.0) if m else 1.0
    signs = _signs(distances, scores)

    # A block that does not tell the classes apart would only blur the sum.
    summed = np.array([name in classifying for name in specs], float)
    factors = np.zeros((2 * m + 1, m + 2))
    weights = np.r_[DECISION_WEIGHT * skill, summed / max(summed.sum(), 1)]
    factors[: m + 1, 0] = weights / _spread(signs, np.eye(2 * m + 1, m + 1))
    factors[m + 1 :, 1:-1] = np.eye(m)
    factors[m + 1 :, -1] = 1 / _spread(signs[:, m + 1 :], np.eye(m))
    factors /= _spread(signs, factors)
    terms = -np.median(signs @ factors, axis=0) - np.r_[0, [LONE_BLOCK_HANDICAP] * m, ALL_BLOCKS_HANDICAP]
    threshold = _threshold((signs @ factors + terms).max(axis=1), rate)
    means = {name: fit_class_means(spec, rows, labels) for name, spec in specs.items()}
    return Novelty(means, factors, terms, threshold)


def _signs(distances: Sequence[np.ndarray], scores: np.ndarray) -> np.ndarray:
    """(n, 2m + 1): the best score negated, each block's distance to that class, and each block's to its nearest."""
    chosen = np.arange(len(scores)), scores.argmax(axis=1)
    return np.column_stack([-scores[chosen], *(d[chosen] for d in distances), *(d.min(axis=1) for d in distances)])


def _spread(signs: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The standard deviations of `signs @ factors`. A handful of samples may agree by chance, so they get more."""
    doubt = np.abs(signs).mean(axis=0) @ factors / (2 * len(signs))
    return np.hypot((signs @ factors).std(axis=0), doubt).clip(LEAST_SPREAD)


def _threshold(held: np.ndarray, rate: float) -> float:
    """What a further sample exceeds with a chance of about `rate` at most."""
    count = len(held)
    rank = int(np.ceil((count + 1) * (1 - rate)))
    if rank <= count:
        return float(np.sort(held)[rank - 1])
    # So few samples do not reach that far into the tail: take the prediction bound for a spread of 1.
    return float(max(held.max(), stdtrit(count - 1, 1 - rate) * np.sqrt(1 + 1 / count)))
