"""The speeds and directions of all motion, the camera's too: the block `speeds`."""

from typing import Any

import numpy as np

from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.base import Extractor
from actionfuse.motion.speeds import speed_vector


class SpeedExtractor(Extractor, name="speeds"):
    parts = ("speeds",)
    scaling = "none"
    prior = 0.1  # few dimensions, in which a handful of videos differ widely by chance

    def __init__(self, mirror: bool = False) -> None:
        self.mirror = mirror

    def settings(self) -> dict[str, Any]:
        return {"mirror": self.mirror}

    def allow_mirror(self, keeps_class: bool) -> None:
        self.mirror = keeps_class

    def fingerprint(self, settings: StoreSettings) -> Any:
        return [self.kind, self.mirror]

    def describe(self, recording: Recording) -> np.ndarray:
        histograms = recording.part("speeds").read_arrays()
        return np.concatenate([speed_vector(histograms[gap], mirror=self.mirror) for gap in ("near", "far")])
