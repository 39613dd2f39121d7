"""Which samples are held out."""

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
    def rows(self) -> np.ndarray:
        """The held-out rows, fold after fold."""
        return np.concatenate([np.zeros(0, int), *map(np.flatnonzero, self.folds)])

    @property
    def count(self) -> int:
        return sum(int(fold.sum()) for fold in self.folds)

    @property
    def can_choose(self) -> bool:
        return self.count >= TOO_FEW

    def describe(self) -> str:
        text = f"{self.count} {'sample' if self.count == 1 else 'samples'} held out from {self.source}"
        if self.can_choose:
            return text
        return f"{text}; fewer than {TOO_FEW}, so nothing was tuned on them and the probabilities are rough"


def hold_out(
    labels: np.ndarray, groups: np.ndarray | None, validation: np.ndarray | None, random: np.random.RandomState
) -> HeldOut:
    """Folds over the validation rows, or over all rows if there is no mask.

    The final model is fitted on the validation rows too, and leans on them when a block has memorised the others.
    Holding them out a fold at a time scores a model like that one; holding them all out at once would not.
    """
    rows = np.arange(len(labels)) if validation is None else np.flatnonzero(validation)
    fold_of = np.full(len(labels), -1)
    fold_of[rows] = _deal_groups(labels[rows], rows if groups is None else groups[rows], random)
    folds: list[np.ndarray] = []
    for candidate in fold_of == np.arange(FOLDS)[:, None]:
        # A class that would vanish from the fitted rows stays among them.
        fold = candidate & np.isin(labels, labels[~candidate])
        if fold.any() and np.sum(folds) < PLENTY:
            folds.append(fold)
    source = "all samples" if validation is None else "the validation set"
    return HeldOut(folds, f"{source}, in folds {'at random' if groups is None else 'by group'}")


def _deal_groups(labels: np.ndarray, groups: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Each sample's fold. Groups go, largest first, to the fold that has least of their classes.

    scikit-learn's StratifiedGroupKFold refuses classes smaller than the number of folds.
    """
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    members = sorted((members[at] for at in random.permutation(len(members))), key=len, reverse=True)
    counts, sizes = np.zeros((labels.max(initial=0) + 1, FOLDS)), np.zeros(FOLDS)
    fold_of = np.empty(len(labels), int)
    for rows in members:
        fold = np.argmin(counts[labels[rows]].sum(axis=0) + sizes / (len(labels) + 1))
        np.add.at(counts[:, fold], labels[rows], 1)
        sizes[fold] += len(rows)
        fold_of[rows] = fold
    return fold_of
