import subprocess
import sys
from collections import Counter

import pytest

from actionfuse.configs import DataConfig, InputError
from actionfuse.datamodules import official
from actionfuse.datamodules.catalog import find_videos, list_folder
from actionfuse.datamodules.listing import list_videos


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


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


def frames(*folders):
    return [f"{folder}/img_{number:05}.jpg" for folder in folders for number in (1, 2, 3)]


def test_splits_may_lie_below_the_classes(tmp_path):
    videos = list_folder(touch(tmp_path, "a/train/1.mp4", "a/Test/anna/2.mp4", "b/val/1.mp4"))
    assert [(video.label, video.split, video.group) for video in videos] == [
        ("a", "test", "anna"),
        ("a", "train", "a/train/1.mp4"),
        ("b", "val", "b/val/1.mp4"),
    ]


def test_what_is_passed_over_is_named(tmp_path):
    touch(
        tmp_path, "a/1.h264", "a/2.MOD", "a/2.MOI", "a/3.xyz", "a/notes.txt", "b/1.dav", "c/1.seq", "d/1.jpg", "d/2.jpg"
    )
    (tmp_path / "e").mkdir()
    listing = list_videos(DataConfig(root=str(tmp_path)))
    assert [video.id for video in listing.videos] == ["a/1.h264", "a/2.MOD", "b/1.dav"]
    assert [note.partition(": ")[2].split(". ")[0] for note in listing.notes] == [
        "c, d, e.",
        "a/3.xyz",
        "c/1.seq",
        "d.",
    ]


def test_a_class_that_is_empty_in_one_split_is_named(tmp_path):
    touch(tmp_path, "train/a/1.mp4", "train/b/1.mp4", "test/a/1.mp4", "test/b/notes.txt")
    assert list_videos(DataConfig(root=str(tmp_path))).notes == [
        "These folders hold no video and are left out: test/b."
    ]


def test_numbered_frames_are_a_video_and_thumbnails_are_not(tmp_path):
    touch(tmp_path, *frames("a/clip.1", "a/anna/2", "b/v1"), "a/cover1.jpg", "a/cover2.jpg", "a/one/1.jpg")
    touch(tmp_path, "b/v1.mp4", "b/v2.mp4", "b/v1.jpg", "b/v2.jpg", "b/small/v1.jpg", "b/small/v2.jpg")
    assert [(video.id, video.group) for video in list_folder(tmp_path)] == [
        ("a/anna/2", "anna"),
        ("a/clip.1", "a/clip.1"),
        ("b/v1.mp4", "b/v1.mp4"),
        ("b/v2.mp4", "b/v2.mp4"),
    ]
    assert find_videos(tmp_path / "a/clip.1") == [tmp_path / "a/clip.1"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a/readme.txt"], "no videos"),
        (["a/1.xyz"], "no videos .* a/1.xyz"),
        (frames("train/a", "test/a"), "no videos .* pictures"),
        (["a/1.mp4", "loose.mp4"], "not inside a class folder"),
        (["train/a/1.mp4", "test/a/1.mp4", "extra/1.mp4"], "also videos in extra"),
        (["train/a/1.mp4", "eval/a/1.mp4"], "also videos in eval"),
        (["a/train/1.mp4", "a/test/1.mp4", "b/1.mp4"], "also videos in b/1.mp4"),
    ],
)
def test_a_folder_that_cannot_be_listed_says_why(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        list_folder(touch(tmp_path, *files))


def test_a_file_is_not_called_a_missing_folder(tmp_path):
    touch(tmp_path, "a.mp4", "splits.rar")
    with pytest.raises(InputError, match="is a video"):
        list_videos(DataConfig(root=str(tmp_path / "a.mp4")))
    with pytest.raises(InputError, match="is a file"):
        list_videos(DataConfig("hmdb51", str(tmp_path), str(tmp_path / "splits.rar")))


def test_a_group_pattern_names_the_source_and_what_it_misses(tmp_path):
    touch(tmp_path, "a/Anna_1.mp4", "a/anna_2.mp4", "b/mary-jane_1.mp4", "b/odd.mp4")
    listing = list_videos(DataConfig(root=str(tmp_path), group_pattern=r"^(.+)_\d+"))
    assert [video.group for video in listing.videos] == ["Anna", "Anna", "mary-jane", "b/odd.mp4"]
    missed, alike = listing.notes
    assert "1 of 4 videos: b/odd.mp4" in missed and "'Anna' = 'anna'" in alike


def test_listing_loads_no_heavy_package():
    code = "import sys, actionfuse.datamodules.listing; print({'torch', 'numba', 'scipy', 'sklearn'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).strip() == "set()"


def test_the_official_hmdb51_files_give_the_official_counts_and_sources(real_data):
    listed = list(official.list_hmdb51(real_data / "hmdb51_splits", 2))
    assert Counter(video.split for video in listed) == {"train": 3570, "test": 1530}
    assert not any("_np" in video.group for video in listed)


def test_a_partial_converted_copy_of_hmdb51_is_found(real_data):
    listing = list_videos(DataConfig("hmdb51", str(real_data / "hmdb10"), str(real_data / "hmdb51_splits")))
    assert (Counter(video.split for video in listing.videos), listing.expected) == ({"train": 700, "test": 300}, 5100)


def test_ucf101_lists_match_files_in_any_case(real_data, tmp_path):
    listed = list(official.list_ucf101(real_data / "ucf101_splits", 1))
    assert Counter(video.split for video in listed) == {"train": 9537, "test": 3783}
    (found,) = official.locate(listed, touch(tmp_path, "x/V_HANDSTANDPUSHUPS_g01_c02.mp4"))
    assert (found.label, found.split, found.group[-4:]) == ("HandstandPushups", "test", "_g01")
