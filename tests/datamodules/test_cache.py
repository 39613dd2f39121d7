import errno
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import faults
import numpy as np
import pytest
from videos import action, encode, write_actions

from actionfuse.configs import InputError
from actionfuse.datamodules import UnreadableVideo
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import list_folder
from actionfuse.datamodules.isolation import Workers
from actionfuse.datamodules.store import StoreSettings
from actionfuse.plumbing.files import atomic
from actionfuse.plumbing.sharing import Rank, share_out

SETTINGS = StoreSettings("pyav", 30.0, 48, 48, 100)
PARTS = ["rgb", "flow"]


def fill(root, folder, settings=SETTINGS):
    cache = Cache(folder)
    return cache, cache.fill(cache.inspect(list_folder(root)), settings, PARTS)


def entries(folder):
    return {path: path.stat().st_mtime_ns for part in PARTS for path in folder.glob(f"v*/{part}-*/*/*")}


def test_entries_follow_content_and_settings_not_names(tmp_path):
    root, folder = write_actions(tmp_path / "data", 1), tmp_path / "cache"
    fill(root, folder)
    before = entries(folder)
    (root / "rise/0.mp4").rename(root / "rise/renamed.mp4")
    fill(root, folder)
    assert entries(folder) == before
    encode(root / "sink/0.mp4", action("sink", seed=9))
    fill(root, folder)
    assert len(entries(folder)) == len(before) + 2
    fill(root, folder, replace(SETTINGS, flow_size=32))
    assert len(entries(folder)) == len(before) + 4  # the flow of both videos, and no frames
    assert sorted(path.name for path in root.rglob("*.*")) == ["0.mp4", "renamed.mp4"]


def test_unreadable_videos_are_listed_and_the_rest_kept(tmp_path):
    root = write_actions(tmp_path / "data", 1)
    (root / "rise/broken.mp4").write_bytes(b"x" * 500)
    encode(root / "sink/still.mp4", action("sink", frames=1))
    cache, videos = fill(root, tmp_path / "cache")
    assert [video.id for video in videos] == ["rise/0.mp4", "sink/0.mp4"]
    assert "cannot be decoded" in cache.left_out["rise/broken.mp4"]
    assert "1 frame" in cache.left_out["sink/still.mp4"]
    assert len(entries(tmp_path / "cache")) == 4


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_crashing_or_stuck_file_costs_only_that_file(fault):
    with Workers() as workers:
        with pytest.raises(UnreadableVideo, match=f"{fault}: the decoder crashed or hung"):
            workers.run(faults.read, Path(fault))
        assert workers.run(faults.read, Path("sound")) == "sound"


def test_two_runs_fill_one_cache_at_once(tmp_path):
    root = write_actions(tmp_path / "data", 3)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(fill, [root] * 2, [tmp_path / "cache"] * 2))
    for cache, videos in results:
        assert [cache.stored(video, SETTINGS, PARTS).flow.count for video in videos] == [19] * 6


@pytest.mark.parametrize("present", [[0, 1, 2], [1]])
def test_each_job_is_done_once_whichever_ranks_turn_up(tmp_path, present):
    done, keys = [], [str(n) for n in range(20)]

    def work(index):
        share_out("", keys, is_done=done.__contains__, do=done.append, locks=tmp_path, rank=Rank(index, 3))
        return len(done)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, present)) == [20] * len(present)
    assert sorted(done) == sorted(keys)


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    target = tmp_path / "file"
    target.write_text("old")
    (tmp_path / ".partial-0123abcd-file").write_text("left by a killed writer")
    with pytest.raises(OSError, match="file") as raised, atomic(target) as partial:
        partial.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert raised.value.filename == str(target)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_cache_that_will_not_fit_is_refused_up_front(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match=r"needs about .* data\.cache"):
        fill(write_actions(tmp_path / "data", 1), tmp_path / "cache")
    assert not entries(tmp_path / "cache")


def test_ranks_share_a_failure_and_a_later_run_tries_again(tmp_path, monkeypatch):
    videos, attempts = list_folder(write_actions(tmp_path / "data", 1)), []

    def hang(_, job, path, *arguments):
        attempts.append(path)
        raise UnreadableVideo(path, "it hung")

    ranks = [Cache(tmp_path / "cache", Rank(index, 3)) for index in range(3)]
    time.sleep(0.05)  # the file system's clock is coarse
    with monkeypatch.context() as patch:
        patch.setattr(Workers, "run", hang)
        assert [cache.inspect(videos) for cache in ranks] == [[]] * 3
    assert len(attempts) == 2
    assert [cache.left_out for cache in ranks] == [{"rise/0.mp4": "it hung", "sink/0.mp4": "it hung"}] * 3
    assert len(Cache(tmp_path / "cache").inspect(videos)) == 2


def test_a_worker_is_kept_when_a_later_video_needs_more_memory(tmp_path):
    def hold(_, megabytes):
        sys.held = np.ones(megabytes << 20, np.uint8)
        time.sleep(1.1 * bool(megabytes))  # loky looks once a second
        return os.getpid()

    with Workers() as workers:
        assert len({workers.run(hold, tmp_path, megabytes) for megabytes in (0, 400, 0)}) == 1


def test_the_bar_moves_while_one_video_is_cached(tmp_path, monkeypatch):
    positions = []

    class Bar(nullcontext):
        def __enter__(self):
            return SimpleNamespace(update=lambda step: positions.append(step + (positions or [0])[-1]))

    encode(tmp_path / "data/rise/long.mp4", action("rise", frames=120))
    cache = Cache(tmp_path / "cache")
    videos = cache.inspect(list_folder(tmp_path / "data"))
    monkeypatch.setattr("actionfuse.plumbing.sharing.progress_bar", lambda *_, **__: Bar())
    cache.fill(videos, replace(SETTINGS, flow_size=400), PARTS)
    assert len(positions) > 1 and positions == sorted(set(positions)) and positions[-1] == 1
