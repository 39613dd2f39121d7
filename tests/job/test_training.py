import json
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from jobs import PLUGIN, RESNET_18, SIZES, TRAIN_PY, python
from videos import action, encode, swipe, write_actions

from actionfuse.configs import InputError, compose
from actionfuse.lightning_module import train
from actionfuse.plumbing.files import read_arrays
from actionfuse.recognizer import Recognizer, Run, read_features


def test_a_run_learns_and_reports_the_papers_table(finished, settings, command):
    metrics = json.loads((finished.folder / "metrics.json").read_text())
    assert list(metrics["accuracy"]) == ["rgb", "flow", "idt", "rgb+flow", "rgb+flow+idt"]
    assert all({"softmax", "uniform", "mkl"} <= set(row) for row in metrics["accuracy"].values())
    assert metrics["n_test"] == 6 and metrics["final"] == metrics["accuracy"]["rgb+flow"]["softmax"] == 1
    assert np.linalg.norm(list(metrics["weights"]["mkl"].values())) == pytest.approx(1, abs=1e-3)

    written = {path: path.stat().st_mtime_ns for path in finished.folder.rglob("*")}
    printed = command("train", *settings(finished.folder, "blocks=[rgb,flow,idt]", "train.epochs=10"))
    assert "rgb+flow+idt" in printed and "Kernel weights, MKL: rgb" in printed
    assert written == {path: path.stat().st_mtime_ns for path in finished.folder.rglob("*")}


def test_the_default_recipe_learns_the_order_of_frames_from_rgb_alone(tmp_path):
    rows = ["path,label,group,split"]
    for number in range(100):
        for label, step in (("up", 1), ("down", -1)):
            encode(tmp_path / f"{label}{number}.mp4", swipe("up", 2 * number)[::step])
            rows.append(f"{label}{number}.mp4,{label},{number},{'train' if number < 80 else 'test'}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    small = ["backbone.rgb_depth=18", "data.frame_size=96", "train.size=64", "test.size=64", "test.clips=1"]
    places = [f"data.root={tmp_path / 'labels.csv'}", f"output_dir={tmp_path / 'run'}", "trainer.accelerator=cpu"]
    assert train(compose([*small, *places, "blocks=[rgb]", "data.val_fraction=0"])).metrics["final"] >= 0.8


def test_features_have_one_row_per_video_and_are_joined_by_id(finished, actions, tmp_path):
    features = read_features(finished.folder)
    assert list(features.ids) == sorted(path.relative_to(actions).as_posix() for path in actions.rglob("*.mp4"))
    assert all(name.startswith(label) for name, label in zip(features.ids, features.labels, strict=True))
    copy = shutil.copytree(finished.folder, tmp_path / "copy")
    arrays = read_arrays(copy / "features/network.npz")
    np.savez(copy / "features/network.npz", **{name: a[::-1] if a.ndim else a for name, a in arrays.items()})
    assert np.array_equal(read_features(copy).blocks["rgb"], features.blocks["rgb"])


def test_checkpoints_load_safely_and_hold_the_weights_that_predict(finished):
    (checkpoint,) = finished.folder.rglob("*.ckpt")
    state = torch.load(checkpoint, weights_only=True)["state_dict"]
    for name, value in Recognizer.load(finished.folder, device="cpu").network.state_dict().items():
        assert torch.equal(state[f"network.{name}"], value)


def test_test_labels_change_nothing_that_is_learnt(fit, actions, tmp_path):
    def learnt(name, test_label):
        rows = ["path,label,split"]
        for path in sorted(actions.rglob("*.mp4")):
            held = int(path.stem) < 3
            rows.append(f"{path},{test_label(path) if held else path.parent.name},{'test' if held else 'train'}")
        (tmp_path / f"{name}.csv").write_text("\n".join(rows))
        run = fit(
            "data=csv",
            f"data.root={tmp_path / name}.csv",
            "blocks=[rgb,flow,idt]",
            "fisher_vocabulary=fitted",
            name=name,
        )
        return run.metrics["final"], [
            path.read_bytes() for path in (run.network_file, run.models / "fisher.npz", run.classifier_file)
        ]

    right, models = learnt("true", lambda path: path.parent.name)
    wrong, same_models = learnt("swapped", lambda path: {"rise": "sink", "sink": "rise"}[path.parent.name])
    assert right == 1 - wrong != wrong
    assert models == same_models


@pytest.fixture(scope="module")
def short_clips(tmp_path_factory):
    root = tmp_path_factory.mktemp("short")
    for frames in (2, 10, 11, 12):
        for name in ("rise", "sink"):
            encode(root / name / f"{frames}.mp4", action(name, seed=frames, frames=frames))
    return root


@pytest.mark.parametrize("backbone", ["resnet", "t_resnet", "st_resnet", "st_multiplier", "timm"])
def test_clips_of_2_to_12_frames_work_with_every_backbone(short_clips, tmp_path, backbone):
    own = ["backbone.model=test_resnet", "backbone.pretrained=false"] if backbone == "timm" else RESNET_18
    arguments = [*SIZES, f"backbone={backbone}", *own, "blocks=[rgb,flow,idt]", "train.epochs=1", "data.val_fraction=0"]
    arguments.append("mkl.prune=false")  # so that prediction runs the network
    run = train(compose([*arguments, f"data.root={short_clips}", f"output_dir={tmp_path}"]))
    assert len(read_features(tmp_path).ids) == 8
    probabilities = Recognizer.load(run.folder).predict(short_clips / "rise/2.mp4").probabilities
    assert sum(probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize("model", ["halonet26t", "lambda_resnet26t"])
def test_a_timm_model_that_is_particular_about_its_input_gets_what_it_needs(model, tmp_path):
    arguments = [*SIZES, "backbone=timm", f"backbone.model={model}", "backbone.pretrained=false", "blocks=[rgb]"]
    arguments += ["recipe=frozen", "test.chunks=1", "data.test_fraction=0", f"output_dir={tmp_path / 'run'}"]
    run = train(compose([*arguments, f"data.root={write_actions(tmp_path / 'data', 1)}"]))
    assert read_features(run.folder).blocks["rgb"].shape == (2, 2048)


def test_awkward_names_and_unreadable_files(actions, settings, command, tmp_path, caplog):
    root = tmp_path / "vidéos (1996), a=b"
    names = {"rise": "<b>é & co", "sink": "=1+1 [x] #2"}
    for old, new in names.items():
        shutil.copytree(actions / old, root / new)
        (root / new / "0.mp4").rename(root / new / "-my clip #1.MOV")
        (root / new / "._1.mp4").write_bytes(b"resource fork")
    (root / names["rise"] / "broken.mp4").write_bytes(b"x")
    encode(root / names["sink"] / "still.mp4", action("sink", frames=1))
    before = sorted(root.rglob("*"))

    printed = command("train", *settings(tmp_path / "epoch=3, it's", f"data.root={root}"))
    assert "2 unreadable videos are left out" in printed and "still.mp4: it has 1 frame" in printed
    assert "broken.mp4: it cannot be decoded" in caplog.text
    assert sorted(root.rglob("*")) == before
    page = (tmp_path / "epoch=3, it's/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;é &amp; co" in page and "<b>" not in page

    suggested = shlex.split(printed.rpartition("To label a video: actionfuse ")[2])
    suggested[suggested.index("VIDEO")] = root / names["rise"] / "-my clip #1.MOV"
    assert f": {names['rise']} (" in command(*suggested)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["data.root=nowhere"], "there is no folder"),
        (["backbone.widht=3"], "no argument 'widht'"),
        (["stages.main.backbone.widht=3"], "'widht'. Did you mean width"),
        (["blocks=[rgb,flwo]"], "'flwo'. Did you mean flow"),
        (["backbone=timm", "backbone.model=inception_v3", "backbone.pretrained=false"], "cannot take frames of 32 px"),
        (["init_from=nowhere"], "not a run folder"),
        (["trainer.num_nodes=2"], "torchrun or srun"),
        (["trainer.precision=12"], "Lightning refuses"),
        (["features.audio=nowhere.csv"], "there is no file"),
        (["mkl.solver=silp", "mkl.lp=mosek"], "licen[cs]e" if find_spec("mosek") else "mosek"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(fit, tmp_path, more, message):
    with pytest.raises(InputError, match=message):
        fit(*more)
    assert not list(tmp_path.glob("run/[!.]*"))


def test_no_network_for_the_weights_is_one_message(actions, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    result = python(TRAIN_PY, f"data.root={actions}", cwd=tmp_path)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "backbone.rgb_weights=FILE" in result.stderr.splitlines()[-1]
    result = python(TRAIN_PY, f"data.root={actions}", *RESNET_18, cwd=tmp_path)
    assert result.stderr.splitlines()[-1].endswith("leave the block out with 'blocks=[rgb,flow,idt,speeds,dinov2]'.")
    assert "folders.xclip=FOLDER" in result.stderr


def test_a_folder_with_another_run_is_refused_naming_the_difference(fit, actions, tmp_path):
    root = shutil.copytree(actions, tmp_path / "moved")
    first = fit().metrics
    assert fit(f"data.root={root}", "trainer.devices=2").metrics == first
    with pytest.raises(InputError, match=r"train\.epochs was 4, now 5"):
        fit("train.epochs=5")
    (root / "rise/3.mp4").rename(root / "sink/13.mp4")
    with pytest.raises(InputError, match="2 videos were added, removed"):
        fit(f"data.root={root}")
    with Run(tmp_path / "busy").claimed(), pytest.raises(InputError, match="Another process"):
        fit(name="busy")


def test_a_sweep_gives_one_folder_per_setting_under_runs(settings, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("train", "-m", *settings("", "train.epochs=0"), "seed=1,2")
    runs = [Run.open(folder) for folder in tmp_path.glob("runs/actions-tiny_net-*")]
    assert sorted(run.config.seed for run in runs) == [1, 2]
    assert "softmax" not in runs[0].metrics["accuracy"]["rgb"]


def test_a_stream_that_was_not_trained_has_no_softmax_score(fit):
    accuracy = fit("train.streams=[rgb]").metrics["accuracy"]
    assert [name for name, row in accuracy.items() if "softmax" in row] == ["rgb"]


def test_init_from_carries_the_weights_to_other_classes(fit, finished, actions, tmp_path):
    root = shutil.copytree(actions, tmp_path / "three")
    shutil.copytree(root / "sink", root / "third")
    run = fit(f"init_from={finished.folder}", f"data.root={root}", "train.epochs=0", "seed=5")
    ours, theirs = read_features(run.folder), read_features(finished.folder)
    assert ours.blocks["flow"][:22] == pytest.approx(theirs.blocks["flow"], abs=1e-5)
    assert not ours.logits and not run.metrics["nested"]
    assert any("were used to train the run of init_from" in note for note in run.metrics["notes"])


def test_without_validation_the_final_model_is_the_frozen_one_and_the_run_says_why(fit):
    metrics = fit("blocks=[rgb,speeds]", "data.val_fraction=0", "train.epochs=1").metrics
    assert metrics["blocks_used"] == ["speeds"] and any("No validation videos" in note for note in metrics["notes"])


def test_init_from_refuses_another_depth_although_many_of_its_layers_fit(fit):
    shallow = fit("backbone=resnet", *RESNET_18, "train.epochs=0", name="shallow")
    for deeper in ("backbone.rgb_depth=50", "backbone.flow_depth=34"):
        with pytest.raises(InputError, match="do not fit"):
            fit("backbone=resnet", *RESNET_18, deeper, f"init_from={shallow.folder}")


def test_a_one_stream_backbone_can_import_transformers(settings, tmp_path):
    pytest.importorskip("transformers")
    plugin = tmp_path / "my net.py"
    source = PLUGIN.read_text().replace('("rgb", "flow")', '("rgb",)')
    plugin.write_text(f"from transformers import VideoMAEModel\n{source}")
    result = python(
        TRAIN_PY, *settings(tmp_path / "run", f"plugins=[{plugin}]", "backbone.width=5"), cwd=TRAIN_PY.parent
    )
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    assert {name: x.shape for name, x in read_features(tmp_path / "run").blocks.items()} == {"rgb": (22, 5)}


def test_every_usual_container_trains_and_predicts(fit, real_data, command, tmp_path):
    files = [*(real_data / "containers").iterdir(), *(real_data / "hmdb51_originals").glob("*/*")]
    (tmp_path / "a.csv").write_text("path,label\n" + "".join(f'"{path}",{n % 2}\n' for n, path in enumerate(files)))
    run = fit("data=csv", f"data.root={tmp_path / 'a.csv'}", "train.epochs=1")
    assert len(read_features(run.folder).ids) == len(files) == 15
    folders = real_data / "containers", real_data / "hmdb51_originals"
    lines = map(json.loads, command("predict", run.folder, *folders, "--json", "--plugin", PLUGIN).splitlines())
    predicted = {Path(line["video"]).name: list(line["probabilities"].values()) for line in lines}
    scores = read_arrays(run.scores_file)
    assert len(predicted) == 15 and len(scores["ids"]) > 1
    assert [predicted[Path(name).name] for name in scores["ids"]] == pytest.approx(scores["probabilities"], abs=1e-3)


def test_the_tables_run_to_the_end_and_share_the_2d_stages(short_clips, command, tmp_path):
    splits, root = tmp_path / "splits", tmp_path / "hmdb"
    splits.mkdir()
    for label in ("rise", "sink"):
        names = {n: f"film{n}_{label}_f_nm_np1_fr_med_0" for n in (10, 11, 12)}
        (root / label).mkdir(parents=True)
        for n, name in names.items():
            shutil.copy(short_clips / label / f"{n}.mp4", root / label / f"{name}.mp4")
        for split in (1, 2, 3):
            lines = [f"{name}.avi {2 if n == 9 + split else 1} \n" for n, name in names.items()]
            (splits / f"{label}_test_split{split}.txt").write_text("".join(lines))
    arguments = [
        *SIZES,
        *RESNET_18,
        "train.epochs=1",
        "train.batch_size=4",
        f"data.root={root}",
        f"data.splits={splits}",
    ]
    printed = command("tables", *arguments, f"output_dir={tmp_path / 'runs'}")
    assert "Table 3: t_resnet" in printed and "(70.3)" in printed and "6 of 5100 clips" in printed
    for split in (1, 2, 3):
        shared = list(tmp_path.glob(f"runs/*-split{split}/checkpoints/flow_2d-*"))
        assert len(shared) == 3 and len({path.stat().st_ino for path in shared}) == 1
    assert command("tables", *arguments, f"output_dir={tmp_path / 'runs'}") == printed
    shutil.rmtree(tmp_path / "runs")


def test_a_stage_is_reused_only_while_its_starting_weights_are_the_same(fit, tmp_path):
    file = tmp_path / "start.pt"
    job = ["backbone=resnet", "backbone.rgb_depth=18", f"backbone.rgb_weights={file}", "blocks=[rgb]", "train.epochs=1"]

    def checkpoint(name, *more):
        return next(fit(*job, *more, name=name).checkpoints.iterdir())

    torch.save(torchvision.models.resnet18().state_dict(), file)
    first = checkpoint("first")
    assert checkpoint("same", f"reuse_stages={tmp_path / 'first'}", "mkl.C=3").samefile(first)
    torch.save(torchvision.models.resnet18().state_dict(), file)
    assert checkpoint("changed", f"reuse_stages={tmp_path / 'first'}").read_bytes() != first.read_bytes()
