"""Runs that released versions wrote, with what those versions predicted."""

import json
from pathlib import Path

import faults
import pytest
from jobs import PLUGIN

from actionfuse.cli.main import main
from actionfuse.datamodules import recording
from actionfuse.recognizer import Recognizer, Run, read_features

STORED = Path(__file__).with_name("stored_run")
PREDICTIONS = json.loads((STORED / "predictions.json").read_text())


def load(folder):
    features = {name: STORED / f"{name}.csv" for name in Run(folder).config.features}
    return Recognizer.load(folder, plugins=[PLUGIN], features=features, device="cpu")


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_stored_run_predicts_as_it_did(name):
    recognizer = load(STORED / name)
    for then in PREDICTIONS[name]:
        now = recognizer.predict(STORED / then["video"], start=then["start"], end=then["end"])
        assert now.probabilities == pytest.approx(then["probabilities"], abs=0.01)
        assert now.shares == pytest.approx(then["shares"], abs=0.02)


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_stored_run_can_be_refitted(name, command, tmp_path):
    run = Run.open(STORED / name)
    assert set(read_features(run.folder).blocks) >= set(run.metrics["blocks"])
    command("refit", run.folder, f"output_dir={tmp_path}")
    assert Run.open(tmp_path).metrics["final"] == run.metrics["final"]
    label = load(tmp_path).predict(STORED / "first_test_video.mp4").label
    assert label == "rise"


def test_a_file_that_crashes_the_decoder_does_not_end_predict(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(recording, "_computed", faults.computed_or_crash)
    (tmp_path / "crash").write_bytes((STORED / "short.mp4").read_bytes())
    videos = [str(path) for path in (STORED / "short.mp4", tmp_path / "crash", STORED / "first_test_video.mp4")]
    assert main(["predict", str(STORED / "format_1_frozen"), *videos, "--json", "--plugin", str(PLUGIN)]) == 1
    out, err = capsys.readouterr()
    assert [json.loads(line)["video"] for line in out.splitlines()] == videos[::2]
    assert f"{videos[1]}: the decoder crashed" in err
