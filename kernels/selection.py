"""Leaving out the blocks that a fusion does not need."""

import numpy as np

from actionfuse.kernels.search import Search, Trial

NEGLIGIBLE = 0.02  # of the cross-entropy that the fusion saves over guessing
STANDARD_ERRORS = 1.0  # added to the harm: the fewer the samples, the less a small harm proves


def drop_needless(search: Search, best: Trial, costs: np.ndarray) -> Trial:
    """Go without each block in turn, the costliest first, where the held-out samples show that little is lost."""
    trial, guessing = best, search.loss_of_guessing()
    for block in np.argsort(-costs, kind="stable"):
        if len(trial.kept) == 1:
            break
        fewer = search.without(trial, block)
        harm = fewer.losses - best.losses
        at_worst = harm.mean() + STANDARD_ERRORS * harm.std() / np.sqrt(len(harm))
        if at_worst <= NEGLIGIBLE * (guessing - best.losses.mean()):
            trial = fewer
            best = min(best, trial, key=lambda t: t.loss)  # small harms must not add up
    return trial
