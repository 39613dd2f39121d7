import json
import shutil
import sys
from pathlib import Path

import pytest
from hub_models import save_model
from jobs import PLUGIN
from safetensors.numpy import load_file

from actionfuse.extractors.network import build_network
from actionfuse.extractors.streams import StreamExtractor
from actionfuse.extractors.weights import write_weights
from actionfuse.recognizer import Recognizer, Run

STORED = Path(__file__).with_name("stored_run")


def files(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def answer(folder, video, **options):
    return Recognizer.load(folder, plugins=[PLUGIN], device="cpu", **options).predict(video)


def test_an_export_holds_only_the_blocks_in_use_and_predicts_as_its_run(finished, actions, command, tmp_path):
    run, small, video = tmp_path / "run", tmp_path / "small", actions / "sink/1.mp4"
    command("refit", finished.folder, "blocks=[rgb]", f"output_dir={run}")
    assert "with the blocks rgb." in command("export", run, small)
    expected = answer(run, video)
    shutil.rmtree(run)
    assert answer(small, video) == expected
    held = files(small)
    assert set(held) == {"run.json", "metrics.json", "classifier.safetensors", "models/network.safetensors"}
    for private in (tmp_path.parent, PLUGIN.parent, "rise/0.mp4"):
        assert not any(str(private).encode() in content for content in held.values())
    assert "of these videos were used to train" in command("evaluate", small, actions)
    assert "is not empty" in command("export", finished.folder, small, status=1) and files(small) == held


def test_a_stream_that_is_not_used_and_the_path_of_the_first_weights_are_left_out(tmp_path):
    backbone, both = {"name": "timm", "model": "test_resnet", "weights": "/private/first.pt"}, ["rgb", "flow"]
    extractor = StreamExtractor(backbone, both, both, both, 2, {}, None)
    write_weights(extractor.file(tmp_path), build_network(backbone, both, 2, pretrained=False).state_dict())
    extractor.keep_only(["flow"])
    settings = extractor.export(tmp_path, tmp_path / "small", {}).settings()
    StreamExtractor(**settings).load(file := extractor.file(tmp_path / "small"), "cpu")
    assert "private" not in str(settings) and not any("rgb" in key for key in load_file(file))


def test_an_export_says_what_it_cannot_do(actions, command, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    command("export", STORED / "format_1_frozen", small, "--plugin", PLUGIN)
    for arguments in (["review", small], ["refit", small], ["predict", small, actions / "rise/0.mp4", "--explain"]):
        assert "use the run that it was exported from" in command(*arguments, status=1)
    assert "is an export" in command("compare", STORED / "format_1", small, status=1)
    assert list(tmp_path.iterdir()) == [small] and not (small / "explanations").exists()


def test_an_old_run_with_every_kind_of_block_can_be_exported(command, tmp_path):
    command("export", STORED / "format_1_every_block", tmp_path / "small", "--plugin", PLUGIN)
    then = json.loads((STORED / "predictions.json").read_text())["format_1_every_block"][0]
    now = answer(tmp_path / "small", STORED / then["video"], features={"audio": STORED / "audio.csv"})
    assert now.probabilities == pytest.approx(then["probabilities"], abs=0.01)


def test_a_model_from_a_folder_loses_its_path(fit, actions, command, tmp_path):
    save_model("vit", tmp_path / "private/vit")
    run, small, video = fit(f"blocks=[hf:{tmp_path}/private/vit]"), tmp_path / "small", actions / "sink/1.mp4"
    command("export", run.folder, small)
    assert not any("private" in name or b"private" in content for name, content in files(small).items())
    assert Run.open(small).record.blocks == ["hf:vit"]
    assert answer(small, video).probabilities == pytest.approx(answer(run.folder, video).probabilities, abs=1e-5)
    assert "actionfuse export RUN DIR" in command("onnx", run.folder, tmp_path / "net.onnx", status=1)


def test_onnx_says_that_a_frozen_network_cannot_classify(command, tmp_path):
    pytest.importorskip("onnxscript")
    assert "cannot classify" in command("onnx", STORED / "format_1_frozen", tmp_path / "net.onnx", "--plugin", PLUGIN)


def test_onnx_names_the_packages_that_it_lacks(command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install onnx onnxscript" in command("onnx", STORED / "format_1_frozen", tmp_path / "net.onnx", status=1)
