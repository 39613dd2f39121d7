"""ST-ResNet: the motion stream feeds the appearance stream, and both convolve over time."""

from collections.abc import Sequence
from typing import cast

from torch import Tensor
from torch.nn import functional as F

from actionfuse.plumbing.streams import STREAMS

from .base import checked_streams
from .layers import time_as_batch, time_as_height
from .resnet import ResNet
from .tower import Tower, average_space, has_bottlenecks

POOLING_WINDOW = 5


class STResNet(ResNet, name="st_resnet"):
    """In the second unit of every stage, motion joins the appearance branch and two convolutions span three frames.

    It takes ResNet's arguments, needs both streams, and gives (B, positions, width). With `temporal_pooling`, a
    position is the maximum over a window of frames, else one frame.
    """

    pooling_stride = 2

    def __init__(
        self,
        *,
        rgb_depth: int = 50,
        flow_depth: int = 50,
        rgb_weights: str | None = None,
        flow_weights: str | None = None,
        temporal_pooling: bool = True,
        streams: Sequence[str] = STREAMS,
        pretrained: bool = True,
    ) -> None:
        if checked_streams(streams) != STREAMS:
            raise ValueError(
                "This backbone connects its two streams, so it needs both rgb and flow. "
                "For one stream, use backbone=resnet or backbone=t_resnet."
            )
        super().__init__(
            rgb_depth=rgb_depth,
            flow_depth=flow_depth,
            rgb_weights=rgb_weights,
            flow_weights=flow_weights,
            pretrained=pretrained,
        )
        self.temporal_pooling = temporal_pooling

    def check_depths(self, depths: dict[str, int]) -> None:
        super().check_depths(depths)
        if has_bottlenecks(depths["rgb"]) != has_bottlenecks(depths["flow"]):
            raise ValueError(
                f"rgb_depth={depths['rgb']} cannot be connected to flow_depth={depths['flow']}: their widths differ. "
                "Take both depths from 18 and 34, or both from 50, 101 and 152."
            )

    def add_temporal_parts(self, tower: Tower) -> None:
        for stage in tower.units():
            stage[1].conv1.inflate()
            stage[1].last_conv.inflate()

    def connect(self, appearance: Tensor, motion: Tensor) -> Tensor:
        """What the next RGB unit's branch reads, from the two streams' maps. All are (B * T, C, H, W)."""
        return appearance + motion

    def pool(self, feature_map: Tensor, frames: int) -> Tensor:
        if not self.temporal_pooling:
            return average_space(feature_map, frames)
        window = min(POOLING_WINDOW, frames)
        pooled = F.max_pool2d(time_as_height(feature_map, frames), (window, 1), (self.pooling_stride, 1))
        return average_space(time_as_batch(pooled, *feature_map.shape[2:]), pooled.shape[2])

    def forward(self, clips: dict[str, Tensor]) -> dict[str, Tensor]:
        frames = clips["rgb"].shape[1]
        rgb_tower, flow_tower = (cast(Tower, self.towers[stream]) for stream in STREAMS)
        rgb, flow = rgb_tower.stem(clips["rgb"]), flow_tower.stem(clips["flow"])
        for rgb_units, flow_units in zip(rgb_tower.units(), flow_tower.units(), strict=True):
            # As in the authors' code, the branch reads the appearance before its ReLU; the shortcut gets no motion.
            rgb, flow = rgb_units[0](rgb, frames, relu=False), flow_units[0](flow, frames)
            rgb = rgb_units[1](rgb.relu(), frames, branch_input=self.connect(rgb, flow))
            for unit in rgb_units[2:]:
                rgb = unit(rgb, frames)
            for unit in flow_units[1:]:
                flow = unit(flow, frames)
        return {"rgb": self.pool(rgb, frames), "flow": self.pool(flow, frames)}
