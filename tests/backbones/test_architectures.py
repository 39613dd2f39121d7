"""The ResNet family against torchvision's ResNet and the published equations."""

import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from actionfuse.backbones import Network, build_backbone, transfer_weights

WIDTHS = (64, 128, 256, 512)
SQUARES = sum(width**2 for width in WIDTHS)


@pytest.fixture(scope="module", params=[18, 50])
def image_net(request, tmp_path_factory):
    """torchvision's ResNet, and the arguments that start both streams from its weights."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(f"resnet{request.param}", num_classes=1)
    model(torch.randn(4, 3, 48, 48))  # Moves the batch norms' statistics.
    file = str(tmp_path_factory.mktemp("weights") / "resnet.safetensors")
    save_file(model.state_dict(), file)
    model.fc = nn.Identity()
    return model.eval(), {"rgb_depth": request.param, "flow_depth": request.param} | dict.fromkeys(
        ("rgb_weights", "flow_weights"), file
    )


def assert_same(found, expected):
    assert_close(found, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


def unfolded(x, frames):
    return x.unflatten(0, (-1, frames)).transpose(1, 2)


def norm_3d(x, norm):
    return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias)


def record(module):
    """The first argument and the result of the module's next call."""
    seen = {}
    module.register_forward_hook(lambda _, args, out: seen.update(input=args[0].clone(), output=out.clone()))
    return seen


@torch.no_grad()
def test_resnet_equals_torchvisions_and_ignores_order(image_net, make_clips):
    model, arguments = image_net
    network = Network(build_backbone("resnet", arguments), 5).eval()
    clips = make_clips(frames=2, height=40, width=70)
    found = network(clips)

    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert_same(found["rgb"].features[0, 0], model(normalise(clips["rgb"][0] / 255)).mean(0))
    # The mean kernel on each of 20 channels equals the colour kernels on a grey image of a third of their sum.
    grey = ((clips["flow"][0] - 128.0) / (0.226 * 255)).sum(1, keepdim=True) / 3
    assert_same(found["flow"].features[0, 0], model(grey.expand(-1, 3, -1, -1)).mean(0))
    assert_close(network({stream: clip.flip(1) for stream, clip in clips.items()}), found)


@torch.no_grad()
def test_t_resnet_sees_order_and_without_gain_is_the_2d_resnet(image_net):
    model, arguments = image_net
    backbone = build_backbone("t_resnet", arguments, streams=["rgb"]).eval()
    clip = torch.randn(1, 3, 3, 40, 40)
    gains = [parameter for name, parameter in backbone.named_parameters() if name.endswith("gain")]
    for gain in gains:
        gain.fill_(1)
    forwards, backwards = (backbone({"rgb": x})["rgb"] for x in (clip, clip.flip(1)))
    assert (forwards - backwards).norm() > 1e-3 * forwards.norm()
    for gain in gains:
        gain.zero_()
    assert_same(backbone({"rgb": clip})["rgb"][0], model(clip[0]).amax(0))


@torch.no_grad()
def test_t_resnet_50_has_the_published_units_and_initial_values():
    tower = build_backbone("t_resnet", {}, streams=["rgb"], pretrained=False).towers["rgb"].eval()
    branches = {name: module for name, module in tower.named_modules() if name.endswith("temporal")}
    assert list(branches) == [f"stages.{stage}.{unit}.conv2.temporal" for stage in range(4) for unit in (0, 2)]
    assert sum(branch.weight.numel() for branch in branches.values()) == 2_088_960
    for branch in branches.values():
        assert branch.weight.std().item() == pytest.approx(0.01, rel=0.03)
        assert (branch.gain == 0.01).all() and (branch.norm.weight == 1).all()
        assert not (branch.bias.any() or branch.offset.any() or branch.norm.bias.any())

    layer = tower.stages[1][0].conv2
    branch = layer.temporal
    for parameter in (branch.gain, branch.offset, branch.bias, branch.norm.bias, layer.norm.weight):
        parameter.normal_()
    x = torch.randn(2 * 4, 128, 7, 5)
    h = unfolded(x, 4)
    t = F.conv3d(norm_3d(h, branch.norm).relu(), branch.weight, branch.bias, (1, 2, 2), (1, 0, 0))
    t = t * branch.gain.view(-1, 1, 1, 1) + branch.offset.view(-1, 1, 1, 1)
    spatial = F.conv3d(h, layer.weight.unsqueeze(2), None, (1, 2, 2), (0, 1, 1))
    assert_same(unfolded(layer(x, 4), 4), norm_3d(spatial + t, layer.norm).relu())


@pytest.mark.parametrize(("name", "join"), [("st_resnet", torch.add), ("st_multiplier", torch.mul)])
@torch.no_grad()
def test_motion_enters_only_the_branch_of_each_second_appearance_unit(name, join, make_network, make_clips):
    network = make_network(name, 50)
    rgb, flow = network.backbone.towers.values()
    watched = [
        [record(module) for module in (a[0], m[0], a[1].conv1, a[1].conv3.norm, a[1], a[2].conv1, m[1].conv1)]
        for a, m in zip(rgb.stages, flow.stages, strict=True)
    ]
    network(make_clips())
    for first, motion, branch_start, branch_end, second, third, motion_branch in watched:
        za, zm = first["output"], motion["output"]
        assert za.min() < 0 and zm.min() == 0
        assert_close(branch_start["input"], join(za, zm))
        assert_close(second["output"], (za.relu() + branch_end["output"]).relu())
        assert_close(third["input"], second["output"])
        assert_close(motion_branch["input"], zm)


@pytest.mark.parametrize(
    ("name", "rgb_reads_flow"), [("resnet", False), ("t_resnet", False), ("st_resnet", True), ("st_multiplier", True)]
)
def test_which_stream_gets_gradients_from_which(name, rgb_reads_flow, make_network, make_clips):
    network = make_network(name).requires_grad_(False)
    inputs = {stream: x.requires_grad_() for stream, x in network.normalise(make_clips()).items()}
    features = network.backbone(inputs)
    for output, other, expected in (("rgb", "flow", rgb_reads_flow), ("flow", "rgb", False)):
        (gradient,) = torch.autograd.grad(features[output].sum(), inputs[other], allow_unused=True, retain_graph=True)
        assert (gradient is not None and bool(gradient.any())) == expected


@pytest.mark.parametrize(
    ("name", "depth", "field"),
    [("resnet", 18, 1), ("t_resnet", 50, 17), ("st_resnet", 50, 17), ("st_resnet", 18, 17), ("st_multiplier", 18, 9)],
)
def test_temporal_receptive_field_stays_inside_its_clip(name, depth, field, make_network):
    tower = make_network(name, depth).backbone.towers["rgb"].requires_grad_(False)
    for unit in tower.modules():
        if getattr(unit, "mixer", None):
            unit.mixer.weight.add_(0.01)  # Its outer taps start at zero.
    clips = torch.randn(2, 11, 3, 16, 16, requires_grad=True)
    tower(clips)[11].sum().backward()  # The first frame of the second clip sees half the field.
    reached = clips.grad.flatten(2).any(2)
    assert not reached[0].any()
    assert reached[1].tolist() == [frame <= field // 2 for frame in range(11)]


@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("resnet", 0),
        ("t_resnet", 2 * (3 * SQUARES + 5 * sum(WIDTHS))),
        ("st_resnet", 2 * 2 * 4 * SQUARES),
        ("st_multiplier", 3 * SQUARES + sum(WIDTHS)),
    ],
)
def test_parameter_counts(name, added):
    with torch.device("meta"):
        towers = build_backbone(name, {"flow_depth": 152}, pretrained=False).towers
    counts = {stream: sum(p.numel() for p in tower.parameters()) for stream, tower in towers.items()}
    classifier, wider_stem = 2049 * 1000, 17 * 64 * 7 * 7
    published = {n: torchvision.models.get_model_weights(f"resnet{n}").DEFAULT.meta["num_params"] for n in (50, 152)}
    assert counts == {
        "rgb": published[50] - classifier + added,
        "flow": published[152] - classifier + wider_stem + added,
    }


@pytest.mark.parametrize("depth", [34, 101])
def test_other_depths_have_torchvisions_shapes(depth):
    with torch.device("meta"):
        ours = build_backbone("resnet", {"rgb_depth": depth}, streams=["rgb"], pretrained=False)
        theirs = torchvision.models.get_model(f"resnet{depth}")
    assert [p.shape for p in ours.parameters()] == [p.shape for p in theirs.parameters()][:-2]


@torch.no_grad()
def test_temporal_networks_start_as_the_2d_one(image_net):
    model, arguments = image_net
    still = torch.randn(1, 1, 3, 32, 32)
    expected = model(still[0])[0]
    multiplier = build_backbone("st_multiplier", arguments).towers["rgb"].eval()
    assert_same(multiplier(torch.cat([still, -still], 1))[0].flatten(), expected)
    # Only the middle of 17 frames is out of reach of the zero padding.
    st_resnet = build_backbone("st_resnet", arguments).towers["rgb"].eval()
    assert_same(st_resnet(still.expand(1, 17, 3, 32, 32))[8].flatten(), expected)


@pytest.mark.parametrize(
    ("name", "pooling", "frames", "windows"),
    [
        ("st_resnet", True, 11, [(0, 5), (2, 7), (4, 9), (6, 11)]),
        ("st_resnet", True, 2, [(0, 2)]),
        ("st_resnet", False, 3, [(0, 1), (1, 2), (2, 3)]),
        ("st_multiplier", True, 6, [(0, 5), (1, 6)]),
    ],
)
@torch.no_grad()
def test_time_is_pooled_before_space(name, pooling, frames, windows, make_network, make_clips):
    network = make_network(name, temporal_pooling=pooling)
    last = record(network.backbone.towers["flow"].stages[-1][-1])
    found = network(make_clips(frames=frames, width=48))["flow"].features[0]
    assert_close(found, torch.stack([last["output"][a:b].amax(0).mean((1, 2)) for a, b in windows]))


def test_trained_2d_weights_pass_to_the_temporal_networks_and_back(make_network):
    source = make_network("resnet").state_dict()
    for name in ("t_resnet", "st_multiplier", "st_resnet"):
        target = make_network(name)
        assert set(transfer_weights(target, source, heads=True)) == set(source)
    key = "backbone.towers.flow.stages.2.1.conv1.weight"
    for tap in target.state_dict()[key].unbind(2):
        assert_close(tap, source[key] / 3)
    back = make_network("resnet")
    transfer_weights(back, target.state_dict(), heads=True)
    assert_close(back.state_dict(), source)


@pytest.mark.parametrize(("classes", "heads"), [(5, False), (7, True)])
def test_transfer_leaves_unwanted_or_unfitting_classifiers(classes, heads, make_network):
    target = make_network("resnet", streams=["flow"], classes=classes)
    before = target.heads["flow"].weight.clone()
    loaded = transfer_weights(target, make_network("resnet").state_dict(), heads=heads)
    assert loaded == [key for key in target.state_dict() if key.startswith("backbone.")]
    assert_close(target.heads["flow"].weight, before)
