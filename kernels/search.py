"""Choosing the kernel weights, C and the calibration by how they do on held-out samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import entr, log_softmax

from actionfuse.kernels.calibration import USUAL_SHARPNESS, Calibration, calibrate, judge
from actionfuse.kernels.class_offsets import head_starts, learn_offsets, lifts
from actionfuse.kernels.held_out import HeldOut
from actionfuse.kernels.problem import MKLSolution, norm, one_against_rest, per_class
from actionfuse.kernels.ridge_weights import held_out_weights, ridge_sample
from actionfuse.kernels.spaces import SolverSettings, Space

WEIGHTINGS = ("margin", "uniform", "held_out")
CLEAR_GAIN = 2.0  # in summed cross-entropy; less may be chance
TRUSTED_SAMPLES = 100  # with fewer, the prior is the favourite
TRIAL_TOL = 3e-3  # a closer solution hardly moves a held-out loss


class Trial(NamedTuple):
    """One choice, and how it did on the h held-out samples."""

    kept: tuple[int, ...]  # the positions of its blocks
    weights: np.ndarray | None  # (m,), zero for the other blocks; None leaves them to the solver
    C: float
    calibration: Calibration
    scores: np.ndarray  # (h, classes): the logits over the sharpness
    losses: np.ndarray  # (h,): weighted cross-entropies, as `judge` sees them
    loss: float  # their sum, with the prior
    calibrated_loss: float  # per sample
    accuracy: float


@dataclass
class Search:
    """Fits and held-out trials on the n samples of `space`, with class positions and weights (n,)."""

    space: Space
    labels: np.ndarray
    importance: np.ndarray
    held_out: HeldOut
    settings: SolverSettings
    candidates: Sequence[float]  # for C, in ascending order
    weighting: str
    calibration: str
    random: np.random.RandomState
    prior: np.ndarray  # (m,): the proportions of the "held_out" weights until the samples show better ones
    _subsets: dict[tuple[int, ...], Trial] = field(default_factory=dict)

    def best(self) -> Trial:
        """The best choice with all blocks."""
        middle = self.candidates[len(self.candidates) // 2]
        return self._best(
            tuple(range(len(self.space.kernels))), self.candidates if self.held_out.can_choose else [middle]
        )

    def without(self, trial: Trial, block: int) -> Trial:
        """The best choice for the trial's other blocks, at its C."""
        kept = tuple(at for at in trial.kept if at != block)
        if kept not in self._subsets:
            self._subsets[kept] = self._best(kept, [trial.C])
        return self._subsets[kept]

    def loss_of_guessing(self) -> float:
        """The cross-entropy per sample of a model that knows only the sizes of the classes."""
        return float(entr(np.bincount(self.labels, self._lifted) / self._lifted.sum()).sum())

    def _best(self, kept: tuple[int, ...], candidates: Sequence[float]) -> Trial:
        """By the cross-entropy, which is less noisy than the accuracy."""
        proposals = self._proposals(kept)
        trials = [self._try(kept, weights, C) for weights in proposals for C in candidates]
        usual = min(candidates, key=lambda C: abs(np.log(C)))
        return min(trials, key=lambda t: t.loss + CLEAR_GAIN * ((t.weights is not proposals[0]) + (usual != t.C)))

    def _proposals(self, kept: tuple[int, ...]) -> Sequence[np.ndarray | None]:
        """Kernel weights to try, the favourite first."""
        count = len(self.space.kernels)
        if self.weighting == "margin" and len(kept) == count:
            return [None]
        prior = self.prior[list(kept)]
        proposals = [prior if self.weighting == "held_out" else np.ones(len(kept))]
        if self.weighting == "held_out" and len(kept) > 1 and self.held_out.can_choose:
            rows, matrices = self._ridge_sample
            folds = [fold[rows] for fold in self.held_out.folds]
            found = held_out_weights(matrices[list(kept)], self.labels[rows], self._lifted[rows], folds, prior)
            # Ridge regression only stands in for the SVM, which may do better with weights nearer to the prior.
            proposals = [found, np.sqrt(found * prior), prior]
            if len(rows) < TRUSTED_SAMPLES:
                proposals.reverse()
        return [np.bincount(kept, weights / norm(weights, self.settings.p), count) for weights in proposals]

    @cached_property
    def _ridge_sample(self) -> tuple[np.ndarray, np.ndarray]:
        rows = ridge_sample(self.labels, self.held_out.folds, self.random)
        return rows, self.space.matrices_on(rows)

    def solve(self, weights: np.ndarray | None, C: float, fold: np.ndarray | None = None) -> MKLSolution:
        """The SVM on all samples, or roughly on those outside `fold`."""
        signs, costs, settings = one_against_rest(self.labels), C * self._lifted, self.settings
        if fold is not None:  # a sample of cost zero takes no part in the fit, but still gets its decision value
            costs, settings = costs * ~fold, settings._replace(tol=max(settings.tol, TRIAL_TOL))
        return self.space.solve(signs, costs, weights, settings)

    @cached_property
    def _lifted(self) -> np.ndarray:
        if self.calibration == "shared":
            return self.importance
        return self.importance * lifts(self.labels, self.importance)[self.labels]

    def _try(self, kept: tuple[int, ...], weights: np.ndarray | None, C: float) -> Trial:
        offsets = head_starts(self.labels) * (self.calibration == "per_class")
        if not self.held_out.folds:
            calibration = Calibration(USUAL_SHARPNESS, offsets)
            return Trial(kept, weights, C, calibration, np.zeros((0, len(offsets))), np.zeros(0), 0.0, np.nan, np.nan)
        held = [self.solve(weights, C, fold).decision[fold] for fold in self.held_out.folds]
        scores = per_class(np.vstack(held)) + offsets
        rows = self.held_out.rows
        labels, counts = self.labels[rows], self._lifted[rows] / self._lifted[rows].mean()
        if self.calibration == "per_class":
            # Each class must count as it does among all samples, whatever its share of the held-out ones.
            counts *= np.bincount(self.labels, self._lifted)[labels] / np.bincount(labels, counts)[labels]
            counts *= counts.sum() / (counts @ counts)  # uneven weights are less evidence
            learnt = learn_offsets(scores, labels, counts, offsets)
            scores, offsets = scores + learnt, offsets + learnt
        strict, loss = judge(scores, labels, counts)
        losses = -counts * log_softmax(strict * scores, axis=1)[np.arange(len(rows)), labels] / counts.mean()
        sharpness, calibrated = calibrate(scores, labels, counts)
        accuracy = float(np.average(scores.argmax(axis=1) == labels, weights=self.importance[rows]))
        calibration = Calibration(sharpness, offsets)
        return Trial(kept, weights, C, calibration, scores, losses, loss, calibrated / counts.sum(), accuracy)
