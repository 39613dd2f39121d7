import json

import numpy as np
import pytest
import torch
from hub_models import MEAN, MODELS, STD, save_model
from videos import sliding

from actionfuse.backbones.hf_model import FAMILIES
from actionfuse.configs import InputError, compose
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors import Recording
from actionfuse.extractors.choice import choose_extractors
from actionfuse.extractors.weights import read_weights


def xclip(model, x):
    video, frames = model.get_video_features(x[None]).pooler_output[0], model.vision_model(x).pooler_output
    frames = frames / frames.norm(dim=1, keepdim=True)
    trend = 2.3 * (frames[3] - frames[0] + (frames[2] - frames[1]) / 3) / 4
    return torch.cat([video / video.norm(), frames.mean(0), trend])


# How each family's own documentation takes features from (T, C, H, W).
ORACLES = {
    "xclip": xclip,
    "videomae": lambda model, x: model.videomae(x[None]).last_hidden_state[0].mean(0),
    "timesformer": lambda model, x: model.timesformer(x[None]).last_hidden_state[0, 0],
    "vjepa2": lambda model, x: model.get_vision_features(x[None])[0].mean(0),
    "siglip": lambda model, x: model.vision_model(x).pooler_output.mean(0),
    "clip": lambda model, x: model.vision_model(x).pooler_output.mean(0),
    "dinov2": lambda model, x: model(x).pooler_output.mean(0),
    "dinov2_with_registers": lambda model, x: model(x).pooler_output.mean(0),
    "vit": lambda model, x: model.vit(x).last_hidden_state[:, 0].mean(0),
}


def chosen(*arguments):
    return choose_extractors(compose(["recipe=frozen", "trainer.precision=32", *arguments]), [])


def test_every_family_is_tested():
    assert set(MODELS) == set(ORACLES) == set(FAMILIES)


@pytest.mark.parametrize("family", MODELS)
def test_a_stored_model_gives_what_transformers_gives_and_holds_only_the_vision_tower(family, tmp_path):
    folder = tmp_path / "my model"
    model = save_model(family, folder)
    (fetched,) = chosen(f"blocks=[hf:{folder}]")
    file = fetched.file(tmp_path / "run/models")
    fetched.save(file, tmp_path / "shared")
    folder.rename(tmp_path / "gone")
    restored = type(fetched)(**json.loads(json.dumps(fetched.settings())))
    restored.load(file, "cpu")

    images = sliding([(2 * t, t) for t in range(24)], size=(32, 32), tint=(1, 0.8, 0.6))
    recording = Recording(np.stack(images), StoreSettings("pyav", 30, 32, 32, 1))
    (ours,) = restored.extract(recording).values()
    frames = {"xclip": 4, "videomae": 4, "timesformer": 3, "vjepa2": 4}.get(family, 2)
    pixels = torch.tensor((np.stack(recording.stills(frames)) / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(parameter.bfloat16())
        assert ours == pytest.approx(ORACLES[family](model, pixels).numpy(), abs=0.01)
    assert not [key for key in read_weights(file) if any(part in key for part in ("text", "predictor", "classifier"))]


@pytest.mark.parametrize(("block", "width"), [("xclip", 2048), ("siglip", 768)])
def test_a_model_from_the_hub_records_its_revision_and_tells_pictures_apart(block, width):
    (extractor,) = chosen(f"blocks=[{block}]", "frozen.chunks=1")
    settings, grey = StoreSettings("pyav", 30, 32, 32, 1), (1, 1, 1)
    clips = [
        sliding([(t + shift, 0) for t in range(8)], tint=tint) for shift, tint in ((0, grey), (1, grey), (0, (1, 0, 0)))
    ]
    first, shifted, red = (
        extractor.extract(Recording(np.stack(clip), settings))[f"features.{block}"] for clip in clips
    )
    assert first.shape == (width,) and len(extractor.settings()["revision"]) == 40
    assert np.linalg.norm(first - shifted) < np.linalg.norm(first - red) / 2


def test_a_model_that_brings_code_is_refused_and_the_code_never_runs(tmp_path):
    settings = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config", "AutoModel": "mine.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="type mine, which actionfuse cannot drive"):
        chosen(f"blocks=[hf:{tmp_path}]")
    assert not (tmp_path / "ran").exists()


def test_weights_that_do_not_fit_their_settings_are_refused(tmp_path):
    save_model("dinov2", tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    deeper = {key: value for key, value in settings.items() if "stage" not in key and not key.startswith("out_")}
    (tmp_path / "config.json").write_text(json.dumps(deeper | {"num_hidden_layers": 2}))
    with pytest.raises(InputError, match="are lacking"):
        chosen("blocks=[dinov2]", f"folders.dinov2={tmp_path}")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("blocks=[xclpi]", "Did you mean xclip"),
        ("blocks=[resnet_50]", "Did you mean resnet50"),
        ("blocks=[microsoft/xclip-base-patch32]", "Did you mean hf:microsoft/"),
        ("blocks=[hf:./nowhere]", "there is no folder nowhere"),
        ("folders.xclp=.", "only xclip, dinov2"),
    ],
)
def test_a_misspelt_name_gets_a_suggestion(argument, message):
    with pytest.raises(InputError, match=message):
        chosen(argument)
