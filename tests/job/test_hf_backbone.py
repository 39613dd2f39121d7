import json
import shutil

import numpy as np
import pytest
import torch
from hub_models import MODELS, save_model
from jobs import SIZES
from safetensors.torch import load_file

from actionfuse.backbones import Network, build_backbone, grad_cam
from actionfuse.backbones.hf_model import HFModel, describe_model
from actionfuse.configs import InputError, compose
from actionfuse.lightning_module import train
from actionfuse.plumbing.files import read_arrays
from actionfuse.recognizer import Recognizer, read_features


@pytest.fixture
def tune(actions, tmp_path):
    save_model("videomae", tmp_path / "modèle, 1")

    def tune(*more, name="run"):
        own = ["backbone=hf", f"backbone.model={tmp_path / 'modèle, 1'}", "blocks=[rgb,flow]", "trainer.precision=32"]
        own += ["trainer.accelerator=cpu", "train.lr=0.01", f"data.root={actions}", f"output_dir={tmp_path / name}"]
        return train(compose([*SIZES, *own, *more]))

    return tune


def random_clips(backbone, batch=2):
    return {"rgb": torch.randint(256, (batch, backbone.clip_length or 2, 3, 32, 32), dtype=torch.uint8)}


@pytest.mark.parametrize("family", MODELS)
def test_each_family_starts_as_its_frozen_block_and_comes_back_without_its_folder(family, tmp_path):
    save_model(family, tmp_path)
    backbone = build_backbone("hf", {"model": str(tmp_path)})
    assert all(module.training for module in backbone.modules())
    network, clips = Network(backbone, 3).eval(), random_clips(backbone)
    frozen = Network(HFModel(describe_model(tmp_path), tmp_path, exact=True), 3).eval()
    pair = [each(clips)["rgb"].features.detach()[0, 0] for each in (network, frozen)]
    assert np.corrcoef(*pair)[0, 1] > 0.9999

    network(clips)["rgb"].logits.square().sum().backward()
    torch.optim.SGD(network.parameters(), lr=1).step()
    recorded = json.loads(json.dumps(backbone.recorded_arguments()))
    again = Network(build_backbone("hf", {"model": "/gone", **recorded}, pretrained=False), 3).eval()
    again.load_state_dict(network.state_dict())
    torch.testing.assert_close(again(clips), network(clips))
    assert not torch.allclose(again(clips)["rgb"].features[0, 0], pair[0], atol=1e-3)


@pytest.mark.parametrize("family", ["xclip", "videomae", "timesformer", "vjepa2"])
def test_only_the_last_layers_and_what_follows_them_are_trained(family, tmp_path):
    save_model(family, tmp_path)

    def trained(layers):
        backbone = build_backbone("hf", {"model": str(tmp_path), "layers": layers})
        return {name for name, parameter in backbone.named_parameters() if parameter.requires_grad}

    assert trained(0) < trained(1) < trained(None)
    assert all("embeddings" in name or "pre_layernorm" in name for name in trained(None) - trained(1))
    assert all(".encoder.layer" in name for name in trained(1) - trained(0))
    with pytest.raises(ValueError, match="has only 1"):
        trained(2)


@pytest.mark.gpu
def test_a_run_learns_on_a_gpu_in_bf16(tune):
    run = tune("trainer.accelerator=cuda", "trainer.precision=bf16-mixed")
    assert run.metrics["accuracy"]["rgb"]["softmax"] == 1


def test_a_run_on_two_ranks_learns_keeps_published_names_and_predicts_without_the_folder(
    tune, actions, command, tmp_path
):
    run = tune("trainer.devices=2", "backbone.layers=1")
    assert run.metrics["accuracy"]["rgb"]["softmax"] == 1 and run.record.blocks == ["rgb"]
    start = {k.removeprefix("videomae."): v for k, v in load_file(tmp_path / "modèle, 1/model.safetensors").items()}
    stored = {k.partition("model.")[2].removeprefix("videomae."): v for k, v in load_file(run.network_file).items()}
    changed = {name for name in stored if name and not torch.equal(stored[name], start[name])}
    assert changed and all(name.startswith("encoder.layer.0.") for name in changed)

    warm = tune(f"init_from={run.folder}", "train.epochs=0", name="warm")
    assert read_features(warm.folder).blocks["rgb"] == pytest.approx(read_features(run.folder).blocks["rgb"], abs=1e-3)

    shutil.rmtree(tmp_path / "modèle, 1")
    command("export", run.folder, tmp_path / "small")
    assert tmp_path.name not in (tmp_path / "small/run.json").read_text()
    scores, recognizer = read_arrays(run.scores_file), Recognizer.load(tmp_path / "small", device="cpu")
    found = [list(recognizer.predict(actions / name).probabilities.values()) for name in scores["ids"]]
    assert found == pytest.approx(scores["probabilities"], abs=1e-3)
    clips = random_clips(recognizer.network.backbone, 1)
    assert grad_cam(recognizer.network, clips, lambda out: out["rgb"].logits[..., 0].sum())["rgb"].shape == (4, 2, 2)

    onnxruntime = pytest.importorskip("onnxruntime")
    command("onnx", run.folder, tmp_path / "net.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(["rgb_logits"], {"rgb": clips["rgb"].numpy()})
    assert logits == pytest.approx(recognizer.network(clips)["rgb"].logits[:, 0].detach().numpy(), abs=1e-3)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("backbone.model=null", "needs backbone.model"),
        ("backbone.model=./nowhere", "there is no folder nowhere"),
        ("backbone.layers=-1", "from 0 up"),
    ],
)
def test_a_model_that_cannot_be_had_is_refused_before_caching(tune, tmp_path, argument, message):
    with pytest.raises(InputError, match=message):
        tune(argument, f"data.cache={tmp_path / 'cache'}")
    assert not list(tmp_path.glob("cache/*/rgb-*"))
