import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from jobs import PLUGIN, TINY
from recordings import FPS, film, script, write_marks, write_recording

from actionfuse.configs import InputError, compose
from actionfuse.datamodules import read_video
from actionfuse.datamodules.annotations import read_annotations
from actionfuse.datamodules.timeline_files import FORMATS
from actionfuse.extractors import step_cache
from actionfuse.lightning_module import train
from actionfuse.pipeline.long_recordings import with_task
from actionfuse.recognizer import Recognizer
from actionfuse.timelines import fitting

SECONDS = 40
FROZEN = ["recipe=frozen", "blocks=[motion]", "trainer.accelerator=cpu"]


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    """By path. The last recording is in no run."""
    folder = tmp_path_factory.mktemp("recordings")
    scripts = {folder / f"day {seed}.mp4": script(seed, SECONDS) for seed in range(4)}
    for seed, (path, own) in enumerate(scripts.items()):
        write_recording(path, own, SECONDS, seed)
    return scripts


def first(count, marks):
    return dict(list(marks.items())[:count])


def fit(folder, marks, *more, **columns):
    folder.mkdir(exist_ok=True)
    labels = write_marks(folder / "labels.csv", marks, **columns)
    return train(compose([*FROZEN, "task=timeline", f"data.root={labels}", f"output_dir={folder / 'run'}", *more]))


@pytest.fixture(scope="module")
def run(marks, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("timeline"), first(3, marks))


@pytest.fixture(scope="module")
def recognizer(run, tmp_path_factory):
    return Recognizer.load(shutil.copytree(run.folder, tmp_path_factory.mktemp("moved") / "run"))


def assert_matches(segments, marks):
    found = [(each.label, each.start, each.end) for each in segments if each.label]
    assert [label for label, *_ in found] == [label for label, *_ in marks]
    errors = np.abs(np.array([times for _, *times in found]) - [times for _, *times in marks])
    assert errors.mean() < 0.15 and errors.max() < 0.5


def test_a_moved_run_finds_the_segments_of_a_new_recording(recognizer, marks):
    video = list(marks)[-1]
    segments = recognizer.timeline(video)
    assert_matches(segments, marks[video])
    assert segments[0].label is None and all(0.5 < each.probability <= 1 for each in segments)
    assert [each.start for each in segments] + [SECONDS] == [0] + [each.end for each in segments]


def test_an_export_gives_the_same_timeline_from_bytes_an_array_and_a_stream(run, recognizer, marks, command, tmp_path):
    video = list(marks)[-1]
    command("export", run.folder, tmp_path / "small")
    small, images = Recognizer.load(tmp_path / "small"), read_video(video)
    assert small.timeline(video.read_bytes()) == recognizer.timeline(video)
    assert_matches(small.timeline(images, fps=FPS), marks[video])
    frames = iter(images)
    events = small.stream(frames, fps=FPS)
    segments = [next(events)]
    assert frames.__length_hint__() > 10 * FPS
    segments += events
    assert_matches(segments, marks[video])
    assert [each.start for each in segments[1:]] == [each.end for each in segments[:-1]]


def test_the_server_gives_the_timeline_of_the_command_line(run, recognizer, marks, command):
    serving, testing = pytest.importorskip("actionfuse.serving"), pytest.importorskip("fastapi.testclient")
    client, video = testing.TestClient(serving.create_app(recognizer), "http://localhost"), list(marks)[-1]
    files, line = {"video": ("a.mp4", video.read_bytes())}, json.loads(command("predict", run.folder, video, "--json"))
    assert client.post("/timeline", files=files).json() == line | {"video": "a.mp4"}
    assert client.post("/predict", files=files).status_code == 422
    assert 'id="timeline" checked disabled' in client.get("/").text


def test_every_recording_is_scored_and_drawn(run, marks):
    scores, page = run.metrics["timeline"], run.report_file.read_text()
    assert run.metrics["nested"] and scores["seconds"] == pytest.approx(3 * SECONDS)
    assert scores["frame_accuracy"] > 0.9 and scores["f1"]["50"] > 0.95 and scores["background_as_action"] < 0.1
    rises = [end - start for own in first(3, marks).values() for label, start, end in own if label == "rise"]
    assert scores["per_class"]["rise"]["true"] == {"count": len(rises), "seconds": pytest.approx(sum(rises))}
    drawn = sum(row[side]["count"] for row in scores["per_class"].values() for side in ("true", "predicted"))
    assert page.count("<rect") == drawn and "day 2.mp4" in page


def test_another_split_computes_nothing_and_never_learns_from_test_marks(run, marks, tmp_path, monkeypatch):
    monkeypatch.setattr(step_cache, "describe_piece", None)
    used = first(3, marks)
    split, last = dict(zip(used, ("train", "train", "test"), strict=True)), list(used)[-1]
    swapped = used | {last: [("rise" if label == "sink" else "sink", *times) for label, *times in used[last]]}
    right, wrong = (fit(tmp_path / name, own, split=split) for name, own in (("right", used), ("wrong", swapped)))
    assert right.metrics["timeline"]["f1"]["50"] > 0.9 and wrong.metrics["timeline"]["f1"]["10"] == 0
    assert len({(each.models / "timeline-track-0.safetensors").read_bytes() for each in (right, wrong)}) == 1


def test_a_copy_of_the_only_training_recording_is_pointed_out(run, marks, tmp_path):
    video = next(iter(marks))
    used = {video: marks[video], shutil.copy(video, tmp_path / "copy.mp4"): marks[video]}
    notes = fit(tmp_path, used, "mkl.C=1", split=dict(zip(used, ("train", "test"), strict=True))).metrics["notes"]
    assert any("also trained on" in note for note in notes)


def test_a_class_that_no_scored_model_could_learn_is_pointed_out(run, marks, tmp_path):
    (one, own), (other, more) = first(2, marks).items()
    notes = fit(tmp_path, {one: own, other: [("rare", *more[0][1:]), *more[1:]]}, "mkl.C=1").metrics["notes"]
    assert any(note.endswith("could not find them: rare.") for note in notes)


def test_a_killed_run_goes_on_and_a_changed_mark_is_another_run(run, marks, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(fitting, "sample_steps", None)
        fit(tmp_path, first(3, marks))
    assert fit(tmp_path, first(3, marks)).metrics == run.metrics
    with pytest.raises(InputError, match="relabelled"):
        fit(tmp_path, {path: own[1:] for path, own in first(3, marks).items()})


def test_ignored_gaps_are_neither_learnt_nor_scored(marks, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"no video")
    run = fit(tmp_path, first(2, marks) | {tmp_path / "broken.mp4": [("rise", 1, 2)]}, "data.gaps=ignore")
    assert "broken.mp4" in run.metrics["notes"][0]
    marked = sum(end - start for own in first(2, marks).values() for _, start, end in own)
    assert run.metrics["timeline"]["seconds"] == pytest.approx(marked) and run.metrics["final"] > 0.9
    assert all(each["label"] for own in json.loads(run.timelines_file.read_text()) for each in own["predicted"])


def test_a_single_recording_with_overlapping_behaviours(tmp_path):
    def made(seed, seconds):
        own = sorted(script(seed, seconds) + script(seed + 1, seconds, ["slide"]), key=lambda mark: mark[1])
        return write_recording(tmp_path / f"{seed}.mp4", own, seconds), own

    run = fit(tmp_path, dict([made(10, 100)]), "mkl.C=1")
    assert [track["classes"] for track in run.metrics["tracks"]] == [["rise"], ["sink"], ["slide"]]
    assert run.metrics["n_test"] == 5 and run.metrics["timeline"]["f1"]["50"] > 0.85
    video, own = made(20, 20)
    segments = Recognizer.load(run.folder).timeline(video)
    for name in run.record.classes:
        assert_matches([each for each in segments if each.label == name], [mark for mark in own if mark[0] == name])
    assert not any(a.start < b.end and b.start < a.end for a in segments if a.label for b in segments if not b.label)


def test_what_is_written_is_read_back_and_trains_again(run, recognizer, marks, command, tmp_path, monkeypatch):
    video = list(marks)[0]  # noqa: RUF015
    segments = recognizer.timeline(video)
    monkeypatch.setattr(Recognizer, "load", lambda *_, **__: recognizer)
    monkeypatch.setattr(recognizer, "timeline", lambda _: segments)
    for name in FORMATS:
        arguments = ("predict", run.folder, video, "--json", "--format", name, "--output", tmp_path / name)
        line = json.loads(command(*arguments))
        read = read_annotations(compose([f"data.root={line['file']}"]).data).videos
        assert [(v.label, v.start, v.end) for v in read] == [(s.label, s.start, s.end) for s in segments if s.label]
        assert "already exists" in command(*arguments, status=1)
    assert line["totals"]["sink"]["count"] == sum(label == "sink" for label, *_ in marks[video])
    text = command("train", *FROZEN, f"data.root={tmp_path / 'eaf'}", f"output_dir={tmp_path / 'again'}")
    assert "Frame accuracy" in text and "stretches of time" in text and "VIDEO --timeline" in text


def test_evaluate_scores_the_timeline_that_predict_gives(run, recognizer, marks, command, tmp_path):
    video = list(marks)[-1]
    predicted = [(each.label, each.start, each.end) for each in recognizer.timeline(video) if each.label]
    metrics = json.loads(command("evaluate", run.folder, write_marks(tmp_path / "a.csv", {video: predicted}), "--json"))
    assert metrics["timeline"]["frame_accuracy"] == 1 and not metrics["notes"]
    assert "flatters" in command("evaluate", run.folder, write_marks(tmp_path / "b.csv", first(1, marks)))
    strange = write_marks(tmp_path / "c.csv", {video: [("fly", 1, 2)]})
    assert "does not know fly" in command("evaluate", run.folder, strange, status=1)


def test_evaluate_takes_a_folder_of_frames_at_the_runs_rate(run, command, tmp_path):
    (tmp_path / "frames").mkdir()
    for number, image in enumerate(film([("rise", 1, 3)], 3)):
        cv2.imwrite(str(tmp_path / f"frames/{number:02}.png"), image)
    labels = write_marks(tmp_path / "a.csv", {"frames": [("rise", 1, 3)]})
    scores = json.loads(command("evaluate", run.folder, labels, "--json"))["timeline"]
    assert scores["seconds"] == pytest.approx(3) and scores["frame_accuracy"] > 0.85


def test_what_a_timeline_run_cannot_do_says_so(run, recognizer, marks, command, tmp_path):
    video = next(iter(marks))
    for verb, *more in (["refit"], ["review"], ["compare"], ["onnx", tmp_path / "x"], ["predict", video, "--explain"]):
        assert "labels timelines" in command(verb, run.folder, *more, status=1)
    with pytest.raises(InputError, match="labels timelines"):
        recognizer.predict(video)
    with pytest.raises(InputError, match="no window or threshold"):
        recognizer.timeline(video, window=1)
    assert "both be written" in command("predict", run.folder, video, video, "--format", "csv", status=1)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([("rise", 1, 2), ("sink", 38, 45)], [], "line 3.*past the end"),
        ([("rise", 1, 2)], ["data.gaps=ignore"], "nothing to tell"),
        ([("rise", 0, SECONDS)], [], "nothing to tell"),
        ([("null", 1, 2)], [], "nothing to learn"),
        ([("rise", 1, 2)], ["task=clips", "data.gaps=ignore"], "add task=timeline"),
    ],
)
def test_bad_annotations_are_refused_before_any_decoding(rows, settings, message, marks, tmp_path):
    with pytest.raises(InputError, match=message):
        fit(tmp_path, {next(iter(marks)): rows}, *settings, f"data.cache={tmp_path / 'cache'}")
    assert not list(tmp_path.glob("cache/*/features"))


def test_a_list_of_segments_without_a_task_is_told_of_timelines(marks, command, tmp_path):
    labels, video = write_marks(tmp_path / "labels.csv", first(2, marks)), next(iter(marks))
    settings = [*FROZEN, "blocks=[speeds]", "data.test_fraction=0", f"data.root={labels}"]
    assert "add task=timeline" in command("train", *settings, f"output_dir={tmp_path / 'run'}")
    command("predict", tmp_path / "run", video, "--timeline", "--window", "10", "--format", "vtt")
    assert (tmp_path / "run/timelines/day 0.vtt").read_text().startswith("WEBVTT")


def test_a_recipe_keeps_its_streams_and_takes_the_blocks_of_time_steps(tmp_path):
    config = compose(["task=timeline", f"data.root={tmp_path}"])
    assert with_task(config).blocks == ["rgb", "flow", "motion", "figure", "layout", "xclip"]
    assert with_task(replace(config, blocks=["speeds"])).blocks == ["speeds"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_backbone_is_fine_tuned_on_windows(marks, tmp_path, device):
    used = first(3, marks)
    split = dict(zip(used, ("train", "val", "test"), strict=True))
    more = ["blocks=[flow]", "train.epochs=3", "train.stride=[2,4]", f"trainer.accelerator={device}"]
    run = fit(tmp_path, used, *TINY, *more, split=split)
    (epochs,) = json.loads(run.history_file.read_text()).values()
    assert epochs[-1]["flow_train_loss"] < epochs[0]["flow_train_loss"] and run.metrics["timeline"]["f1"]["25"] > 0.8
    (scored,) = json.loads(run.timelines_file.read_text())
    segments = Recognizer.load(run.folder, plugins=[PLUGIN], device=device).timeline(list(used)[-1])
    assert [(s.label, s.start) for s in segments] == [(s["label"], s["start"]) for s in scored["predicted"]]
