"""Names, arguments, plugins and pretrained weights."""

import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from actionfuse.backbones import Network, backbone_arguments, build_backbone, grad_cam, load_plugins

PLUGIN = """
from actionfuse.backbones import Backbone

class Mine(Backbone, name="mine"):
    def __init__(self, width: int = 4):
        super().__init__()
        self.num_features = {"rgb": width}
"""


@pytest.fixture
def no_network(monkeypatch, tmp_path):
    def refuse(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", refuse)


def test_a_plugin_is_loaded_once_and_its_name_is_its_own(tmp_path):
    for name in ("kernels.py", "other.py"):
        (tmp_path / name).write_text(PLUGIN)
    load_plugins([tmp_path / "kernels.py", f"{tmp_path}/./kernels.py"])
    assert backbone_arguments("mine") == {"width": 4}
    assert build_backbone("mine", {"width": 9}, streams=["rgb"], pretrained=False).num_features == {"rgb": 9}
    with pytest.raises(ValueError, match="'mine' is taken"):
        load_plugins([tmp_path / "other.py"])


def test_a_mended_plugin_loads(tmp_path):
    file = tmp_path / "mine.py"
    with pytest.raises(ValueError, match=r"mine\.py is not an existing"):
        load_plugins([file])
    file.write_text(PLUGIN + "1 / 0")
    with pytest.raises(ZeroDivisionError):
        load_plugins([file])
    file.write_text(PLUGIN)
    load_plugins([file])
    assert backbone_arguments("mine")


def test_the_video_example_learns_and_is_explained(make_clips, tmp_path):
    copy = tmp_path / "r3d.py"
    copy.write_text((Path(__file__).parents[2] / "examples" / "r3d.py").read_text())
    load_plugins([copy])
    network = Network(build_backbone("r3d", {"model": "mc3_18"}, pretrained=False), 3)
    network(make_clips(2, 2))["rgb"].logits.square().sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())
    heat = grad_cam(network, make_clips(1, 4, 32, 48), lambda out: out["rgb"].features.sum())
    assert heat["rgb"].shape == (4, 2, 3) and heat["rgb"].max() == 1


@pytest.mark.parametrize(
    ("name", "arguments", "streams", "message"),
    [
        ("tresnet", {}, None, "no backbone named 'tresnet'.*t_resnet.*plugin"),
        ("resnet", {"depth": 18}, None, "no argument 'depth'.*rgb_depth"),
        ("resnet", {"flow_depth": 20}, None, "flow_depth must be one of"),
        ("resnet", {"rgb_stages": 5}, None, "rgb_stages must be 0 to 4"),
        ("resnet", {"streams": ["depth"]}, None, "rgb, flow or both"),
        ("resnet", {"streams": ["rgb"]}, ["flow"], "set to read rgb, not flow"),
        ("resnet", {"rgb_depth": 18, "rgb_weights": "gone.pth"}, None, "rgb_weights: there is no file gone.pth"),
        ("resnet", {"rgb_depth": 18}, None, r"resnet18.tv_in1k.*backbone.rgb_weights=FILE"),
        ("st_resnet", {"rgb_depth": 18}, None, "18 cannot be connected to flow_depth=50"),
        ("st_multiplier", {}, ["rgb"], "needs both rgb and flow"),
        ("timm", {}, None, "needs backbone.model="),
        ("timm", {"model": "resnet51x"}, None, "no model named 'resnet51x'"),
        ("timm", {"model": "resnet18.zz"}, None, "no weights named.*resnet18.tv_in1k"),
        ("timm", {"model": "resnet18.a1_in1k"}, None, "backbone.weights=FILE"),
        ("timm", {"model": "test_vit", "size": 0}, None, "size must be"),
    ],
)
def test_mistakes_get_a_clear_message(name, arguments, streams, message, no_network):
    with pytest.raises(ValueError, match=message):
        build_backbone(name, arguments, streams=streams)


def test_weights_of_something_else_are_refused(tmp_path):
    other, damaged = tmp_path / "other.pth", tmp_path / "damaged.safetensors"
    torch.save({"something": torch.zeros(3)}, other)
    damaged.write_text("<html>")
    for file, message in ((other, "does not hold the weights"), (damaged, "not a state dict")):
        with pytest.raises(ValueError, match=message):
            build_backbone("resnet", {"rgb_depth": 18, "rgb_weights": str(file)})
        with pytest.raises(ValueError, match=message):
            build_backbone("timm", {"model": "test_vit", "weights": str(file)})


@pytest.mark.parametrize(("pretrained", "stages", "first_changed"), [(True, 1, 3), (True, 3, 1), (False, 1, 0)])
def test_only_the_last_stages_of_a_pretrained_rgb_tower_change(tmp_path, make_clips, pretrained, stages, first_changed):
    save_file(timm.create_model("resnet18", zero_init_last=False).state_dict(), file := tmp_path / "18.safetensors")
    small = {"rgb_depth": 18, "flow_depth": 18, "rgb_weights": str(file), "flow_weights": str(file)}
    backbone = build_backbone("t_resnet", small | {"rgb_stages": stages}, pretrained=pretrained)
    network = Network(backbone, 2).eval().train()
    before = {name: value.clone() for name, value in backbone.towers.state_dict().items()}
    sum(output.logits.square().sum() for output in network(make_clips(2)).values()).backward()
    torch.optim.SGD(network.parameters(), lr=1).step()
    torch.optim.swa_utils.update_bn([make_clips(2)], network)  # as stochastic weight averaging ends
    changed = [name for name, value in backbone.towers.state_dict().items() if not torch.equal(value, before[name])]
    assert {int(name.split(".")[2]) for name in changed if name.startswith("rgb.stages")} == {*range(first_changed, 4)}
    assert any(name.startswith("rgb.conv1") for name in changed) != pretrained
    assert ("rgb.stages.3.0.conv2.norm.running_mean" in changed) != pretrained
    assert {"flow.conv1.weight", "rgb.stages.3.0.conv2.temporal.norm.running_mean"} <= set(changed)


@pytest.mark.parametrize("model", ["test_efficientnet", "test_vit"])
@torch.no_grad()
def test_timm_backbone_equals_timms_model(model, tmp_path, make_clips):
    original, file = timm.create_model(model).eval(), tmp_path / "model.safetensors"
    save_file(original.state_dict(), file)
    original.reset_classifier(0)
    backbone = build_backbone("timm", {"model": model, "weights": str(file)})
    side = backbone.input_size or 48
    network, clips = Network(backbone, 2).eval(), make_clips(1, 2, side, side)
    mean, std = (torch.tensor(original.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    found = network(clips)
    assert_close(found["rgb"].features[0, 0], original((clips["rgb"][0] / 255 - mean) / std).mean(0))
    grey = network.normalise(clips)["flow"][0].sum(1, keepdim=True) / 3
    assert_close(found["flow"].features[0, 0], original(grey.expand(-1, 3, -1, -1)).mean(0))


@pytest.mark.parametrize(
    ("arguments", "size"),
    [
        ({"model": "vit_small_patch14_dinov2.lvd142m"}, 224),
        ({"model": "test_vit"}, 160),
        ({"model": "test_vit", "size": 64}, 64),
        ({"model": "test_resnet"}, None),
    ],
)
def test_timm_input_size(arguments, size):
    with torch.device("meta"):
        backbone = build_backbone("timm", arguments, streams=["rgb"], pretrained=False)
    assert (backbone.input_size, backbone.any_shape, list(backbone.towers)) == (size, size is None, ["rgb"])


def test_reopening_a_resnet_imports_nothing_slow():
    script = """
import sys
from actionfuse.backbones import Network, build_backbone, for_inference
for_inference(Network(build_backbone("t_resnet", {"rgb_depth": 18}, streams=["rgb"], pretrained=False), 2), "cpu")
print(*{"timm", "torchvision", "huggingface_hub", "torch._dynamo"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
