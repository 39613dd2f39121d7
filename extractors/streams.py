"""The backbone's pooled features: the blocks `rgb` and `flow`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

from actionfuse.backbones import Network, ResNet, TimmModel, TResNet, backbone_class
from actionfuse.configs import ViewsConfig
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.network import NetworkExtractor, build_network, with_weights
from actionfuse.extractors.weights import Weights, weights_digest, write_shared, write_weights
from actionfuse.plumbing.plugins import code_digest

# Only these are known to compute each stream without the other.
SEPARATE_STREAMS = (ResNet, TResNet, TimmModel)


class StreamExtractor(NetworkExtractor, name="streams"):
    """The network comes from training, through `use`, or from a run, through `load`.

    Args:
        backbone: its name and arguments.
        network_streams: those that the network has; `blocks` are those of them that are fused.
        fine_tuned: the streams whose own classifiers are trained on the run's `classes`, a count.
        inherited: whether the starting weights come from a run that learnt from some of these videos.
    """

    scaling = "l2"
    title = "network"

    def __init__(
        self,
        backbone: Mapping[str, Any],
        network_streams: Sequence[str],
        blocks: Sequence[str],
        fine_tuned: Sequence[str],
        classes: int,
        views: Mapping[str, Any],
        dtype: str | None,
        inherited: bool = False,
    ) -> None:
        super().__init__({block: block for block in blocks}, ViewsConfig(**views), dtype)
        self.backbone, self.network_streams = dict(backbone), list(network_streams)
        self.fine_tuned, self.classes = list(fine_tuned), classes
        self.inherited, self._narrowed = inherited, False

    @property
    def parts(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("rgb", "flow") if "flow" in self.network_streams else ("rgb",)

    def settings(self) -> dict[str, Any]:
        names = ("backbone", "network_streams", "blocks", "fine_tuned", "classes", "dtype", "inherited")
        return {name: getattr(self, name) for name in names} | {"views": asdict(self.views)}

    def saw_training(self, block: str) -> bool:
        return self.inherited or block in self.fine_tuned

    def keep_only(self, blocks: Collection[str]) -> None:
        self.streams = {stream: block for stream, block in self.streams.items() if block in blocks}
        if backbone_class(self.backbone["name"]) in SEPARATE_STREAMS:
            self.network_streams, self._narrowed = list(self.streams), True

    def fingerprint(self, settings: StoreSettings) -> Any:
        described = self.settings() | {"classes": None, "inherited": None, "dtype": str(self.compute_type)}
        return [described, weights_digest(self._weights()), code_digest(type(self.network.backbone))]

    def save(self, file: Path, shared: Path) -> None:
        write = partial(write_weights, weights=self._weights())
        write(file) if self.fine_tuned else write_shared(file, write, shared)

    def export(self, models: Path, target: Path, names: Mapping[str, str]) -> Self:
        self.load(self.file(models), "cpu")
        write_weights(self.file(target), self._weights())  # without a stream that is not used
        self.fine_tuned = [stream for stream in self.fine_tuned if stream in self.network_streams]
        self.backbone |= {
            name: Path(file).name
            for name, file in self.backbone.items()
            if name.endswith(("weights", "model")) and isinstance(file, str)
        }
        return self

    def read_network(self, file: Path) -> Network:
        network = build_network(self.backbone, self.network_streams, self.classes, pretrained=False)
        return with_weights(network, file, heads=self.fine_tuned, partly=self._narrowed)

    def _weights(self) -> Weights:
        """Untrained classifiers are left out, so that frozen streams stay the same when a class is added."""
        state = self.network.state_dict()
        trained = tuple(f"heads.{stream}." for stream in self.fine_tuned)
        return {key: value for key, value in state.items() if key.startswith(trained) or not key.startswith("heads.")}
