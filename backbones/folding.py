"""The ResNets' layers for inference: each batch norm is folded into the convolution before it."""

import torch
from torch import Tensor, nn

from .layers import ConvLayer, FixedNorm, TemporalMixer, convolve, time_as_batch, time_as_height
from .network import as_channels_last
from .precision import fast_dtype


def fold(module: nn.Module, dtype: torch.dtype) -> None:
    """Replace the layers under `module`, which is in eval mode and on its final device, by folded ones."""
    for name, child in module.named_children():
        if isinstance(child, ConvLayer):
            setattr(module, name, FoldedLayer(child, dtype))
        elif isinstance(child, TemporalMixer):
            setattr(module, name, FixedConv(child.weight, child.bias, 1, dtype))
        else:
            fold(child, dtype)


class FixedConv(nn.Module):
    """ReLU(conv(x) + addend) with constant weights; the ReLU is optional, as is the addend, which it may overwrite."""

    def __init__(self, weight: Tensor, bias: Tensor, stride: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.stride = stride
        self.weight = as_channels_last(weight.detach().to(dtype))
        self.bias = bias.detach().to(dtype)
        is_2d = weight.ndim == 4 or weight.shape[-1] == 1
        on_rocm = weight.is_cuda and torch.version.hip is not None  # it has no cuDNN
        self.fused = is_2d and not on_rocm and dtype == fast_dtype(weight.device) == torch.bfloat16

    def forward(self, x: Tensor, frames: int, addend: Tensor | None = None, relu: bool = False) -> Tensor:
        x = x.to(self.weight.dtype)
        fused = self.fused and (relu or x.is_cpu)  # cuDNN fuses nothing without a ReLU
        if fused and self.weight.ndim == 4:
            return self._in_one_pass(x, self.weight, addend, relu)
        if fused:
            addend = None if addend is None else time_as_height(addend, frames)
            y = self._in_one_pass(time_as_height(x, frames), self.weight.flatten(3), addend, relu)
            return time_as_batch(y, *x.shape[2:])
        y = convolve(x, frames, self.weight, self.bias, self.stride)
        if addend is not None:
            y = y.add_(addend)
        return y.relu_() if relu else y

    def _in_one_pass(self, x: Tensor, kernel: Tensor, addend: Tensor | None, relu: bool) -> Tensor:
        """The libraries' fused operators, which torch.compile would reach only with a compiler and a wait per shape."""
        padding, stride = [size // 2 for size in kernel.shape[2:]], [self.stride] * 2
        if x.is_cuda and addend is None:
            return torch.cudnn_convolution_relu(x, kernel, self.bias, stride, padding, [1, 1], 1)
        if x.is_cuda and addend is not None:
            return torch.cudnn_convolution_add_relu(x, kernel, addend, 1.0, self.bias, stride, padding, [1, 1], 1)
        conv = (x, kernel, self.bias, padding, stride, [1, 1], 1)
        if addend is None:
            return torch.ops.mkldnn._convolution_pointwise(*conv, "relu" if relu else "none", [], "")
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            addend, *conv, "add", 1.0, "relu" if relu else None, [], ""
        )


class FoldedLayer(nn.Module):
    def __init__(self, layer: ConvLayer, dtype: torch.dtype) -> None:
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


def _as_affine(norm: nn.BatchNorm2d | FixedNorm) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias - norm.running_mean * scale


def _scaled(weight: Tensor, scale: Tensor) -> Tensor:
    return weight * scale.view(-1, *[1] * (weight.ndim - 1))
