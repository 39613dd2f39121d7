"""The ResNets' layers for inference: each batch norm is folded into the convolution before it."""

import torch
from torch import Tensor, nn

from .layers import ConvNorm, TemporalMixer, convolve
from .network import as_channels_last


def fold(module: nn.Module, dtype: torch.dtype) -> None:
    """Replace the layers under `module`, which is in eval mode and on its final device, by folded ones."""
    for name, child in module.named_children():
        if isinstance(child, ConvNorm):
            setattr(module, name, FoldedConvNorm(child, dtype))
        elif isinstance(child, TemporalMixer):
            setattr(module, name, FixedConv(child.weight, child.bias, 1, dtype))
        else:
            fold(child, dtype)


class FixedConv(nn.Module):
    """ReLU(conv(x) + addend) with constant weights; the addend and the ReLU are optional."""

    def __init__(self, weight: Tensor, bias: Tensor, stride: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.stride = stride
        self.weight = as_channels_last(weight.detach().to(dtype))
        self.bias = bias.detach().to(dtype)

    def forward(self, x: Tensor, frames: int, addend: Tensor | None = None, relu: bool = False) -> Tensor:
        y = convolve(x.to(self.weight.dtype), frames, self.weight, self.bias, self.stride)
        if addend is not None:
            y = y.add_(addend)
        return y.relu_() if relu else y


class FoldedConvNorm(nn.Module):
    def __init__(self, layer: ConvNorm, dtype: torch.dtype) -> None:
        super().__init__()
        scale, shift = _as_affine(layer.norm)
        self.conv = FixedConv(_scaled(layer.weight, scale), shift, layer.stride, dtype)
        self.temporal_conv: FixedConv | None = None
        if layer.temporal is not None:
            weight, bias = layer.temporal.kernel()
            self.temporal_norm = layer.temporal.norm  # It follows a ReLU, so there is nothing to fold it into.
            self.temporal_conv = FixedConv(_scaled(weight, scale), bias * scale, 1, dtype)

    def forward(self, x: Tensor, frames: int, shortcut: Tensor | None = None, relu: bool = True) -> Tensor:
        if self.temporal_conv is not None:
            kept = x[..., :: self.conv.stride, :: self.conv.stride].contiguous(memory_format=torch.channels_last)
            shortcut = self.temporal_conv(self.temporal_norm(kept).relu_(), frames, shortcut)
        return self.conv(x, frames, shortcut, relu)


def _as_affine(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias - norm.running_mean * scale


def _scaled(weight: Tensor, scale: Tensor) -> Tensor:
    return weight * scale.view(-1, *[1] * (weight.ndim - 1))
