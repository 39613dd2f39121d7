import html
import re
import shlex
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from jobs import TINY
from made_up_runs import made_up_run
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score
from sklearn.svm import SVC

from actionfuse.cli.main import build_parser, main
from actionfuse.configs import compose
from actionfuse.kernels import MKLClassifier
from actionfuse.results.advice import next_steps
from actionfuse.results.commands import train_command
from actionfuse.results.text import describe_results
from actionfuse.run_folder.run import Run

STORED = Path(__file__).parents[1] / "job/stored_run"
FINDINGS = ("n_train_per_class", "held_out_per_class", "learning_curve", "labels_to_check")


def step(run, topic):
    return next(step for step in next_steps(run) if step.topic == topic)


def test_the_learning_curve_agrees_with_scikit_learn_and_changes_nothing():
    random, y = np.random.default_rng(0), np.arange(400) % 2
    X = random.normal(size=(400, 60)) + 0.3 * y[:, None]
    model = MKLClassifier().fit(X, y, curve=True)
    sizes, accuracies, _ = zip(*model.learning_curve_, strict=True)
    theirs = [cross_val_score(SVC(), X, y, cv=StratifiedShuffleSplit(15, train_size=n, random_state=0)) for n in sizes]
    assert sizes == (40, 80, 160, 320)
    assert accuracies == pytest.approx(np.mean(theirs, axis=1), abs=0.04)
    assert np.array_equal(model.predict_proba(X), MKLClassifier().fit(X, y).predict_proba(X))


@pytest.mark.parametrize(
    ("signal", "width", "verdict"), [(0.16, 200, "Yes."), (3, 20, "Hardly"), (1.5, 2, "Probably little")]
)
def test_more_videos_are_advised_where_they_help(signal, width, verdict, tmp_path):
    run = made_up_run(tmp_path, "mkl.C=1", train=100, signals=[("looks", signal)], width=width)
    assert step(run, "curve").text.startswith(verdict)


def test_two_videos_a_class_are_too_few_for_a_curve(tmp_path):
    run = made_up_run(tmp_path, "mkl.C=1", classes="abcdefghijkl", train=2, signals=[("looks", 0.3)])
    assert step(run, "curve").text.startswith("Very likely")


def test_swapped_labels_come_first_and_test_labels_have_no_say(tmp_path):
    swapped, shape = {"fall/3.mp4", "walk/8.mp4"}, {"signals": [("looks", 1), ("moves", 0.3)]}
    first = made_up_run(tmp_path / "a", "mkl.C=1", swapped=swapped, **shape)
    assert {doubt["video"] for doubt in first.metrics["labels_to_check"]["first"][:2]} == swapped
    assert first.metrics["n_train_per_class"] == {"fall": 30, "sit": 31, "walk": 29}
    swapped |= {f"sit/{number}.mp4" for number in range(30, 42)}
    second = made_up_run(tmp_path / "b", "mkl.C=1", "mkl.fit_all=true", swapped=swapped, **shape)
    assert second.metrics["final"] < first.metrics["final"]
    assert all(first.metrics[key] == second.metrics[key] for key in FINDINGS)


def test_a_run_that_scores_all_its_videos_checks_all_their_labels(tmp_path):
    run = made_up_run(tmp_path, "mkl.C=1", signals=[("looks", 1.5)], swapped={"sit/35.mp4"}, own_split=True)
    found = run.metrics["labels_to_check"]
    assert run.metrics["n_test"] == found["checked"] == 126 and found["first"][0]["video"] == "sit/35.mp4"


def test_a_block_that_has_seen_the_labels_does_not_judge_them(tmp_path):
    mixed = made_up_run(tmp_path / "a", "mkl.C=1", fine_tuned=["moves"])
    assert mixed.metrics["labels_to_check"]["checked"] == 90 and "Only looks took part" in step(mixed, "curve").text
    tuned = made_up_run(tmp_path / "b", "mkl.C=1", fine_tuned=["looks", "moves"])
    assert tuned.metrics["labels_to_check"]["checked"] == 45 and "not measured" in step(tuned, "curve").text


def test_the_commands_on_the_page_can_be_pasted(tmp_path):
    signals = [("looks", 1), ("hf:my models/noise", 0)]
    run = made_up_run(tmp_path / "it's $HOME", "mkl.prune=false", "mkl.C=1", signals=signals)
    lines = re.findall(r"<pre><code>actionfuse (.*?)</code>", run.report_file.read_text(encoding="utf-8"))
    commands = {words[0]: words for words in map(shlex.split, map(html.unescape, lines))}
    assert compose(build_parser().parse_args(commands["train"]).settings) == run.config
    assert build_parser().parse_args(commands["predict"]).run == run.folder
    assert main(commands["review"]) == main(commands["refit"]) == 0
    assert Run.open(next(tmp_path.glob("*-refit-*"))).metrics["blocks"] == ["looks"]


def test_a_dropped_block_is_left_out_of_the_next_training(tmp_path):
    advice = step(made_up_run(tmp_path, "mkl.C=1", signals=[("looks", 2), ("noise", 0)]), "blocks")
    assert "noise (20 s)" in advice.text and compose(shlex.split(advice.commands[0][1])[2:]).blocks == ["looks"]


def test_a_dropped_block_takes_its_own_features_and_its_kernel_along():
    own = ["features.audio=a.csv", "features.pose=p.csv", "mkl.kernels.speeds=linear", "mkl.kernels.pose=linear"]
    run = SimpleNamespace(config=compose(["recipe=frozen", "blocks=[idt,speeds]", *own]))
    config = compose(shlex.split(train_command(run, ["idt", "pose"]))[2:])
    assert list(config.all_blocks()) == ["idt", "pose"] and config.mkl.kernels == {"pose": "linear"}
    paper = SimpleNamespace(config=compose(["recipe=paper"]))
    assert compose(shlex.split(train_command(paper, ["rgb"]))[2:]).blocks == ["rgb"]


def test_an_untuned_model_has_one_name_and_chance_is_said_once(tmp_path):
    metrics = made_up_run(tmp_path, "mkl.C=1", train=2).metrics
    text = describe_results(metrics)
    assert "<- final model: held-out weights" in text and "with held-out weights, left at their defaults." in text
    assert "Chance is 33.3%." in text and "would score 50.0%" in describe_results(metrics | {"chance": 0.5})


@pytest.mark.parametrize(
    "settings",
    [
        [],
        [*TINY, "data.root=vidéos (1996), a=b", r"data.group_pattern=^(\w+)_"],
        ["recipe=paper", "data=hmdb51", "data.root=a", "data.splits=b", "mkl.kernels.rgb=linear", "train.lr=1e-5"],
        ["recipe=gpu", "data.root=a.csv", "features.audio=${x}.csv", "stages.flow_2d.lr=0.1", "trainer.devices=2"],
    ],
)
def test_the_training_command_gives_the_same_settings(settings):
    config = compose(settings)
    command = train_command(SimpleNamespace(config=replace(config, output_dir="taken")))
    assert compose(shlex.split(command)[2:]) == config


def test_the_training_command_of_a_run_from_before_a_backbone_argument_leaves_it_off():
    config = compose(["data.root=a", "backbone.rgb_stages=null"])
    older = replace(config, backbone={key: value for key, value in config.backbone.items() if key != "rgb_stages"})
    assert compose(shlex.split(train_command(SimpleNamespace(config=older)))[2:]) == config


@pytest.mark.parametrize("name", ["format_1", "format_1_every_block", "format_1_frozen"])
def test_the_terminal_marks_the_final_model_of_a_stored_run(name):
    metrics = Run.open(STORED / name).metrics
    lines = describe_results(metrics).splitlines()
    (marked,) = (line for line in lines if "<- final model" in line)
    assert marked.split()[0] == list(metrics["accuracy"])[-1]
    assert all(any(line.startswith(start) for line in lines) for start in ("test accuracy", "Final accuracy: "))
    assert not any("samples" in line or line.startswith("Kernel weights, held-out") for line in lines)
