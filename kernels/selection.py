"""Leaving out the blocks that a fusion does not need."""

import numpy as np

from actionfuse.kernels.search import Search, Trial

NEGLIGIBLE = 0.02  # in cross-entropy per sample


def drop_needless(search: Search, best: Trial, costs: np.ndarray) -> Trial:
    """Go without each block in turn, the costliest first, where the held-out samples show that little is lost."""
    trial = best
    for block in np.argsort(-costs, kind="stable"):
        if len(trial.kept) == 1:
            break
        fewer = search.without(trial, block)
        harm = fewer.losses - best.losses
        if harm.mean() + harm.std() / np.sqrt(len(harm)) <= NEGLIGIBLE:
            trial = fewer
            best = min(best, trial, key=lambda t: t.loss)  # small losses must not add up
    return trial
