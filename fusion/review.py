"""What videos held out from a fit show: the labels that are most likely wrong, and whether more videos would help."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from actionfuse.fusion.fitting import Fitter
from actionfuse.kernels import MKLClassifier
from actionfuse.run_folder.features import read_features
from actionfuse.run_folder.run import Run

DOUBTS_KEPT = 10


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
    run.check_clips("review", f"{run.report_file} draws where the model and the marks disagree.")
    features = read_features(run.folder)
    fitter = Fitter(features, np.ones(len(features.ids), bool), run.config.mkl, run.config.seed)
    return _doubts(fitter, fitter.fit(fitter.frozen(run.record.blocks) or run.record.blocks, "held_out"))


def findings(fitter: Fitter, final: MKLClassifier, blocks: Sequence[str]) -> dict[str, Any]:
    """Entries of metrics.json, from the rows that `fitter` fitted `final` on, and so from no test video."""
    frozen = fitter.frozen(blocks)
    judge = fitter.fit(frozen, "held_out", curve=True) if frozen and set(final.kernels_) - set(frozen) else final
    doubts, checked = _doubts(fitter, judge)
    labels, held = fitter.features.labels[fitter.rows], np.isfinite(final.held_out_proba_).all(1)
    right = final.classes_[final.held_out_proba_[held].argmax(1)] == labels[held]
    return {
        "n_train_per_class": {str(name): int(np.sum(labels == name)) for name in final.classes_},
        "held_out_per_class": {
            str(name): float(right[labels[held] == name].mean()) for name in np.unique(labels[held])
        },
        "learning_curve": {"blocks": frozen, "points": [point._asdict() for point in judge.learning_curve_]},
        "labels_to_check": {"checked": checked, "count": len(doubts), "first": list(map(asdict, doubts[:DOUBTS_KEPT]))},
    }


def _doubts(fitter: Fitter, model: MKLClassifier) -> tuple[list[Doubt], int]:
    ids, labels = fitter.features.ids[fitter.rows], fitter.features.labels[fitter.rows]
    checked = np.flatnonzero(np.isfinite(model.held_out_proba_).all(1))
    doubts = []
    for row in checked:
        probabilities, label = model.held_out_proba_[row], str(labels[row])
        best, given = probabilities.argmax(), np.searchsorted(model.classes_, label)
        if best != given:
            scores = float(probabilities[best]), float(probabilities[given])
            doubts.append(Doubt(str(ids[row]), label, str(model.classes_[best]), *scores))
    return sorted(doubts, key=lambda doubt: doubt.label_probability), len(checked)
