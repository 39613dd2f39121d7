import pytest
import torch
from torch import nn
from torch.testing import assert_close

from actionfuse.backbones import Backbone, Network, grad_cam


def first_class(outputs):
    return sum(output.logits[..., 0].sum() for output in outputs.values())


def energy(outputs):
    return sum(output.features.square().sum() for output in outputs.values())


class Wrapper(Backbone):
    def __init__(self, width, *layers):
        super().__init__()
        self.layers, self.num_features = nn.Sequential(*layers), {"rgb": width}

    def forward(self, clips):
        return {"rgb": self.layers(clips["rgb"].transpose(1, 2)).flatten(1)}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_equals_the_class_activation_map_under_average_pooling(device, make_network, make_clips):
    network = make_network("resnet").to(device).requires_grad_(False)
    for head in network.heads.values():
        head.weight.add_(0.005)  # So that some evidence is positive.
    clips = {stream: clip.to(device) for stream, clip in make_clips(1, 2, 64, 96).items()}
    with torch.inference_mode():
        heat = grad_cam(network.train(), clips, first_class)
    assert network.training
    for stream, x in network.eval().normalise(clips).items():
        feature_map = network.backbone.towers[stream](x)
        expected = torch.einsum("tchw,c->thw", feature_map, network.heads[stream].weight[0]).relu()
        assert_close(heat[stream], expected / expected.max(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "arguments", "side", "grid"),
    [
        ("t_resnet", {}, 64, 2),
        ("st_resnet", {}, 64, 2),
        ("st_multiplier", {}, 32, 2),
        ("timm", {"model": "test_efficientnet"}, 96, 3),
        ("timm", {"model": "test_convnext"}, 96, 3),
        ("timm", {"model": "test_vit", "size": 64}, 64, 4),
        ("timm", {"model": "swinv2_tiny_window8_256", "size": 64, "streams": ["rgb"]}, 64, 2),
    ],
)
def test_the_last_map_of_each_stream_is_found(name, arguments, side, grid, make_network, make_clips):
    network = make_network(name, **arguments)
    heat = grad_cam(network, make_clips(1, 2, side, side), energy)
    assert tuple(heat) == network.streams
    for values in heat.values():
        assert values.shape == (2, grid, grid) and values.min() >= 0 and values.max() == 1


def test_a_stream_outside_the_objective_gets_zeros(make_network, make_clips):
    heat = grad_cam(make_network("st_resnet"), make_clips(1, 1, 64, 64), lambda out: out["flow"].features.sum())
    assert heat["flow"].any() and not heat["rgb"].any()


class Tokens(nn.Module):
    def forward(self, x):
        patches = x.flatten(2).transpose(1, 2)
        return torch.cat([patches.mean(1, keepdim=True), patches], 1)


class MeanOfPatches(nn.Module):
    def forward(self, tokens):
        return tokens[:, 1:].mean(1)


@pytest.mark.parametrize("pooling", [[nn.AdaptiveAvgPool3d(1)], [Tokens(), MeanOfPatches()]])
def test_a_3d_detector_of_brightness_points_at_the_bright_spot(pooling):
    detector = nn.Conv3d(3, 6, (2, 8, 8), (2, 8, 8), bias=False)
    nn.init.ones_(detector.weight)
    clip = torch.zeros(1, 4, 3, 32, 48, dtype=torch.uint8)
    clip[0, 2:, :, 8:16, 32:40] = 255
    heat = grad_cam(Network(Wrapper(6, detector, nn.ReLU(), *pooling), 2), {"rgb": clip}, energy)["rgb"]
    assert heat.shape == (4, 4, 6) and not heat[0].any()
    assert heat[3].nonzero().tolist() == [[1, 4]]


def test_a_network_without_a_feature_map_is_refused(make_clips):
    with pytest.raises(ValueError, match="Wrapper cannot be explained"):
        grad_cam(Network(Wrapper(3, nn.AdaptiveAvgPool3d(1)), 2), make_clips(), first_class)
