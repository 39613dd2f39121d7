"""The videos of a run whose labels are most likely wrong."""

from dataclasses import dataclass

import numpy as np

from actionfuse.fusion.fitting import Fitter
from actionfuse.run_folder.features import read_features
from actionfuse.run_folder.run import Run


@dataclass(frozen=True)
class Doubt:
    """What a model that had not seen the video took it for, how surely, and the probability that it gave the label."""

    video: str
    label: str
    predicted: str
    probability: float
    label_probability: float


def review(run: Run) -> tuple[list[Doubt], int]:
    """The videos whose held-out prediction contradicts their label, the most urgent first, and how many were checked.

    A fine-tuned block knows its training labels by heart, so it is used only if there is no other.
    """
    features = read_features(run.folder)
    blocks = [block for block in run.record.blocks if not features.traits[block].saw_training] or run.record.blocks
    fitter = Fitter(features, np.ones(len(features.ids), bool), run.config.mkl, run.config.seed)
    model = fitter.fit(blocks, "held_out")
    checked = np.flatnonzero(np.isfinite(model.held_out_proba_).all(1))
    doubts = []
    for row in checked:
        probabilities, label = model.held_out_proba_[row], str(features.labels[row])
        best, given = probabilities.argmax(), np.searchsorted(model.classes_, label)
        if best != given:
            scores = float(probabilities[best]), float(probabilities[given])
            doubts.append(Doubt(str(features.ids[row]), label, str(model.classes_[best]), *scores))
    return sorted(doubts, key=lambda doubt: doubt.label_probability), len(checked)
