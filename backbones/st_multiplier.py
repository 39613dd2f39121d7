"""The spatiotemporal multiplier network: motion gates appearance."""

from torch import Tensor

from .layers import TemporalMixer
from .st_resnet import STResNet
from .tower import Tower


class STMultiplier(STResNet, name="st_multiplier"):
    """ST-ResNet's connections as products, with a new temporal convolution in the second unit of every stage.

    Its arguments and shapes are STResNet's.
    """

    pooling_stride = 1

    def add_temporal_parts(self, tower: Tower) -> None:
        for stage in tower.units():
            stage[1].mixer = TemporalMixer(stage[1].width)

    def connect(self, appearance: Tensor, motion: Tensor) -> Tensor:
        return appearance * motion
