import pytest
import torch
from torch import nn

from actionfuse.backbones import Network, build_backbone
from actionfuse.backbones.base import REGISTRY


@pytest.fixture(autouse=True)
def seeded_with_own_registry():
    torch.manual_seed(0)
    before = dict(REGISTRY)
    yield
    REGISTRY.clear()
    REGISTRY.update(before)


@pytest.fixture
def make_network():
    """A small built-in network in eval mode, whose batch norms are not the identity."""

    def make(name, depth=18, streams=None, classes=5, **arguments):
        small = {"model": "test_resnet"} if name == "timm" else {"rgb_depth": depth, "flow_depth": depth}
        network = Network(build_backbone(name, small | arguments, streams=streams, pretrained=False), classes)
        for norm in network.modules():
            if isinstance(norm, nn.BatchNorm2d):
                for tensor in (norm.weight, norm.running_var):
                    nn.init.uniform_(tensor, 0.7, 1.3)
                for tensor in (norm.bias, norm.running_mean):
                    nn.init.uniform_(tensor, -0.2, 0.2)
        return network.eval()

    return make


@pytest.fixture
def make_clips():
    def make(batch=1, frames=3, height=32, width=32):
        channels = {"rgb": 3, "flow": 20}
        return {
            s: torch.randint(256, (batch, frames, c, height, width), dtype=torch.uint8) for s, c in channels.items()
        }

    return make
