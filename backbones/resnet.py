"""The two-stream ResNet, on which the temporal architectures build."""

from collections.abc import Sequence

from torch import Tensor, nn

from actionfuse.plumbing.streams import STREAMS

from .base import Backbone, checked_streams
from .pretrained import read_weights, weights_file
from .tower import STAGE_WIDTHS, UNITS_PER_STAGE, Tower, average_space


class ResNet(Backbone, name="resnet"):
    """A 2-D ResNet per stream, averaged over space and time.

    It maps (B, T, C, H, W) -> (B, 512), or from depth 50 (B, 2048).

    Args:
        rgb_depth, flow_depth: 18, 34, 50, 101 or 152.
        rgb_weights, flow_weights: a timm name or a file; by default torchvision's ImageNet weights.
        rgb_stages: how many of the pretrained RGB tower's last stages are trained, 0 to 4. None trains it whole.
        streams: those that are built.
        pretrained: False starts from random weights.
    """

    streams: tuple[str, ...] = STREAMS
    any_shape = True
    channels_last = True

    def __init__(
        self,
        *,
        rgb_depth: int = 50,
        flow_depth: int = 50,
        rgb_weights: str | None = None,
        flow_weights: str | None = None,
        rgb_stages: int | None = None,
        streams: Sequence[str] = STREAMS,
        pretrained: bool = True,
    ) -> None:
        super().__init__()
        self.streams = checked_streams(streams)
        depths = {"rgb": rgb_depth, "flow": flow_depth}
        sources = {"rgb": rgb_weights, "flow": flow_weights}
        self.check_depths(depths)
        if rgb_stages is not None and not (isinstance(rgb_stages, int) and 0 <= rgb_stages <= len(STAGE_WIDTHS)):
            raise ValueError(
                f"backbone.rgb_stages must be 0 to {len(STAGE_WIDTHS)}, or null for all, not {rgb_stages!r}."
            )
        self.towers = nn.ModuleDict()
        self.num_features = {}
        for stream in self.streams:
            tower = Tower(depths[stream], self.channels(stream))
            if pretrained:
                _load(tower, stream, depths[stream], sources[stream] or f"resnet{depths[stream]}.tv_in1k")
            self.add_temporal_parts(tower)
            if pretrained and stream == "rgb" and rgb_stages is not None:
                tower.train_only_last(rgb_stages)
            self.towers[stream] = tower
            self.num_features[stream] = tower.outputs

    def check_depths(self, depths: dict[str, int]) -> None:
        for stream, depth in depths.items():
            if depth not in list(UNITS_PER_STAGE):
                raise ValueError(f"backbone.{stream}_depth must be one of {list(UNITS_PER_STAGE)}, not {depth!r}.")

    def add_temporal_parts(self, tower: Tower) -> None:
        """Change a 2-D tower, whose weights are already loaded, into this architecture's."""

    def pool(self, feature_map: Tensor, frames: int) -> Tensor:
        """(B * frames, C, H, W) -> (B, C), or in a subclass (B, positions, C)."""
        return average_space(feature_map, frames).mean(1)

    def forward(self, clips: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: self.pool(tower(clips[name]), clips[name].shape[1]) for name, tower in self.towers.items()}


def _load(tower: Tower, stream: str, depth: int, source: str) -> None:
    weights = read_weights(weights_file(source, setting=f"backbone.{stream}_weights"))
    try:
        tower.load_image_weights(weights)
    except RuntimeError as error:
        raise ValueError(
            f"{source} does not hold the weights of a standard ResNet-{depth}. "
            f"Check backbone.{stream}_weights and backbone.{stream}_depth."
        ) from error
