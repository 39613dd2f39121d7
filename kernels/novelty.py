"""How unlike the training samples a new one is."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from actionfuse.kernels.blocks import Block
from actionfuse.kernels.held_out import HeldOut
from actionfuse.kernels.spaces import BlockSpec


@dataclass(eq=False)
class Novelty:
    references: dict[str, np.ndarray]
    threshold: float

    def of(self, blocks: Mapping[str, Block], scores: np.ndarray) -> np.ndarray:
        return -scores.max(axis=1)


def fit_novelty(
    specs: Mapping[str, BlockSpec],
    rows: np.ndarray,
    labels: np.ndarray,
    held_out: HeldOut,
    scores: np.ndarray,
    rate: float,
    random: np.random.RandomState,
) -> Novelty:
    return Novelty({}, float(np.quantile(-scores.max(axis=1), 1 - rate)) if len(scores) else 1.0)
