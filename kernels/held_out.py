"""Which samples are held out to choose the weights, C and the calibration."""

from dataclasses import dataclass

import numpy as np

FOLDS = 5
TOO_FEW = 20  # below this, a held-out loss is mostly noise
PLENTY = 2000  # beyond this, further folds cost time and change nothing


@dataclass(frozen=True)
class HeldOut:
    folds: list[np.ndarray]  # masks (n,), each predicted by a model fitted on all other rows
    source: str

    @property
    def count(self) -> int:
        return sum(int(fold.sum()) for fold in self.folds)

    @property
    def can_choose(self) -> bool:
        return self.count >= TOO_FEW

    def describe(self) -> str:
        text = f"{self.count} samples held out ({self.source})"
        if self.can_choose:
            return text
        return f"{text}; fewer than {TOO_FEW}, so nothing was tuned on them and the probabilities are rough"


def hold_out(
    labels: np.ndarray, groups: np.ndarray | None, validation: np.ndarray | None, random: np.random.RandomState
) -> HeldOut:
    if validation is not None:
        candidates = [validation]
    else:
        fold_of = _deal_groups(labels, np.arange(len(labels)) if groups is None else groups, random)
        candidates = [fold_of == fold for fold in range(FOLDS)]
    folds: list[np.ndarray] = []
    for candidate in candidates:
        # A class that would vanish from the fitted rows stays among them.
        fold = candidate & np.isin(labels, labels[~candidate])
        if fold.any() and np.sum(folds) < PLENTY:
            folds.append(fold)
    kind = "at random" if groups is None else "by group"
    return HeldOut(folds, "the validation set" if validation is not None else f"{len(folds)} of {FOLDS} folds {kind}")


def _deal_groups(labels: np.ndarray, groups: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Each sample's fold. Groups go, largest first, to the fold that has least of their classes.

    scikit-learn's StratifiedGroupKFold refuses classes smaller than the number of folds.
    """
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    members = sorted((members[at] for at in random.permutation(len(members))), key=len, reverse=True)
    counts, sizes = np.zeros((labels.max() + 1, FOLDS)), np.zeros(FOLDS)
    fold_of = np.empty(len(labels), int)
    for rows in members:
        fold = np.argmin(counts[labels[rows]].sum(axis=0) + sizes / len(labels))
        np.add.at(counts[:, fold], labels[rows], 1)
        sizes[fold] += len(rows)
        fold_of[rows] = fold
    return fold_of
