"""T-ResNet: temporal residual units and max pooling over time."""

from torch import Tensor

from .layers import TemporalBranch
from .resnet import ResNet
from .tower import Tower, average_space


class TResNet(ResNet, name="t_resnet"):
    """The first and third unit of every stage have a temporal branch beside their second convolution.

    Its arguments and shapes are ResNet's, with the maximum over time in place of the mean.
    """

    def add_temporal_parts(self, tower: Tower) -> None:
        for stage in tower.units():
            for unit in stage[0:3:2]:
                unit.conv2.temporal = TemporalBranch(unit.width, unit.conv2.stride)

    def pool(self, feature_map: Tensor, frames: int) -> Tensor:
        return average_space(feature_map, frames).amax(1)
