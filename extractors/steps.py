"""Extractors for timelines, which give one row for each time step, and those of them that need no network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.steps import Step
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.base import FEATURES, Extractor, Outputs
from actionfuse.motion.cells import figure_vectors, grid_vectors
from actionfuse.plumbing.errors import InputError

CUTS = "cuts"


class StepExtractor(Extractor):
    """A subclass defines `describe_steps`. Several threads may call it at once."""

    shows_scene = False
    """Whether its rows tell recordings apart by their looks. If so, what changes within one is a kernel of its own."""

    def describe_steps(self, steps: Sequence[Step]) -> np.ndarray:
        """(steps, d) for consecutive steps, up to half a minute of them."""
        raise NotImplementedError(f"{type(self).__name__} must define describe_steps(steps).")

    def extract_steps(self, steps: Sequence[Step]) -> Outputs:
        rows = np.asarray(self.describe_steps(steps))
        if rows.ndim != 2 or len(rows) != len(steps) or not rows.size or rows.dtype.kind not in "biuf":
            raise InputError(
                f"{type(self).__name__}.describe_steps must return a row of numbers for each of {len(steps)} steps, "
                f"not {rows.dtype} {rows.shape}."
            )
        return {FEATURES + self.blocks[0]: rows if rows.dtype == np.float16 else rows.astype(np.float32)}

    def extract(self, recording: Recording) -> Outputs:
        raise InputError(f"The block {self.blocks[0]} describes time steps, so it needs task=timeline.")


class Cuts(StepExtractor):
    """No block: every timeline has it, so that context stops where the picture cuts to another shot."""

    kind = CUTS

    def fingerprint(self, settings: StoreSettings) -> Any:
        return self.kind

    def extract_steps(self, steps: Sequence[Step]) -> Outputs:
        return {CUTS: np.array([step.is_cut for step in steps])}


class MotionSteps(StepExtractor, name="motion_steps"):
    """The block `motion` is by place in the frame, and `figure` is around whatever moves."""

    def __init__(self, block: str) -> None:
        self.block, self.prior = block, 2.0 if block == "motion" else 1.0

    @property
    def blocks(self) -> list[str]:
        return [self.block]

    def settings(self) -> dict[str, Any]:
        return {"block": self.block}

    def fingerprint(self, settings: StoreSettings) -> Any:
        return [self.kind, self.block]

    def describe_steps(self, steps: Sequence[Step]) -> np.ndarray:
        vectors = grid_vectors if self.block == "motion" else figure_vectors
        return vectors(np.stack([step.cells for step in steps])).astype(np.float16)
