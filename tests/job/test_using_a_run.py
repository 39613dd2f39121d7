import ctypes
import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from jobs import PLUGIN, python
from videos import action, encode, encode_hdr

from actionfuse.configs import InputError
from actionfuse.datamodules import hdr, read_video
from actionfuse.plumbing.files import read_arrays
from actionfuse.recognizer import Recognizer, Run, read_features
from actionfuse.results.scoring import calibration_error, wilson_interval

CLI = ("-c", "import sys; from actionfuse.cli.main import main; sys.exit(main())")
OWN = ("--plugin", PLUGIN)


@pytest.fixture(scope="module")
def recognizer(finished):
    return Recognizer.load(finished.folder, plugins=[PLUGIN], device="cpu")


def test_a_moved_run_reproduces_its_scores_offline_without_data_or_cache(fit, actions, tmp_path, monkeypatch):
    root = shutil.copytree(actions, tmp_path / "data")
    run = fit(
        f"data.root={root}", f"data.cache={tmp_path / 'cache'}", "blocks=[rgb,flow,idt,dinov2]", "frozen.chunks=1"
    )
    scores = read_arrays(run.scores_file)
    moved = run.folder.rename(tmp_path / "elsewhere")
    shutil.rmtree(root)
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    result = python(*CLI, "predict", moved, *(actions / name for name in scores["ids"]), "--json", "--plugin", PLUGIN)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [list(line) for line in lines] == [["video", "label", "probabilities", "unsure"]] * len(scores["ids"]), (
        result.stderr
    )
    assert [list(line["probabilities"].values()) for line in lines] == pytest.approx(scores["probabilities"], abs=1e-3)
    assert not result.stderr


def test_predict_names_the_plugin_and_does_not_import_it(finished, actions):
    result = python(*CLI, "predict", finished.folder, actions / "rise/0.mp4")
    assert result.returncode == 1
    assert result.stderr.endswith(f"add --plugin {PLUGIN}\n")


def test_an_unreadable_video_does_not_stop_the_others(finished, actions, tmp_path):
    (tmp_path / "bad.mp4").touch()
    one = encode(tmp_path / "one.mp4", action("rise", frames=1))
    result = python(*CLI, "predict", finished.folder, tmp_path, actions / "rise/0.mp4", "--plugin", PLUGIN)
    assert result.returncode == 1 and result.stdout.startswith(f"{actions / 'rise/0.mp4'}: rise (")
    assert "bad.mp4: it cannot be decoded" in result.stderr and f"{one}: it has 1 frame" in result.stderr


def test_a_60_fps_copy_gets_the_same_probabilities(recognizer, tmp_path):
    usual = recognizer.predict(encode(tmp_path / "30.mp4", action("sink", seed=77)))
    fast = recognizer.predict(encode(tmp_path / "60.mp4", action("sink", seed=77, frames=40, fps=60), fps=60))
    assert usual.label == fast.label == "sink"
    assert fast.probabilities == pytest.approx(usual.probabilities, abs=0.05)


@pytest.mark.parametrize("transfer", [hdr.PQ, hdr.HLG])
def test_an_hdr_copy_gets_the_same_probabilities(recognizer, tmp_path, transfer):
    usual = recognizer.predict(encode(tmp_path / "usual.mp4", action("rise", seed=78)))
    bright = recognizer.predict(encode_hdr(tmp_path / "hdr.mp4", action("rise", seed=78), transfer))
    assert usual.label == bright.label == "rise"
    assert bright.probabilities == pytest.approx(usual.probabilities, abs=0.05)


def test_two_clips_end_to_end_give_two_segments(recognizer, finished, command, tmp_path):
    parts = [action(name, seed=50 + n) for name in ("rise", "sink") for n in range(3)]
    path = encode(tmp_path / "joined.mp4", [image for part in parts for image in part])
    first, second = recognizer.timeline(path, window=2 / 3)
    assert (first.label, second.label) == ("rise", "sink")
    assert (first.start, first.end, second.start, second.end) == pytest.approx((0, 2, 2, 4), abs=0.01)
    assert recognizer.timeline(read_video(path), fps=60)[-1].end == pytest.approx(2)
    assert "0.0 -     4.0 s  unsure" in command("predict", finished.folder, path, "--timeline", "--threshold", 1, *OWN)


def test_an_explanation_is_a_video_with_a_panel_per_stream(finished, actions, command, tmp_path):
    line = json.loads(
        command("predict", finished.folder, actions / "rise/0.mp4", "--explain", "--json", "--output", tmp_path, *OWN)
    )
    assert read_video(line["explanation"]).shape == (20, 48, 2 * 64, 3)
    assert list(line["shares"]) == ["rgb", "flow", "idt"]
    assert sum(map(abs, line["shares"].values())) == pytest.approx(1) and sum(line["shares"].values()) > 0


def test_evaluate_scores_new_videos_and_owns_up_to_old_ones(finished, actions, command, tmp_path):
    for label, shown in (("rise", "rise"), ("sink", "sink"), ("sink", "rise")):
        encode(tmp_path / label / f"{shown}.mp4", action(shown, seed=len(label + shown) + ord(label[0])))
    fresh = json.loads(command("evaluate", finished.folder, tmp_path, "--json", *OWN))
    assert (fresh["n_test"], fresh["per_class"], fresh["notes"]) == (3, {"rise": 1, "sink": 0.5}, [])
    assert f"{22 - finished.metrics['n_test']} of these videos were used to train" in command(
        "evaluate", finished.folder, actions, *OWN
    )
    (tmp_path / "sink").rename(tmp_path / "swim")
    assert "does not know swim" in command("evaluate", finished.folder, tmp_path, *OWN, status=1)


def test_refit_changes_the_fusion_without_loading_torch(finished, actions, tmp_path):
    code = "import sys; from actionfuse.cli.main import main; main(); sys.exit('torch' in sys.modules)"
    changes = ["mkl.C=3", "mkl.p=1", "mkl.solver=silp", "mkl.weighting=margin", "blocks=[flow,idt]"]
    result = python("-c", code, "refit", finished.folder, *changes, f"output_dir={tmp_path}")
    assert result.returncode == 0, result.stderr
    metrics = Run.open(tmp_path).metrics
    assert metrics["C"] == 3 and np.sum(list(metrics["weights"]["mkl"].values())) == pytest.approx(1, abs=1e-3)
    assert list(Recognizer.load(tmp_path, plugins=[PLUGIN]).predict(actions / "rise/0.mp4").shares) == ["flow", "idt"]


def test_a_block_that_a_refit_drops_is_no_longer_computed(finished, actions, command, tmp_path):
    command("refit", finished.folder, "blocks=[idt]", f"output_dir={tmp_path}")
    recognizer = Recognizer.load(tmp_path)
    with recognizer.recording(actions / "rise/0.mp4") as recording:
        assert recording.missing(["rgb", "flow", "tracks"]) == ["rgb", "flow"]
    assert recognizer.predict(actions / "rise/0.mp4").label == "rise"


def test_an_option_without_its_mode_is_refused(finished, actions, command):
    assert "--window needs --timeline" in command("predict", finished.folder, actions, "--window=3", status=1)
    assert "--output needs --explain" in command("predict", finished.folder, actions, "--output=x", status=1)


def test_refit_never_overwrites_and_can_use_every_video(finished, command, tmp_path):
    assert "mkl.C was" in command("refit", finished.folder, "mkl.C=7", f"output_dir={finished.folder}", status=1)
    assert "but not train.lr" in command("refit", finished.folder, "train.lr=1", status=1)
    assert "fitted on the test videos too" in command(
        "refit", finished.folder, "mkl.fit_all=true", f"output_dir={tmp_path}"
    )
    run = Run.open(tmp_path)
    assert run.metrics["accuracy"] == finished.metrics["accuracy"]
    assert run.classifier_file.read_bytes() != finished.classifier_file.read_bytes()


def test_own_features_join_the_fusion_by_path(fit, actions, tmp_path):
    rng, paths = np.random.default_rng(0), sorted(actions.rglob("*.mp4"), reverse=True)
    rows = [
        f"{p.parent.name}\\{p.stem};{(p.parent.name == 'rise') + rng.normal(0, 0.1):.3f}".replace(".", ",")
        for p in paths
    ]
    table = tmp_path / "audio.csv"
    table.write_text("\n".join(["Path;loudness", *rows]))
    run = fit(f"features.audio={table}", "blocks=[]")
    assert run.metrics["accuracy"] == {"audio": {"uniform": 1, "mkl": 1}}
    with pytest.raises(InputError, match="--features audio=FILE"):
        Recognizer.load(run.folder)
    np.savez(tmp_path / "new.npz", path=["0.mp4"], features=[[0.0]])
    recognizer = Recognizer.load(run.folder, features={"audio": tmp_path / "new.npz"})
    assert recognizer.predict(actions / "rise/0.mp4").label == "sink"
    with pytest.raises(InputError, match="has no row for"):
        recognizer.predict(actions / "rise/1.mp4")


def test_onnx_agrees_with_pytorch_at_two_batch_sizes(finished, recognizer, command, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    said = command("onnx", finished.folder, tmp_path / "net.onnx", *OWN)
    assert "each stream's own logits" in said and "optical flow, the block idt or the fused classifier" in said
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["rise", "sink"]
    for batch in (1, 3):
        rng = np.random.default_rng(batch)
        clips = {
            put.name: rng.integers(256, size=(batch, *put.shape[1:]), dtype=np.uint8) for put in session.get_inputs()
        }
        expected = recognizer.network({name: torch.from_numpy(clip) for name, clip in clips.items()})
        for stream, logits in zip(clips, session.run(["rgb_logits", "flow_logits"], clips), strict=True):
            assert logits == pytest.approx(expected[stream].logits[:, 0].detach().numpy(), abs=1e-4)


def test_a_run_from_a_later_release_says_so(finished, tmp_path):
    Run(tmp_path).start(replace(finished.record, format=99))
    with pytest.raises(InputError, match="format 99"):
        Run.open(tmp_path)


def test_intervals_and_calibration_error_match_other_libraries():
    from scipy.stats import binomtest
    from torchmetrics.functional.classification import multiclass_calibration_error

    assert wilson_interval(0.8, 300) == pytest.approx(tuple(binomtest(240, 300).proportion_ci(method="wilson")))
    rng = np.random.default_rng(0)
    probabilities, truth = rng.dirichlet([0.3] * 4, 500), rng.integers(4, size=500)
    expected = multiclass_calibration_error(torch.tensor(probabilities), torch.tensor(truth), 4, n_bins=10)
    assert calibration_error(probabilities, truth) == pytest.approx(float(expected), abs=1e-5)


def test_own_features_are_matched_by_column_name_and_never_hold_the_label(fit, actions, command, tmp_path):
    def table(name, *columns, whole_path=True):
        rows = {}
        for path in actions.rglob("*.mp4"):
            rises = int(path.parent.name == "rise")
            values = {
                "up": rises + int(path.stem) / 100,
                "down": int(path.stem) % 3 / 10 - rises,
                "label": rises,
                "other": 0,
            }
            rows[path if whole_path else path.name] = ",".join(str(values[column]) for column in columns)
        (tmp_path / name).write_text("\n".join([",".join(["path", *columns]), *(f"{p},{v}" for p, v in rows.items())]))
        return f"pose={tmp_path / name}"

    run = fit("features." + table("a.csv", "up", "label", "down"), "blocks=[]")
    assert read_features(run.folder).blocks["pose"].shape == (22, 2)
    predict = ["predict", run.folder, actions / "rise/0.mp4", actions / "sink/0.mp4", "--features"]
    assert "0.mp4: rise" in command(*predict, table("b.csv", "down", "up")).splitlines()[0]
    assert "was trained on ['down', 'up']" in command(*predict, table("c.csv", "up", "other"), status=1)
    assert "fits both" in command(*predict, table("d.csv", "up", "down", whole_path=False), status=1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs capabilities that can be dropped")
def test_a_write_protected_run_can_be_refitted_and_lend_its_stages(finished, settings, tmp_path):
    source = shutil.copytree(finished.folder, tmp_path / "kept/run")
    for path in [source.parent, *source.parent.rglob("*")]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    # Root ignores permissions, unless it gives that power up (CAP_DAC_OVERRIDE) before it starts the command.
    plain = {"cwd": tmp_path, "preexec_fn": lambda: ctypes.CDLL(None).prctl(24, 1)}
    assert "PermissionError" in python("-c", f"open({str(source / 'run.json')!r}, 'a')", **plain).stderr
    result = python(*CLI, "refit", source, "mkl.C=3", **plain)
    assert result.returncode == 0 and len(list(tmp_path.glob("runs/run-refit-*/report.html"))) == 1, result.stderr
    again = settings(tmp_path / "again", "blocks=[rgb,flow,idt]", "train.epochs=10", f"reuse_stages={source}")
    result = python(*CLI, "train", *again, **plain)
    assert result.returncode == 0 and "Training" not in result.stderr, result.stderr
