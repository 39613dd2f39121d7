"""What holds for every backbone: gradients, shapes, the inference copy and ONNX."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from actionfuse.backbones import Backbone, Network, fast_dtype, for_inference
from actionfuse.backbones.base import REGISTRY

# hf takes only clips of its model's own shape, and has its own tests.
BUILT_IN = sorted({name for name, cls in REGISTRY.items() if cls.__module__.startswith("actionfuse.")} - {"hf"})
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class Probe(Backbone):
    """Keeps its input and returns whatever `result` makes of the batch size."""

    streams = ("rgb", "flow")
    mean, std = (0.5, 0.0, 1.0), (0.5, 1.0, 0.25)

    def __init__(self, result=lambda batch: dict.fromkeys(("rgb", "flow"), torch.ones(batch, 8))):
        super().__init__()
        self.result, self.num_features = result, {"rgb": 8, "flow": 8}

    def forward(self, clips):
        self.clips = clips
        return self.result(len(clips["rgb"]))


def relative_error(found, expected):
    return ((found.cpu() - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_parameter_gets_a_gradient(name, device, make_network, make_clips):
    network = make_network(name).to(device).train()
    with torch.autocast(device, torch.bfloat16, enabled=fast_dtype(device) == torch.bfloat16):
        outputs = network({stream: clip.to(device) for stream, clip in make_clips(batch=2).items()})
    for stream, (features, logits) in outputs.items():
        assert features.shape == (2, 1, network.backbone.num_features[stream]) and logits.shape == (2, 1, 5)
        assert features.dtype == logits.dtype == torch.float32
    sum(F.cross_entropy(out.logits[:, 0], torch.arange(2, device=device)) for out in outputs.values()).backward()
    for key, parameter in network.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), key
        assert parameter.ndim == 1 or parameter.grad.any(), key  # Batch norm cancels a bias that comes before it.
        assert device != "cpu" or parameter.grad.stride() == parameter.stride(), key  # Else DDP copies, and warns.


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "depth"), [*((name, 18) for name in BUILT_IN), ("t_resnet", 50), ("st_resnet", 50)])
@torch.no_grad()
def test_inference_copy_agrees_at_any_shape(name, depth, device, make_network, make_clips, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    network = make_network(name, depth)
    for key, parameter in network.named_parameters():
        if key.endswith(("gain", "offset", "temporal.bias", "mixer.bias")):
            parameter.uniform_(0, 0.5)
    exact, fast = for_inference(network.train(), device, torch.float32), for_inference(network, device)
    assert network.training
    for shape in ((1, 1, 32, 32), (2, 3, 33, 50)):
        clips = make_clips(*shape)
        expected = network.eval()(clips)
        for copy, tolerance in ((exact, 1e-4), (fast, 3e-2)):
            for stream, output in copy(clips).items():
                assert output.features.dtype == output.logits.dtype == torch.float32
                assert relative_error(output.features, expected[stream].features) < tolerance


@torch.no_grad()
def test_a_large_batch_comes_back_whole_and_in_order(make_network, make_clips):
    network = make_network("timm", streams=["rgb"])
    clips = {"rgb": make_clips(5, 4, 8, 8)["rgb"].repeat(1, 1, 1, 24, 24)}
    assert_close(for_inference(network, "cpu", torch.float32)(clips), network(clips))


def test_a_users_backbone_may_view_its_tensors(make_clips):
    class Viewer(Backbone):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4))
            self.num_features = {"rgb": 64}

        def forward(self, clips):
            batch, frames, *image = clips["rgb"].shape
            return {"rgb": self.layers(clips["rgb"].view(-1, *image)).view(batch, frames, -1)}

    network, clips = Network(Viewer(), 3).eval(), make_clips(2)
    found = for_inference(network, "cpu")(clips)["rgb"].features
    assert found.shape == (2, 3, 64) and relative_error(found, network(clips)["rgb"].features) < 1e-2


def test_bf16_is_not_chosen_where_it_would_be_emulated(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX512_CORE")
    assert fast_dtype("cpu") == fast_dtype("mps") == torch.float32


@pytest.mark.parametrize("channels_last", [False, True])
def test_normalisation(channels_last, make_clips):
    probe, clips = Probe(), make_clips()
    probe.channels_last = channels_last
    clips["rgb"].fill_(255)
    Network(probe, 2)(clips)
    assert_close(probe.clips["rgb"][0, 0, :, 0, 0], torch.tensor([1.0, 1.0, 0.0]))
    assert torch.equal(probe.clips["flow"].sign(), (clips["flow"] - 128.0).sign())


def test_dropout_touches_only_its_streams_training_logits(make_clips):
    network, clips = Network(Probe(), 2, {"flow": 0.5}), make_clips()
    trained, evaluated = network(clips), network.eval()(clips)
    assert_close(trained["rgb"], evaluated["rgb"])
    assert_close(trained["flow"].features, evaluated["flow"].features)
    assert not torch.equal(trained["flow"].logits, evaluated["flow"].logits)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (torch.ones(2, 8), "no dict"),
        ({"flow": torch.ones(2, 8)}, "missing"),
        ({"rgb": torch.ones(6, 8)}, r"\(6, 8\)"),
        ({"rgb": torch.ones(2, 9)}, r"\(2, 9\)"),
        ({"rgb": torch.ones(2, 8, 1, 8)}, r"\(2, 8, 1, 8\)"),
    ],
)
def test_a_wrong_output_is_named(result, message, make_clips):
    with pytest.raises(ValueError, match=rf"Probe.forward must .*\(2, 8\).*{message}"):
        Network(Probe(lambda _: result), 2)(make_clips(2))


def test_wrong_inputs_and_a_missing_width_are_named(make_clips):
    with pytest.raises(ValueError, match="rgb clips must be uint8"):
        Network(Probe(), 2)({stream: clip / 255 for stream, clip in make_clips().items()})
    with pytest.raises(ValueError, match=r"flow clips .* missing"):
        for_inference(Network(Probe(), 2), "cpu")({"rgb": make_clips()["rgb"]})
    with pytest.raises(ValueError, match="num_features"):
        Network(Backbone(), 2)


def test_onnx_export_agrees_at_other_batch_sizes(make_network, make_clips, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    network, file = make_network("t_resnet", streams=["flow"]), str(tmp_path / "network.onnx")
    example = {"flow": make_clips(2)["flow"]}
    torch.onnx.export(
        network, (), file, kwargs={"clips": example}, dynamic_shapes={"clips": {"flow": {0: "batch"}}}, verbose=False
    )
    session = runtime.InferenceSession(file)
    for batch in (1, 3):
        clips = make_clips(batch)
        found = session.run(None, {session.get_inputs()[0].name: clips["flow"].numpy()})
        assert_close([torch.from_numpy(x) for x in found], list(network(clips)["flow"]), rtol=0, atol=1e-4)
