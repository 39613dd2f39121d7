"""Convolutions over clips whose time is folded into the batch: every tensor is (B * T, C, H, W), channels-last.

In that layout a view as (B, C, T, H * W) costs nothing, so a 3x1x1 convolution runs on the fast 2-D kernels.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TAPS = 3


def time_as_height(x: Tensor, frames: int) -> Tensor:
    """(B * T, C, H, W) -> (B, C, T, H * W)."""
    _, channels, height, width = x.shape
    return x.permute(0, 2, 3, 1).reshape(-1, frames, height * width, channels).permute(0, 3, 1, 2)


def time_as_batch(x: Tensor, height: int, width: int) -> Tensor:
    """(B, C, T, H * W) -> (B * T, C, H, W)."""
    return x.permute(0, 2, 3, 1).reshape(-1, height, width, x.shape[1]).permute(0, 3, 1, 2)


def convolve(x: Tensor, frames: int, weight: Tensor, bias: Tensor | None, stride: int = 1) -> Tensor:
    """A zero-padded convolution by a (O, I, k, k) kernel, or at stride 1 by a (O, I, taps, k, k) one."""
    padding = weight.shape[-1] // 2
    if weight.ndim == 4:
        return F.conv2d(x, weight, bias, stride, padding)
    if padding == 0:
        y = F.conv2d(time_as_height(x, frames), weight.flatten(3), bias, padding=(TAPS // 2, 0))
        return time_as_batch(y, *x.shape[2:])
    clips, in_time = x.unflatten(0, (-1, frames)).transpose(1, 2), TAPS // 2
    if frames < TAPS:  # Left to pad two frames itself, oneDNN returns garbage as the bf16 gradient of the kernel.
        clips, in_time = F.pad(clips, (0, 0, 0, 0, in_time, in_time)), 0
    y = F.conv3d(clips, weight, bias, padding=(in_time, padding, padding))
    return y.transpose(1, 2).flatten(0, 1)


def inflated(kernel: Tensor, taps: int = TAPS) -> Tensor:
    """(O, I, k, k) -> (O, I, taps, k, k), with the same response to a still clip away from its ends."""
    return kernel.unsqueeze(2).repeat(1, 1, taps, 1, 1) / taps


class FixedNorm(nn.Module):
    """A batch norm that keeps its statistics. One in eval mode would not: weight averaging resets all that it finds."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = norm.weight, norm.bias, norm.eps
        for name, buffer in norm.named_buffers():
            self.register_buffer(name, buffer)

    def forward(self, x: Tensor) -> Tensor:
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class TemporalBranch(nn.Module):
    """T-ResNet's branch: batch norm, ReLU, a 3x1x1 convolution, then a gain and an offset per channel."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.norm: nn.BatchNorm2d | FixedNorm = nn.BatchNorm2d(width)
        self.weight = nn.Parameter(0.01 * torch.randn(width, width, TAPS, 1, 1))
        self.bias = nn.Parameter(torch.zeros(width))
        self.gain = nn.Parameter(torch.full((width, 1, 1, 1, 1), 0.01))
        self.offset = nn.Parameter(torch.zeros(width))

    def kernel(self) -> tuple[Tensor, Tensor]:
        """The weight and bias with the gain and offset applied, which saves two passes over the activations."""
        return self.weight * self.gain, self.bias * self.gain.flatten() + self.offset

    def forward(self, x: Tensor, frames: int) -> Tensor:
        x = self.norm(x)
        x = x.relu_() if self.stride == 1 else x[..., :: self.stride, :: self.stride].relu()
        return convolve(x, frames, *self.kernel())


class TemporalMixer(nn.Module):
    """A 3x1x1 convolution that starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        weight = torch.zeros(width, width, TAPS, 1, 1)
        weight[:, :, TAPS // 2, 0, 0] = torch.eye(width)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, frames: int) -> Tensor:
        return convolve(x, frames, self.weight, self.bias)


class ConvLayer(nn.Module):
    """ReLU(norm(conv(x) + temporal(x)) + shortcut), where the temporal branch, shortcut and ReLU are optional."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        # Uniform numbers are drawn several times faster than normal ones, and are mostly overwritten anyway.
        bound = (3 / (inputs * size * size)) ** 0.5
        self.weight = nn.Parameter(torch.empty(outputs, inputs, size, size).uniform_(-bound, bound))
        self.norm: nn.BatchNorm2d | FixedNorm = nn.BatchNorm2d(outputs)
        self.temporal: TemporalBranch | None = None

    def inflate(self) -> None:
        self.weight = nn.Parameter(inflated(self.weight.detach()))

    def forward(self, x: Tensor, frames: int, shortcut: Tensor | None = None, relu: bool = True) -> Tensor:
        y = convolve(x, frames, self.weight, None, self.stride)
        if self.temporal is not None:
            y = y.add_(self.temporal(x, frames))
        y = self.norm(y)
        if shortcut is not None:
            y = y.add_(shortcut)
        return y.relu_() if relu else y
