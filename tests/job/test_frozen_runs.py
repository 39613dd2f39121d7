"""What a run computes, stores and leaves out."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hub_models import save_model
from jobs import python
from videos import action, encode, write_actions

from actionfuse.configs import InputError, compose
from actionfuse.datamodules import read_video
from actionfuse.datamodules.isolation import Workers
from actionfuse.extractors.hf_model import HFExtractor
from actionfuse.lightning_module import train
from actionfuse.recognizer import Recognizer, read_features

FITTED_PLUGIN = """
import numpy as np
from actionfuse.extractors import Extractor

class Redness(Extractor, name="redness"):
    def fit(self, recordings, labels):
        self.arrays["seen"] = np.array([str(recording.source) for recording in recordings])
        self.arrays["mean"] = np.mean([recording.stills(1)[0].mean((0, 1)) for recording in recordings], 0)

    def describe(self, recording):
        return recording.stills(1)[0].mean((0, 1)) - self.arrays["mean"]
"""
CLI = ("-c", "import sys; from actionfuse.cli.main import main; sys.exit(main())")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Stand-ins for the default models."""
    root = tmp_path_factory.mktemp("models")
    return [f"folders.{name}={root / name}" for name in ("xclip", "dinov2") if save_model(name, root / name)]


@pytest.fixture
def frozen(folders, actions, tmp_path):
    def frozen(name, *more):
        places = [f"data.root={actions}", f"data.cache={tmp_path / 'cache'}", f"output_dir={tmp_path / name}"]
        return train(
            compose(["recipe=frozen", "fisher_components=4", "trainer.precision=32", *folders, *places, *more])
        )

    return frozen


def test_a_new_class_costs_only_its_own_videos_and_runs_share_their_weights(frozen, actions, tmp_path, monkeypatch):
    root = shutil.copytree(actions, tmp_path / "data")
    first = frozen("first", f"data.root={root}")
    for number in range(3):
        encode(root / f"still/{number}.mp4", [action("rise", seed=60 + number)[0]] * 20)
    decoded, extracted, run, extract = [], [], Workers.run, HFExtractor.extract
    monkeypatch.setattr(Workers, "run", lambda *a: decoded.append(a[2].parent.name) or run(*a))
    monkeypatch.setattr(HFExtractor, "extract", lambda *a: extracted.append(a[1].source.parent.name) or extract(*a))
    second = frozen("second", f"data.root={root}")
    assert decoded == extracted == ["still"] * 6
    assert set(second.metrics["seconds"]) == {"xclip", "dinov2", "idt", "speeds"}
    assert (first.models / "xclip.safetensors").samefile(second.models / "xclip.safetensors")


def test_a_damaged_cache_is_built_again_and_a_moved_run_needs_none(frozen, actions, tmp_path):
    first = frozen("first", "mkl.prune=false")
    before, expected = read_features(first.folder), Recognizer.load(first.folder).predict(actions / "rise/0.mp4")
    moved = shutil.copytree(first.folder, tmp_path / "moved")
    for file in (tmp_path / "cache").rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[:-7])
    after = read_features(frozen("second").folder)
    assert all(np.array_equal(after.blocks[name], values) for name, values in before.blocks.items())
    shutil.rmtree(tmp_path / "cache")
    recognizer = Recognizer.load(moved)
    assert recognizer.predict(actions / "rise/0.mp4") == expected and len(expected.shares) == 4
    recognizer.explain(actions / "rise/0.mp4", tmp_path / "heat.mp4")
    assert len(read_video(tmp_path / "heat.mp4")) == 20


def test_a_block_that_does_not_help_is_neither_loaded_nor_computed(frozen, tmp_path):
    root = write_actions(tmp_path / "data", 20)
    run = frozen("run", f"data.root={root}", "blocks=[xclip,speeds]")
    assert run.metrics["blocks_used"] == ["speeds"] and run.metrics["held_out_without"]["xclip"] == 1
    (run.models / "xclip.safetensors").unlink()
    code = "import sys; from actionfuse.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    result = python("-c", code, "predict", run.folder, encode(tmp_path / "new.mp4", action("sink", seed=99)))
    assert result.returncode == 0 and ": sink (" in result.stdout, result.stderr


def test_a_fitted_extractor_from_a_plugin_sees_only_training_videos_and_is_never_imported(frozen, actions, tmp_path):
    (plugin := tmp_path / "redness.py").write_text(FITTED_PLUGIN)
    run = frozen("run", f"plugins=[{plugin}]", "blocks=[redness]")
    seen = {Path(path).relative_to(actions).as_posix() for path in np.load(run.models / "redness.npz")["seen"]}
    assert seen == {name for name, video in run.record.videos.items() if video["split"] == "train"}
    assert run.metrics["final"] == 1 and not run.metrics["nested"]
    assert python(*CLI, "predict", run.folder, actions / "rise/0.mp4").stderr.endswith(f"add --plugin {plugin}\n")
    result = python(*CLI, "predict", run.folder, actions / "rise/0.mp4", "--plugin", plugin, "--json")
    assert json.loads(result.stdout)["label"] == "rise"


def test_each_damaged_file_of_a_run_is_named(frozen, actions, command, tmp_path):
    run = frozen("run", "mkl.prune=false", "blocks=[dinov2,idt]")
    predicting = ["run.json", "classifier.safetensors", "models/dinov2.safetensors", "models/fisher.npz"]
    for number, name in enumerate([*predicting, "features/idt.npz", "sketches.npz", "pictures.json"]):
        copy = shutil.copytree(run.folder, tmp_path / str(number))
        (copy / name).write_bytes((copy / name).read_bytes()[:-40])
        arguments = ["predict", copy, actions / "rise/0.mp4"] if name in predicting else ["refit", copy]
        assert f"{copy / name} is damaged" in command(*arguments, status=1)


def test_a_run_killed_before_its_weights_were_stored_goes_on(frozen, monkeypatch):
    def fail(*_, **__):
        raise InputError("killed")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="killed"):
        patch.setattr(HFExtractor, "save", fail)
        frozen("run", "blocks=[dinov2,speeds]")
    assert frozen("run", "blocks=[dinov2,speeds]").metrics["final"] == 1


def test_an_edited_plugin_is_not_mistaken_for_the_loaded_one(frozen, actions, tmp_path):
    (plugin := tmp_path / "edited.py").write_text(FITTED_PLUGIN.replace("redness", "edited"))
    run = frozen("run", f"plugins=[{plugin}]", "blocks=[edited]")
    plugin.write_text(plugin.read_text().replace(" - self", " + self"))
    with pytest.raises(InputError, match="has changed since this process loaded it"):
        frozen("again", f"plugins=[{plugin}]", "blocks=[edited]")
    result = python(*CLI, "predict", run.folder, actions / "rise/0.mp4", "--plugin", plugin)
    assert "edited.py has changed since training" in result.stderr


def test_a_part_that_does_not_exist_is_refused(frozen, tmp_path):
    source = FITTED_PLUGIN.replace('"redness"):', '"partial"):\n    parts = ("stills-1")')
    (plugin := tmp_path / "partial.py").write_text(source)
    with pytest.raises(InputError, match="must be a tuple of"):
        frozen("run", f"plugins=[{plugin}]", "blocks=[partial]")
