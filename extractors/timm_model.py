"""A frozen image model of timm, averaged over frames."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from actionfuse.backbones import Network
from actionfuse.configs import ViewsConfig
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.network import IMAGE_MODEL_PRIOR, NetworkExtractor, build_network, try_out, with_weights
from actionfuse.extractors.weights import Weights, weights_digest, write_shared, write_weights


class TimmExtractor(NetworkExtractor, name="timm"):
    parts = ("rgb",)
    prior = IMAGE_MODEL_PRIOR

    def __init__(self, block: str, model: str, views: Mapping[str, Any], dtype: str | None) -> None:
        super().__init__({"rgb": block}, ViewsConfig(**views), dtype)
        self.model = model

    def settings(self) -> dict[str, Any]:
        return {"block": self.blocks[0], "model": self.model, "views": asdict(self.views), "dtype": self.dtype}

    def fetch(self) -> None:
        """Take the pretrained weights."""
        self.network = self._built(pretrained=True)
        try_out(self.network, self.views.size, 1, "frozen.size")

    def is_signed(self, videos: Sequence[Video]) -> bool:
        return True

    def fingerprint(self, settings: StoreSettings) -> Any:
        return [self.settings(), str(self.compute_type), weights_digest(self._weights())]

    def save(self, file: Path, shared: Path) -> None:
        write_shared(file, partial(write_weights, weights=self._weights()), shared)

    def read_network(self, file: Path) -> Network:
        return with_weights(self._built(pretrained=False), file)

    def _built(self, *, pretrained: bool) -> Network:
        return build_network({"name": "timm", "model": self.model}, ["rgb"], 1, pretrained=pretrained)

    def _weights(self) -> Weights:
        return self.network.backbone.state_dict(prefix="backbone.")
