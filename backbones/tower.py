"""One stream's ResNet, equal to torchvision's until an architecture adds its temporal parts."""

import re
from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional as F

from .layers import ConvLayer, FixedNorm, TemporalBranch, TemporalMixer
from .transfer import stem_for

UNITS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
STAGE_WIDTHS = (64, 128, 256, 512)


def has_bottlenecks(depth: int) -> bool:
    return depth >= 50


class Unit(nn.Module):
    """A residual unit: a 1x1, 3x3, 1x1 bottleneck, or two 3x3 convolutions."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.width = width
        self.outputs = 4 * width if bottleneck else width
        self.conv1 = ConvLayer(inputs, width, 1) if bottleneck else ConvLayer(inputs, width, 3, stride)
        self.conv2 = ConvLayer(width, width, 3, stride if bottleneck else 1)
        self.conv3 = ConvLayer(width, self.outputs, 1) if bottleneck else None
        self.shortcut = ConvLayer(inputs, self.outputs, 1, stride) if inputs != self.outputs else None
        self.mixer: TemporalMixer | None = None

    @property
    def last_conv(self) -> ConvLayer:
        return self.conv2 if self.conv3 is None else self.conv3

    def forward(self, x: Tensor, frames: int, branch_input: Tensor | None = None, relu: bool = True) -> Tensor:
        """ReLU(shortcut(x) + branch(branch_input)); the branch reads x unless it is given another input."""
        y = self.conv1(x if branch_input is None else branch_input, frames)
        if self.conv3 is not None:
            y = self.conv2(y, frames)
        if self.mixer is not None:
            y = self.mixer(y, frames)
        return self.last_conv(y, frames, x if self.shortcut is None else self.shortcut(x, frames, relu=False), relu)


class Tower(nn.Module):
    def __init__(self, depth: int, channels: int) -> None:
        super().__init__()
        self.conv1 = ConvLayer(channels, STAGE_WIDTHS[0], 7, stride=2)
        self.outputs = STAGE_WIDTHS[0]
        self.stages = nn.ModuleList()
        for stage, (count, width) in enumerate(zip(UNITS_PER_STAGE[depth], STAGE_WIDTHS, strict=True)):
            units = nn.ModuleList()
            for index in range(count):
                unit = Unit(self.outputs, width, 2 if stage > 0 and index == 0 else 1, has_bottlenecks(depth))
                units.append(unit)
                self.outputs = unit.outputs
            self.stages.append(units)

    def train_only_last(self, stages: int) -> None:
        """The stem and the other stages keep their weights, and cost no backward pass.

        The pretrained batch norms of every stage keep their statistics.
        """
        for part in (self.conv1, *self.stages[: len(self.stages) - stages]):
            part.requires_grad_(False)
        for layer in list(self.modules()):
            is_fixed_branch = isinstance(layer, TemporalBranch) and not layer.weight.requires_grad
            if (is_fixed_branch or isinstance(layer, ConvLayer)) and isinstance(layer.norm, nn.BatchNorm2d):
                layer.norm = FixedNorm(layer.norm)

    def units(self) -> list[list[Unit]]:
        return [[unit for unit in stage.children() if isinstance(unit, Unit)] for stage in self.stages]

    def load_image_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load a ResNet of this depth saved by torchvision or timm."""
        state = {_own_name(key): value for key, value in weights.items() if not key.startswith("fc.")}
        if "conv1.weight" in state:
            state["conv1.weight"] = stem_for(self.conv1.weight.shape[1], state["conv1.weight"])
        self.load_state_dict(state)

    def stem(self, clip: Tensor) -> Tensor:
        return F.max_pool2d(self.conv1(clip.flatten(0, 1), clip.shape[1]), 3, stride=2, padding=1)

    def forward(self, clip: Tensor) -> Tensor:
        """(B, T, C, H, W) -> the last feature map, (B * T, width, H / 32, W / 32)."""
        x = self.stem(clip)
        for stage in self.units():
            for unit in stage:
                x = unit(x, clip.shape[1])
        return x


def average_space(x: Tensor, frames: int) -> Tensor:
    """(B * T, C, H, W) -> float32 (B, T, C)."""
    return x.permute(0, 2, 3, 1).float().mean((1, 2)).unflatten(0, (-1, frames))


def _own_name(key: str) -> str:
    key = re.sub(r"^layer(\d)", lambda match: f"stages.{int(match[1]) - 1}", key)
    key = re.sub(r"bn(\d)", r"conv\1.norm", key)
    return key.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
