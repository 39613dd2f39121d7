import pytest
import torch

from actionfuse.backbones.layers import convolve
from actionfuse.backbones.network import as_channels_last


@pytest.mark.parametrize("frames", [1, 2, 3, 5])
@pytest.mark.parametrize("kernel", [(3, 3, 3), (3, 1, 1)])
def test_temporal_kernels_get_the_same_gradient_in_bf16(frames, kernel):
    torch.manual_seed(0)
    x, weight = (as_channels_last(torch.randn(shape)) for shape in ((4 * frames, 128, 3, 3), (128, 128, *kernel)))
    gradients = []
    for dtype in (torch.float32, torch.bfloat16):
        copy = weight.to(dtype).clone().requires_grad_()
        convolve(x.to(dtype), frames, copy, None).square().sum().backward()
        gradients.append(copy.grad.float())
    assert torch.dist(*gradients) < 0.02 * gradients[0].norm()
