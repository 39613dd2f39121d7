"""The model that predicts, and whether the blocks that learnt from the training videos earn a place in it."""

from collections.abc import Sequence

import numpy as np

from actionfuse.fusion.fitting import Fitter
from actionfuse.kernels import MKLClassifier
from actionfuse.kernels.held_out import TOO_FEW

STANDARD_ERRORS = 2.0  # the weights were tuned on the same videos, so one lets needless blocks pass
LEAST_PROBABILITY = 1e-6


def fit_final(fitter: Fitter, blocks: Sequence[str], *, saved: bool) -> MKLClassifier:
    """The frozen blocks' own model, unless the others clearly improve on it.

    Frozen blocks can be weighted on folds over all videos. Beside a fine-tuned one, only the few validation videos
    would be left to weight them on, and the model would be worse than with no fine-tuning.
    """
    settings, frozen = fitter.settings, fitter.frozen(blocks)
    if not settings.keeps_only_what_helps or len(frozen) in (0, len(blocks)):
        return fitter.fit(blocks, settings.weighting, final=True, saved=saved)
    alone = fitter.fit(frozen, "held_out", final=True, saved=saved)
    prior = {block: float(weights.mean()) for block, weights in alone.weights_.items()}
    offered = [block for block in blocks if block in prior or block not in frozen]
    joint = fitter.fit(offered, "held_out", final=True, saved=saved, prior=prior)
    if set(joint.kernels_) <= set(frozen):
        return alone
    # The folds of `alone` hold out more videos at a time, which would put it at a disadvantage.
    rival = fitter.fit(list(prior), "held_out", prior=prior, validation_only=True)
    return joint if _clearly_better(joint, rival, fitter.features.labels[fitter.rows]) else alone


def _clearly_better(model: MKLClassifier, rival: MKLClassifier, labels: np.ndarray) -> bool:
    truth = np.arange(len(labels)), np.searchsorted(model.classes_, labels)
    own, other = (np.log(each.held_out_proba_[truth] + LEAST_PROBABILITY) for each in (model, rival))
    gains = (own - other)[np.isfinite(own - other)]
    if len(gains) < TOO_FEW:  # nothing was tuned on them, and to wait for proof could keep a far worse model
        return bool(gains.sum() > 0)
    return bool(gains.mean() > STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains)))
