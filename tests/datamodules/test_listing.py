import random
from collections import Counter
from dataclasses import replace

import pytest

from actionfuse.configs import DataConfig, InputError
from actionfuse.datamodules import official
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import Video, list_folder
from actionfuse.datamodules.csv_files import list_csv
from actionfuse.datamodules.listing import list_videos
from actionfuse.datamodules.splits import assign_splits, split_notes


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def split(videos, seed=0):
    return assign_splits(videos, test_fraction=0.2, val_fraction=0.2, seed=seed)


def grouped_videos(seed):
    rng = random.Random(seed)
    return [
        Video(f"{label}/{source}/{clip}", "", label, f"{label}{source}", digest=f"{label}{source}-{clip}")
        for label, sources in (("a", 60), ("b", 25), ("c", 2))
        for source in range(sources)
        for clip in range(rng.randint(1, 4))
    ]


def test_a_folder_is_listed_without_the_clutter(tmp_path):
    touch(
        tmp_path,
        ".DS_Store",
        "café/._x.mp4",
        "café/notes.txt",
        "__MACOSX/café/x.mp4",
        "b/day 1/[a] #1.MOV",
        "café/x.mp4",
    )
    (tmp_path / "b/loop").symlink_to(tmp_path)
    listed = [(video.id, video.label, video.group) for video in list_folder(tmp_path)]
    assert listed == [("b/day 1/[a] #1.MOV", "b", "day 1"), ("café/x.mp4", "café", "café/x.mp4")]


def test_train_is_a_split_only_among_splits(tmp_path):
    vehicles = list_folder(touch(tmp_path / "1", "train/a.mp4", "car/a.mp4"))
    given = list_folder(touch(tmp_path / "2", "Train/x/a.mp4", "test/x/a.mp4"))
    assert [(video.label, video.split) for video in vehicles] == [("car", None), ("train", None)]
    assert [(video.label, video.split) for video in given] == [("x", "train"), ("x", "test")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a/readme.txt"], "no videos"),
        (["a/1.mp4", "loose.mp4"], "not inside a class folder"),
        (["train/a/1.mp4", "test/a/1.mp4", "extra/1.mp4"], "also videos in extra"),
        (["train/a/1.mp4", "eval/a/1.mp4"], "also videos in eval"),
        (["a/clips/1.mp4", "a/clips/2.mp4", "b/1.mp4", "b/2.mp4"], "a subfolder of a class is one group"),
        (["a/1.mp4", "a/2.mp4"], "at least two classes; found only 'a'"),
        (["a/1.mp4", "b/1.mp4"], "data.test_fraction=0"),
        (["train/a/1.mp4", "train/b/1.mp4", "test/c/1.mp4"], "no readable training video: c"),
    ],
)
def test_a_folder_that_cannot_train_says_why(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        split(list_folder(touch(tmp_path, *files)))


def test_a_group_pattern_names_the_source(tmp_path):
    touch(tmp_path, "a/anna_1.mp4", "a/anna_2.mp4", "b/ben_1.mp4")
    videos, _ = list_videos(DataConfig(root=str(tmp_path), group_pattern=r"(\w+)_\d"), Cache())
    assert [video.group for video in videos] == ["anna", "anna", "ben"]


@pytest.mark.parametrize("seed", range(5))
def test_our_split_is_seeded_stratified_and_by_group(seed):
    videos = split(grouped_videos(seed), seed)
    assert videos == split(grouped_videos(seed), seed) != split(grouped_videos(seed), seed + 1)
    assert len({(video.group, video.split) for video in videos}) == len({video.group for video in videos})
    counts, totals = Counter((v.label, v.split) for v in videos), Counter(v.label for v in videos)
    for label in "ab":
        assert counts[label, "test"] == pytest.approx(0.2 * totals[label], abs=2)
        assert counts[label, "val"] == pytest.approx(0.16 * totals[label], abs=2)
    assert counts["c", "train"] and counts["c", "test"]


def test_copies_stay_on_one_side_and_are_reported():
    videos = grouped_videos(0)
    videos += [replace(video, id=f"copy of {video.id}", group=f"copy {video.id}") for video in videos[::3]]
    videos = split(videos)
    assert len({(video.digest, video.split) for video in videos}) == len({video.digest for video in videos})
    assert any("copy of a/0/0" in note for note in split_notes(videos))


def test_the_official_hmdb51_files_give_the_official_counts_and_a_clean_validation_set(real_data):
    listed = list(official.list_hmdb51(real_data / "hmdb51_splits", 2))
    assert Counter(video.split for video in listed) == {"train": 3570, "test": 1530}
    videos = split(listed)
    assert [video.split == "test" for video in videos] == [video.split == "test" for video in listed]
    sources = {side: {video.group for video in videos if video.split == side} for side in ("train", "val")}
    assert not sources["train"] & sources["val"] and not any("_np" in source for source in sources["train"])
    assert len({video.label for video in videos if video.split == "val"}) == 51
    assert not split_notes([replace(video, digest=video.id) for video in videos])


def test_a_partial_converted_copy_of_hmdb51_is_found(real_data):
    data = DataConfig("hmdb51", str(real_data / "hmdb10"), str(real_data / "hmdb51_splits"))
    videos, expected = list_videos(data, Cache())
    assert (Counter(video.split for video in videos), expected) == ({"train": 700, "test": 300}, 5100)


def test_ucf101_lists_match_files_in_any_case(real_data, tmp_path):
    listed = list(official.list_ucf101(real_data / "ucf101_splits", 1))
    assert Counter(video.split for video in listed) == {"train": 9537, "test": 3783}
    (found,) = official.locate(listed, touch(tmp_path, "x/V_HANDSTANDPUSHUPS_g01_c02.mp4"))
    assert (found.label, found.split, found.group[-4:]) == ("HandstandPushups", "test", "_g01")


CLEAN = "path,label,start,end\nclips/é 1.mp4,walk,0.5,2\nclips/2.mp4,run,,\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("path,label", " Path , LABEL"),
        "My clips, January\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("clips/", ".\\clips\\"),
        CLEAN.replace("walk", '"walk"').replace("é", "e\u0301").replace(",,\n", "\n"),
    ],
)
def test_a_spreadsheets_csv_reads_as_the_clean_one(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8", newline="")
    videos = [(video.id, video.label, video.start, video.end) for video in list_csv(tmp_path / "a.csv", tmp_path)]
    assert videos == [("clips/2.mp4", "run", 0, None), ("clips/é 1.mp4#0.5-2", "walk", 0.5, 2)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (b"file,class\na.mp4,x", "columns path and label"),
        (b"path,label\na.mp4,", "line 2: the label is empty"),
        (b"path,label\na,b.mp4,x", "line 2: more cells"),
        (b"path,label\na.mp4,Run\nb.mp4,run", "line 3: .* one spelling"),
        (b"path,label\na.mp4,x\na.mp4,y", "line 3: a.mp4 is listed above"),
        (b"path,label,start\na.mp4,x,1:30", "line 2: start is '1:30'"),
        (b"path,label,start,end\na.mp4,x,5,4", "line 2: start must"),
        (b"path,label,split\na.mp4,x,train\nb.mp4,x,dev", "line 3: the split is 'dev'"),
    ],
)
def test_an_ambiguous_csv_names_the_line_and_the_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list_csv(tmp_path / "a.csv", tmp_path)
