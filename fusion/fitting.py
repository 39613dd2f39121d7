"""Classifiers on some of a run's videos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from actionfuse.configs import MKLConfig
from actionfuse.datamodules.sketch import SKETCH
from actionfuse.kernels import MKLClassifier, reuse_kernels
from actionfuse.kernels.held_out import hold_out
from actionfuse.plumbing.errors import as_input_error
from actionfuse.run_folder.features import Features

UNSURE_RATE = 0.07


@dataclass
class Fitter:
    """Fits on the same `rows`, a mask, and so shares their kernel matrices."""

    features: Features
    rows: np.ndarray
    settings: MKLConfig
    seed: int
    looks: np.ndarray | None = None  # each video's sketch as a vector

    def __post_init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._others: dict[str, Any] = {}

    def fit(
        self,
        blocks: Sequence[str],
        weighting: str,
        *,
        kernel: str | None = None,
        final: bool = False,
        saved: bool = False,
        curve: bool = False,
        prior: Mapping[str, float] | None = None,
        validation_only: bool = False,
    ) -> MKLClassifier:
        """The `final` model drops the blocks that it does not need. The one that is `saved` can also be unsure.

        `prior` goes before the blocks' own. `validation_only` holds out no training video, even from frozen blocks.
        """
        settings, features = self.settings, self.features
        traits = {block: features.traits[block] for block in blocks}
        kernels = {block: kernel or settings.kernels.get(block, traits[block].kernel) for block in blocks}
        watched = {SKETCH: self.looks[self.rows]} if saved and self.looks is not None else {}
        model = MKLClassifier(
            kernel=kernels,
            scaling={block: traits[block].scaling for block in blocks if kernels[block] != "chi2"}
            | dict.fromkeys(watched, "standard"),
            C=settings.C,
            p=settings.p,
            shared=settings.shared,
            weighting=weighting if len(blocks) > 1 else "uniform",  # one kernel has one weight
            solver=settings.solver,
            lp=settings.lp,
            class_weight="balanced" if settings.balanced else None,
            calibration=settings.calibration,
            unsure_rate=UNSURE_RATE if saved else None,
            memory_gb=settings.memory_gb,
            random_state=self.seed,
        )
        values = _shared(self._values, features, blocks, self.rows)
        # Folds over the training videos would overrate a block that has seen them.
        validation_only |= any(trait.saw_training for trait in traits.values())
        with as_input_error():
            return model.fit(
                values | watched,
                features.labels[self.rows],
                groups=features.groups[self.rows],
                validation=features.splits[self.rows] != "train" if validation_only else None,
                costs={block: traits[block].seconds or 0.0 for block in blocks} if final and settings.prune else None,
                novelty_only=list(watched),
                prior={block: trait.prior for block, trait in traits.items()} | dict(prior or {}),
                curve=(final or curve) and not validation_only,
            )

    def frozen(self, blocks: Sequence[str]) -> list[str]:
        """Those that have not learnt from the training videos."""
        return [block for block in blocks if not self.features.traits[block].saw_training]

    def predict(self, model: MKLClassifier, rows: np.ndarray) -> np.ndarray:
        """The probabilities of `rows`, a mask that is the same in every call."""
        if not rows.any():
            return np.empty((0, len(model.classes_)))
        return model.predict_proba(_shared(self._others, self.features, list(model.kernels_), rows))


def group_folds(features: Features, seed: int) -> list[np.ndarray]:
    """Masks of whole groups. A class that is one group is in none of them."""
    labels, groups = (np.unique(column, return_inverse=True)[1] for column in (features.labels, features.groups))
    return hold_out(labels, groups, None, np.random.RandomState(seed)).folds


def _shared(held: dict[str, Any], features: Features, blocks: Sequence[str], rows: np.ndarray) -> dict[str, Any]:
    held |= reuse_kernels({block: features.blocks[block][rows] for block in blocks if block not in held})
    return {block: held[block] for block in blocks}
