import csv
import io
import shutil
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
from jobs import PLUGIN
from videos import action, encode

from actionfuse.cli.main import main
from actionfuse.configs import InputError
from actionfuse.datamodules import UnreadableVideo, read_video
from actionfuse.recognizer import Recognizer, reading


@pytest.fixture(scope="module")
def recognizer(finished):
    return Recognizer.load(finished.folder, plugins=[PLUGIN], device="cpu")


def test_every_source_gives_the_same_answer_without_a_temporary_file(recognizer, tmp_path, monkeypatch):
    path = encode(tmp_path / "clip.mp4", action("sink", seed=5, frames=40, fps=60), fps=60)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    expected, content, images = recognizer.predict(path), path.read_bytes(), read_video(path)
    with path.open("rb") as file:
        sources = [str(path), content, bytearray(content), io.BytesIO(content), file, images]
        answers = list(recognizer.predict_many(sources, fps=60))
    assert expected.label == "sink"
    for answer in answers:
        assert answer.probabilities == pytest.approx(expected.probabilities, abs=1e-6)
    assert recognizer.predict(images).probabilities != pytest.approx(expected.probabilities, abs=1e-6)


def test_a_long_video_kept_on_disk_gives_the_same_answer(recognizer, actions, tmp_path, monkeypatch):
    expected = recognizer.predict(actions / "rise/0.mp4")
    monkeypatch.setattr(reading, "LONGEST_IN_MEMORY", 0.1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with recognizer.recording(actions / "rise/0.mp4"):
        assert list(tmp_path.iterdir())
    assert recognizer.predict(actions / "rise/0.mp4") == expected and not list(tmp_path.iterdir())


def test_what_is_no_video_is_refused_by_name(recognizer):
    for wrong in (3, None, [np.zeros((8, 8, 3), np.uint8)], io.StringIO("text")):
        with pytest.raises(InputError, match=f"a uint8 array .*, not {type(wrong).__name__}"):
            recognizer.predict(wrong)
    with pytest.raises(UnreadableVideo, match=r"<array>: .* not float64 of shape \(4, 8, 8, 3\)"):
        recognizer.predict(np.zeros((4, 8, 8, 3)))
    with pytest.raises(UnreadableVideo, match="<bytes>: it cannot be decoded"):
        recognizer.predict(b"not a video")
    with pytest.raises(InputError, match="fps must be"):
        recognizer.predict(np.zeros((4, 8, 8, 3), np.uint8), fps=0)


def test_csv_has_a_row_for_every_video_and_keeps_names_as_text(finished, actions, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1", 'é, "b".mp4', "empty.mp4"]
    shutil.copy(actions / "rise/0.mp4", names[0])
    shutil.copy(actions / "sink/0.mp4", names[1])
    Path(names[2]).touch()
    assert main(["predict", str(finished.folder), *names, "--csv"]) == 1
    text = capsys.readouterr().out
    rows = list(csv.DictReader(io.StringIO(text[1:])))
    assert text[0] == "\ufeff"
    assert [(row["video"], row["label"]) for row in rows] == [("'=1+1", "rise"), (names[1], "sink"), (names[2], "")]
    assert rows[0]["probability"] == rows[0]["p(rise)"] and "cannot be decoded" in rows[2]["error"]


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert capsys.readouterr().out == f"actionfuse {project['version']}\n"
