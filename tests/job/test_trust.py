"""Scores and answers under default settings, on sets that are built to mislead."""

import csv
import io
import json

import numpy as np
import pytest
from videos import MOVES, action, encode, swipe, write_swipes

from actionfuse.configs import InputError, compose
from actionfuse.datamodules import read_video
from actionfuse.lightning_module import train
from actionfuse.recognizer import Recognizer, read_features
from actionfuse.results.scoring import grouped_interval, wilson_interval


def frozen(root, folder, *more):
    return train(compose(["recipe=frozen", "blocks=[idt,speeds]", f"data.root={root}", f"output_dir={folder}", *more]))


@pytest.fixture(scope="module")
def swipes(tmp_path_factory):
    return write_swipes(tmp_path_factory.mktemp("swipes"), ["left", "right"], 12)


@pytest.fixture(scope="module")
def run(swipes, tmp_path_factory):
    return frozen(swipes, tmp_path_factory.mktemp("run"))


def test_left_and_right_are_told_apart_unless_mirroring_is_forced(run, swipes, tmp_path):
    assert not run.record.flip and min(run.metrics["accuracy"][block]["mkl"] for block in ("idt", "speeds")) >= 0.95
    assert run.metrics["final"] >= 0.95
    assert frozen(swipes, tmp_path, "data.flip=true").metrics["final"] < 0.8


def test_no_flip_reaches_the_views_of_the_streams(fit, tmp_path):
    root = write_swipes(tmp_path / "data", ["left"], 2)
    for path in (root / "left").iterdir():
        encode(root / "right" / path.name, list(read_video(path)[:, :, ::-1].copy()))
    features = {
        flip: read_features(
            fit(f"data.root={root}", "train.epochs=0", "data.test_fraction=0", f"data.flip={flip}", name=flip).folder
        )
        for flip in ("true", "false")
    }
    gaps = {flip: np.linalg.norm(each.blocks["flow"][0] - each.blocks["flow"][2]) for flip, each in features.items()}
    assert gaps["false"] > 5 * gaps["true"]


def test_a_small_frozen_set_is_scored_whole_and_the_model_fitted_on_all(run, swipes, command):
    assert run.metrics["n_test"] == 24 and len(run.learnt_from()) == 24
    assert "24 of these videos were used to train" in command("evaluate", run.folder, swipes)


def test_short_clips_of_a_small_object_are_held_out_as_well_as_they_test(tmp_path):
    run = frozen(write_swipes(tmp_path / "data", ["up", "down"], 12, frames=12), tmp_path / "run", "blocks=[idt]")
    assert read_features(run.folder).blocks["idt"].any(1).all()
    assert min(run.metrics["final"], run.metrics["held_out_accuracy"]) >= 0.95


def test_copies_with_meaningless_labels_score_near_chance(tmp_path):
    labels = np.random.default_rng(0).permutation(["a", "b"] * 12)
    for number, label in enumerate(labels):
        images = swipe(list(MOVES)[number % 4], 2 * number, frames=26)
        for copy, (part, quality) in enumerate([(images, "18"), (images[3:], "30"), (images[:-4], "25")]):
            encode(
                tmp_path / "data" / label / f"{(number * 37 + copy * 101) % 997}.mp4", part, options={"crf": quality}
            )
    run = frozen(tmp_path / "data", tmp_path / "run")
    assert len(set(read_features(run.folder).groups)) <= 24 and run.metrics["final"] < 0.72


def test_videos_unlike_the_training_videos_are_unsure(run, command, tmp_path):
    noise = list(np.random.default_rng(0).integers(256, size=(20, 96, 96, 3), dtype=np.uint8))
    for name, images in {"black": [0 * noise[0]] * 20, "noise": noise, "other": action("rise")}.items():
        encode(tmp_path / "strange" / f"{name}.mp4", images)
    for seed in range(10):
        encode(tmp_path / "usual" / f"{seed}.mp4", swipe("left", 5000 + 2 * seed))
    strange, usual = (
        [json.loads(line) for line in command("predict", run.folder, tmp_path / name, "--json").splitlines()]
        for name in ("strange", "usual")
    )
    assert all(line["unsure"] and line["label"] in ("left", "right") for line in strange)
    assert sum(line["unsure"] for line in usual) <= 1
    joined = encode(tmp_path / "joined.mp4", swipe("right", 7000) + noise)
    assert [segment.label for segment in Recognizer.load(run.folder).timeline(joined, window=2 / 3)] == ["right", None]


def test_evaluate_names_copies_and_parts_of_training_videos(run, swipes, command, tmp_path):
    encode(tmp_path / "again.mp4", list(read_video(swipes / "left/3.mp4")), options={"crf": "30"})
    encode(tmp_path / "new.mp4", swipe("left", 9000))
    (tmp_path / "a.csv").write_text(f"path,label,start\nagain.mp4,left,\nnew.mp4,left,\n{swipes}/right/1.mp4,right,0.3")
    (note,) = json.loads(command("evaluate", run.folder, tmp_path / "a.csv", "--json"))["notes"]
    assert note.startswith("2 of these") and "again.mp4 of left/3.mp4" in note and "of right/1.mp4" in note


def test_review_puts_a_wrong_label_first(swipes, command, tmp_path):
    encode(tmp_path / "=odd.mp4", swipe("left", 8000))
    rows = [f"{path},{path.parent.name}" for path in swipes.rglob("*.mp4")]
    (tmp_path / "a.csv").write_text("\n".join(["path,label", "=odd.mp4,right", *rows]))
    run = frozen(tmp_path / "a.csv", tmp_path / "run")
    first = json.loads(command("review", run.folder, "--json").splitlines()[0])
    assert (first["video"], first["label"], first["predicted"]) == ("=odd.mp4", "right", "left")
    table = csv.DictReader(io.StringIO(command("review", run.folder, "--csv").removeprefix("\ufeff")))
    assert next(table)["video"] == "'=odd.mp4"


def test_columns_that_number_the_rows_or_restate_the_label_are_not_features(swipes, tmp_path):
    random, paths = np.random.default_rng(0), sorted(swipes.rglob("*.mp4"))
    rows = [f"{p},{n},{20240001 + n},{int(n < 11)},{random.normal():.3f}" for n, p in enumerate(paths)]
    (tmp_path / "own.csv").write_text("\n".join(["path,ID,take,target,pitch", *rows]))
    run = frozen(swipes, tmp_path / "run", "blocks=[]", f"features.own={tmp_path / 'own.csv'}")
    assert read_features(run.folder).blocks["own"].shape == (24, 1) and run.metrics["final"] < 0.8
    assert any(
        "uses the columns pitch" in note and "target restates the label" in note for note in run.metrics["notes"]
    )
    np.savez(tmp_path / "own.npz", path=list(map(str, paths)), features=np.arange(24)[:, None])
    with pytest.raises(InputError, match="only numbers the rows"):
        frozen(swipes, tmp_path / "other", "blocks=[]", f"features.own={tmp_path / 'own.npz'}")


def test_an_interval_is_as_wide_as_its_groups_are_few():
    right = np.arange(40) < 30
    copied = grouped_interval(right.repeat(10), np.arange(40).repeat(10))
    assert copied == pytest.approx(wilson_interval(0.75, 40), abs=0.03)
    assert grouped_interval(np.ones(9, bool), np.arange(9)) == wilson_interval(1, 9)
