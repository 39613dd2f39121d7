"""Which samples are held out, and how a choice of weights and C does on them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from actionfuse.kernels.calibration import calibrate
from actionfuse.kernels.problem import one_against_rest, per_class
from actionfuse.kernels.spaces import SolverSettings, Space

FOLDS = 5
TOO_FEW = 20  # below this, a held-out loss is mostly noise
PLENTY = 2000  # beyond this, further folds cost time and change nothing
TRIAL_TOL = 3e-3  # a closer solution hardly moves a held-out loss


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


class Trial(NamedTuple):
    C: float
    weights: np.ndarray | None
    sharpness: float
    loss: float  # calibrated cross-entropy, summed over the held-out samples
    accuracy: float


def run_trial(
    space: Space,
    labels: np.ndarray,
    importance: np.ndarray,
    held_out: HeldOut,
    C: float,
    weights: np.ndarray | None,
    settings: SolverSettings,
) -> Trial:
    signs, settings = one_against_rest(labels), settings._replace(tol=max(settings.tol, TRIAL_TOL))
    # A sample of cost zero takes no part in the fit, but still gets its decision value.
    held = [space.solve(signs, C * importance * ~fold, weights, settings).decision[fold] for fold in held_out.folds]
    rows = np.concatenate([np.flatnonzero(fold) for fold in held_out.folds])
    scores, counts = per_class(np.vstack(held)), importance[rows] / importance[rows].mean()
    sharpness, loss = calibrate(scores, labels[rows], counts)
    return Trial(C, weights, sharpness, loss, float(np.average(scores.argmax(axis=1) == labels[rows], weights=counts)))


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
