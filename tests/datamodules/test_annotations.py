import csv
import json
import random
import shutil
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from videos import encode

from actionfuse.configs import DataConfig, InputError
from actionfuse.configs.schema import ColumnsConfig
from actionfuse.datamodules.annotations import is_annotation_file, is_timeline, read_annotations
from actionfuse.datamodules.decoding import read_header
from actionfuse.datamodules.timeline_files import FORMATS, write_timeline

LABELS = ["walk", "=1+1", "'=x", "-", "<b>a</b> --> &amp;", 'é "ü", 歩く; |', "1", "@home"]


def film(path, seconds=10, fps=5):
    return encode(path, [np.zeros((16, 16, 3), np.uint8)] * round(seconds * fps), fps=fps)


def read(path, **settings):
    return read_annotations(DataConfig("csv", str(path), **settings))


def spans(listing, name=None):
    return [(v.label, v.start, v.end) for v in listing.videos if name is None or v.path.endswith(name)]


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def segment(start, end, label):
    return SimpleNamespace(start=start, end=end, label=label, probability=np.float32(0.75))


def project(events, files=("C:\\films\\a.mp4",), offset=0):
    kinds = {"0": {"code": "s", "type": "State event"}, "1": {"code": "p", "type": "Point event"}}
    events = [[time, "", code, "", ""] for time, code in events]
    observation = {"type": "MEDIA", "file": {"1": files}, "time offset": offset, "events": events}
    return {"behaviors_conf": kinds, "observations": {"one": observation}}


def region(start, end, label="walk"):
    return {"ranges": [{"start": start, "end": end}], "timelinelabels": [label]}


@pytest.fixture
def folder(tmp_path):
    film(tmp_path / "a.mp4")
    return tmp_path


@pytest.fixture
def real(real_data, tmp_path):
    return lambda name: shutil.copy(real_data / "annotations" / name, tmp_path)


def test_our_list_has_overlaps_points_and_background(folder):
    film(folder / "b.mp4")
    rows = "a.mp4,x,1,4,anna\na.mp4,y,1,4,\na.mp4,null,4,5,\na.mp4,z,10,10,\na.mp4,w,8,10,\nb.mp4,,,,"
    file = saved(folder / "list.csv", f"path,label,start,end,group\n{rows}")
    listing = read(file)
    assert spans(listing) == [("x", 1, 4), ("y", 1, 4), ("w", 8, 10), ("z", 9.75, 10)]
    assert {(video.path, video.group) for video in listing.videos} == {(str(folder / "a.mp4"), "anna")}
    assert [(v.id, v.label, v.group) for v in listing.recordings] == [("a.mp4", "", "anna"), ("b.mp4", "", "b.mp4")]
    assert "no group" in listing.notes[0] and listing.notes[1:] == ["These recordings have no segment: b.mp4."]
    assert not is_annotation_file(file) and not is_annotation_file(folder)


@pytest.mark.parametrize("format", FORMATS)
def test_a_corrected_file_joins_the_list_beside_it(folder, format):
    saved(folder / "list.csv", "path,label,start_s,end_s\na.mp4,x,1,2")
    saved(folder / "animals.csv", "file,category\na.mp4,treated")
    saved(folder / "label_config.xml", '<View><Video name="video" value="$video"/></View>')
    saved(folder / "weights.xlsx", "damaged")
    video = film(folder / "b.mp4")
    write_timeline(format, video, read_header(video), [segment(3, 4, "y")], folder)
    assert spans(read(folder)) == [("x", 1, 2), ("y", 3, 4)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "a.mp4\t0\t3\twalk"),
        ("a.txt", "clip\t120\t3\nother\t2\t3"),
        ("a.txt", "0.1\t0.5\t0.3"),
        ("a.txt", "person\t10\t20\t30\t40"),
        ("a.vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\nHello"),
        ("a.json", {"annotations": []}),
        ("a.xlsx", "damaged"),
    ],
)
def test_other_files_do_not_make_a_folder_a_timeline(folder, name, content):
    saved(folder / name, content)
    assert not is_annotation_file(folder)


def test_real_boris_files_agree_with_each_other(real, tmp_path):
    for name, seconds in (("video_test_25fps_180s", 180), ("video_test_25fps_360s", 360), ("video1", 180)):
        film(tmp_path / f"films/{name}.mp4", seconds, fps=1)
    tabular, aggregated, whole = (
        read(real(name)) for name in ("boris_tabular.csv", "boris_aggregated.tsv", "boris_project.boris")
    )
    assert spans(tabular) == [("s", 3.3, 7.75), ("s", 9.9, 16.2), ("s", 18.35, 24.475), ("s", 38.425, 46.1)]
    assert spans(aggregated, "180s.mp4")[2:4] == [("s", 26.775, 31.475), ("p", 32.575, 33.075)]
    assert spans(aggregated, "360s.mp4")[0] == ("s", 47.765, 73.49)
    assert (len(aggregated.videos), aggregated.notes, tabular.notes) == (18, [], [])
    assert {*spans(tabular), *spans(aggregated, "180s.mp4"), ("s", 47.805, 73.53), ("s", 10, 170)} <= {*spans(whole)}
    assert all(text in " ".join(whole.notes) for text in ("live not paired", "first player", "more than once"))


def test_a_boris_clock_has_an_offset_and_runs_through_its_videos(folder):
    film(folder / "b.mp4")
    listing = read(saved(folder / "p.boris", project([(108, "s"), (113, "s"), (115, "p")], ["a.mp4", "b.mp4"], 100)))
    export = saved(
        folder / "p.tsv",
        "Observation id\tSource\tTime offset (s)\tSubject\tBehavior\tBehavior type\tTime\tMedia file name\n"
        + "".join(
            f"one\tplayer #1:D:/a.mp4;D:/b.mp4|player #2:c.mp4\t100\t\t{event}.mp4\n"
            for event in ("s\tSTART\t108.000\ta", "s\tSTOP\t113.000\tb", "p\tPOINT\t115.000\tb")
        ),
    )
    assert [video.id for video in listing.videos] == ["a.mp4#8-10", "b.mp4#0-3", "b.mp4#4.75-5.25"]
    assert read(export).videos == listing.videos


def test_a_boris_observation_of_an_interval_is_pointed_out(folder):
    content = project([(1, "p")])
    content["observations"]["one"]["observation time interval"] = [0, 5]
    assert "only an interval" in read(saved(folder / "p.boris", content)).notes[0]
    assert not read(folder / "p.boris", gaps="ignore").notes


def test_a_real_elan_document(real, tmp_path):
    film(tmp_path / "test.mp4", 18)
    listing = read(real("elan.eaf"))
    assert ("How do you read this?", 1.04, 2.33) in spans(listing) and "en" not in {v.label for v in listing.videos}
    languages = read(real("elan.eaf"), columns=ColumnsConfig(label="Person1 (Language)"))
    assert spans(languages)[:2] == [("en", 1.04, 2.33), ("jp", 3.2, 5.05)]


def test_elan_adds_the_videos_offset_and_names_empty_annotations_by_their_tier(folder):
    file = write_timeline("eaf", folder / "a.mp4", read_header(folder / "a.mp4"), [segment(1, 2, "x")], folder)
    text = file.read_text().replace(">x<", "><").replace("actionfuse 1", "groom")
    assert spans(read(saved(file, text.replace("MIME_TYPE", 'TIME_ORIGIN="500" MIME_TYPE')))) == [("groom", 1.5, 2.5)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "t\t\t00:00:01.500\t1.5\t00:00:03.000\t3.0\t00:00:01.500\t1.5\t7\n"),
        ("a.txt", "t\t00:00:01.500\t1.5\t1500\t00:00:03.000\t3.0\t3000\t7\n"),
        ("a.txt", "t\tP1\t1500\t3000\t1500\t7\n"),
        ("a.txt", "t\tanna\t1.5\t3\t7\r\n"),
        ("a.txt", "7\t\t1.5\t3.0\t1.5\t\n"),
        ("x.txt", '"#file:///C:/my films/a.mp4 -- offset: 0, duration: 00:00:10.000"\n\nt\t\t1.5\t3.0\t7\n'),
        ("x.txt", "t\t\t1.5\t3.0\t1.5\t7\ta.eaf\t/films/a.eaf\n"),
        ("a.txt", "Begin Time - msec\tEnd Time - msec\tDuration - msec\tt\tu\n1500\t3000\t1500\t7\t\n"),
    ],
)
def test_elans_tab_delimited_export_in_its_many_forms(folder, name, text):
    assert is_annotation_file(saved(folder / name, text))
    assert spans(read(folder / name)) == [("7", 1.5, 3)]


def test_real_label_studio_frames_count_from_one_at_the_projects_rate(real, tmp_path):
    film(tmp_path / "opossum_snow_short.mp4")
    assert spans(read(real("label_studio_result.json"))) == [("Car", 0, 0.4), ("croquet_ball", 0.16, 0.6)]


def test_label_studio_exports(tmp_path):
    film(tmp_path / "my clip.mp4")
    data = {"video": "/data/upload/3/0a1b2c3d-my_clip.mp4"}
    annotations = [{"result": [{"value": region(1, 2)}]}, {"result": [{"value": region(13, 24)}]}]
    tasks = [{"id": 1, "data": data, "annotations": annotations}, {"id": 2, "data": data, "annotations": []}]
    listing = read(saved(tmp_path / "full.json", tasks))
    assert spans(listing) == [("walk", 2.4, 4.8)]
    assert all(text in " ".join(listing.notes) for text in ("own rate", "left out: task 2", "used in: task 1"))
    saved(tmp_path / "label_config.xml", '<View><Video name="video" value="$video"/></View>')
    assert spans(read(saved(tmp_path / "min.json", [data | {"labels": [region(13, 24)]}]))) == [("walk", 0.5, 1)]
    other_rate = read(saved(tmp_path / "min.json", [data | {"fps": 5, "labels": [region(13, 24)]}]))
    assert "config's 24 a second, though a task says 5" in other_rate.notes[0]


def test_real_activitynet(real, tmp_path):
    film(tmp_path / "v_bYUmtLBL7W4.mp4", 224, fps=1)
    film(tmp_path / "hDPLy21Yyuk.mkv", 76, fps=1)
    listing = read(real("activitynet.json"))
    assert spans(listing, ".mkv") == [("Cleaning shoes", 21.39248, 76.161)]
    assert (len(listing.videos), {video.split for video in listing.videos + listing.recordings}) == (4, {"val"})


def test_videos_are_found_by_name_unless_that_is_ambiguous(tmp_path):
    film(tmp_path / "videos/day1/a.mp4")
    film(tmp_path / "videos/day2/a.avi")
    file = saved(tmp_path / "marks/p.boris", project([(1, "p")], ["D:\\day2\\a.mp4"]))
    assert [video.id for video in read(tmp_path / "videos", splits=str(file)).recordings] == ["day2/a.avi"]
    assert read(tmp_path).notes == ["These videos have no annotations and are left out: a.mp4."]
    with pytest.raises(InputError, match=r"could be .*day1.* or .*day2"):
        read(saved(tmp_path / "b.json", {"a": {"annotations": [{"segment": [1, 2], "label": "x"}]}}))


TABULAR = "Time,Media file path,Subject,Behavior,Status\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", "path,label,start,end\na.mp4,x,1,2\na.mp4,x,8,12.5", "line 3: the end, 12.5 s, is past the end"),
        ("x.csv", "path,label,start,end\na.mp4,x,1,2\nb.mp4,x,1,2", "line 3: there is no video b.mp4"),
        ("x.csv", "path,label,start,end\na.mp4,x,1,2\na.mp4,x,3,", "line 3: 'x' has a start and no end"),
        ("x.csv", "path,label,start,end\na.mp4,x,1,2\na.mp4,x,,4", "line 3: 'x' has an end and no start"),
        ("x.csv", "path,label,start,end\nday1/a.mp4,x,1,2\nday2/a.mp4,x,1,2", "line 3: only .* for both"),
        ("x.csv", "path,label,end,split\na.mp4,x,1,train\na.mp4,x,2,test", "line 3: .* split 'train' above"),
        (
            "x.csv",
            TABULAR + "1,a.mp4,,s,START\n2,a.mp4,,s,START\n3,a.mp4,,s,STOP",
            "line 2: .*START at 1 s and no STOP",
        ),
        ("x.csv", TABULAR + "1,a.mp4,ann,s,START\n3,a.mp4,ben,s,STOP", "line 3: .*STOP at 3 s and no START"),
        ("x.boris", project([(1, "s"), (2, "s"), (3, "s")]), "observation 'one', event 3: .* no STOP"),
        ("x.boris", project([(11, "p")]), "observation 'one', event 1: .* past the end"),
        ("x.boris", '{\n"observations":', "line 2: this is not valid JSON"),
        ("x.boris", {}, "'behaviors_conf' is missing"),
        ("x.eaf", "<ANNOTATION_DOCUMENT>\n<", "not valid XML: .* line 2"),
        ("x.json", {"a": {"annotations": [{"segment": [3, 2], "label": "x"}]}}, "video 'a', annotation 1: start must"),
        ("x.json", {"images": []}, "no annotations from BORIS"),
    ],
)
def test_a_mistake_names_its_place(folder, name, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(folder / name, content))


@pytest.mark.parametrize("format", FORMATS)
def test_what_we_write_we_read_back(tmp_path, format):
    rng, expected = random.Random(0), {}
    for number in range(12):
        video = film(tmp_path / f"films/é #{number} 100%20 & co.mp4", 2, fps=25)
        pairs = [sorted(rng.sample(range(0, 51, rng.choice([1, 10])), 2)) for _ in range(3 * number)]
        marks = sorted({(first / 25, last / 25, rng.choice(LABELS[: 1 + number])) for first, last in pairs})
        segments = [segment(*mark) for mark in [*marks[::-1], (0, 1, None)][: 4 * number]]
        file = write_timeline(format, video, read_header(video), segments, tmp_path / "out")
        expected[str(video)] = [(label, start, end) for start, end, label in marks]
        assert spans(read(file)) == expected[str(video)]
        assert is_annotation_file(file)
    listing = read(tmp_path / "out")
    assert {video.path: spans(listing, video.path) for video in listing.recordings} == expected


def test_written_files_keep_their_tools_rules(folder):
    video, segments = folder / "a.mp4", [segment(0, 2, "=1+1"), segment(2, 3, "=1+1"), segment(1, 4, "<b> -->")]
    files = {name: write_timeline(name, video, read_header(video), segments, folder) for name in FORMATS}
    text = {name: file.read_text() for name, file in files.items()}
    assert list(csv.reader(text["csv"].splitlines()))[1][1:] == ["'=1+1", "0.0", "2.0", "0.75"]
    assert "00:00:01.000 --> 00:00:04.000\n&lt;b&gt; --&gt;\n" in text["vtt"]
    assert [len(tier) for tier in ElementTree.parse(files["eaf"]).iter("TIER")] == [2, 1]
    events = json.loads(text["boris"])["observations"]["a"]["events"]
    assert [event[:2] for event in events if event[0] == 2] == [[2, ""], [2, "subject 2"]]
    assert json.loads(text["label-studio"])[0]["predictions"][0]["result"][0]["value"] == region(1, 10, "=1+1")
    with pytest.raises(InputError, match="already exists"):
        write_timeline("eaf", video, read_header(video), [], folder)
    assert files["eaf"].read_text() == text["eaf"]
    assert not is_timeline("clips", DataConfig("csv", str(files["csv"])))
    with pytest.raises(InputError, match="only a run with task=timeline"):
        is_timeline("clips", DataConfig("csv", str(files["eaf"])))
