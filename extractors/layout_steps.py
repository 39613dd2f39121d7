"""What is where in the picture at each time step: the block `layout`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Self, cast

import cv2
import numpy as np
import torch
from torch.nn import functional as F

from actionfuse.backbones import Network, ResNet
from actionfuse.backbones.pretrained import HUB_FILE
from actionfuse.backbones.tower import Tower
from actionfuse.configs import ViewsConfig
from actionfuse.datamodules.steps import Step
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.network import NetworkExtractor, with_weights
from actionfuse.extractors.steps import StepExtractor
from actionfuse.extractors.weights import Weights, weights_digest, write_shared, write_weights

HUB_MODEL = "timm/resnet18.a1_in1k"
SIZE, GRID, WIDTH = (160, 128), 3, 256


class GridResNet(ResNet):
    """ResNet-18 up to its third stage, which still knows where things are, averaged on a grid."""

    def __init__(self, weights: str | None) -> None:
        super().__init__(rgb_depth=18, rgb_weights=weights, streams=["rgb"], pretrained=weights is not None)
        del cast(Tower, self.towers["rgb"]).stages[-1]
        self.num_features = {"rgb": WIDTH * GRID**2}

    def pool(self, feature_map: torch.Tensor, frames: int) -> torch.Tensor:
        return F.adaptive_avg_pool2d(feature_map.float(), GRID).flatten(1).sqrt()


class LayoutSteps(StepExtractor, NetworkExtractor, name="layout_steps"):
    shows_scene = True
    prior = 0.5

    def __init__(self, dtype: str | None) -> None:
        super().__init__({"rgb": "layout"}, ViewsConfig(), dtype)

    @classmethod
    def fetched(cls, folder: Path | None, dtype: str | None) -> Self:
        extractor = cls(dtype)
        extractor.network = Network(GridResNet(str(folder / HUB_FILE) if folder else Path(HUB_MODEL).name), 1)
        return extractor

    def settings(self) -> dict[str, Any]:
        return {"dtype": self.dtype}

    def fingerprint(self, settings: StoreSettings) -> Any:
        return [self.kind, str(self.compute_type), weights_digest(self._weights())]

    def save(self, file: Path, shared: Path) -> None:
        write_shared(file, partial(write_weights, weights=self._weights()), shared)

    def read_network(self, file: Path) -> Network:
        return with_weights(Network(GridResNet(None), 1), file)

    def shared_by(self, threads: int) -> AbstractContextManager[None]:
        return self._a_core_each(threads)

    def describe_steps(self, steps: Sequence[Step]) -> np.ndarray:
        """Looks change slowly, so every second step is the mean of its neighbours, unless a shot ends beside it."""
        edges = np.array([*(step.is_cut for step in steps), True])
        seen = (np.arange(len(steps)) % 2 == 0) | edges[:-1] | edges[1:]
        images = np.stack(
            [cv2.resize(step.image, SIZE, interpolation=cv2.INTER_AREA) for step in compress(steps, seen)]
        )
        with torch.inference_mode():
            features = self._fast({"rgb": torch.from_numpy(images).permute(0, 3, 1, 2)[:, None]})["rgb"].features
        rows, between = np.empty((len(steps), features.shape[-1]), np.float32), np.flatnonzero(~seen)
        rows[seen] = features[:, 0].cpu().numpy()
        rows[between] = (rows[between - 1] + rows[between + 1]) / 2
        return rows.astype(np.float16)

    def _weights(self) -> Weights:
        return self.network.backbone.state_dict(prefix="backbone.")
