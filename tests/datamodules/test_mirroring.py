from dataclasses import replace

import numpy as np
import pytest

from actionfuse.datamodules import read_video
from actionfuse.datamodules.mirroring import mirror_keeps_class
from tests.support.sketches import filmed, listed, sketched, with_object
from tests.support.videos import sliding

# Where the object is at time t, in a take that is shifted by r.
PATHS = {
    "swipe": lambda t, r: (0.1 + 0.8 * t, r),
    "look and return": lambda t, r: (0.35 + 0.15 * r + 0.3 * np.sin(np.pi * t) - 0.1, 0.4),
    "circle": lambda t, r: (0.5 + 0.3 * np.cos(7 * t + 6 * r), 0.5 + 0.3 * np.sin(7 * t + 6 * r)),
    "wave on one side": lambda t, r: (0.2 * r, 0.5 + 0.3 * np.sin(9 * t + 6 * r)),
    "rest on one side": lambda t, r: (0.2 * r, r),
    "rise": lambda t, r: (r, 1 - t),
    "sink": lambda t, r: (r, t),
}


def takes(label, path, *, mirrored=False, scene=None, count=5):
    rng = np.random.default_rng([1, *label.encode()])

    def take(r, seed):
        def place(t):
            x, y = PATHS[path](t, r)
            return 1 - x if mirrored else x, y

        return sketched(filmed(place, scene=seed if scene is None else scene, seed=seed))

    return {f"{label}/{n}": take((n + rng.random()) / count, rng.integers(10**6)) for n in range(count)}


def decide(sketches):
    return mirror_keeps_class(listed(sketches), sketches)


@pytest.fixture(scope="module")
def up_and_down():
    return takes("up", "rise") | takes("down", "sink")


@pytest.mark.parametrize("scene", [None, 0])
@pytest.mark.parametrize("path", list(PATHS)[:5])
def test_a_class_and_its_mirror_image_are_named(up_and_down, path, scene):
    keeps, why = decide(
        up_and_down | takes("one", path, scene=scene) | takes("other", path, mirrored=True, scene=scene)
    )
    assert not keeps and "'one' and 'other'" in why


def test_opposite_pans_are_not_mirrored():
    steps = {"left": -1, "right": 1}
    pans = {
        f"{w}/{n}": sliding([(s * t, 0) for t in range(20)], seed=5 + n * s) for w, s in steps.items() for n in (1, 2)
    }
    assert not decide({name: sketched(frames) for name, frames in pans.items()})[0]


def test_a_still_shape_that_leans_one_way_or_the_other_is_noticed():
    def leaning(step, seed):
        frames = filmed(lambda _: (0.5, 0), scene=0, seed=seed)
        frames[:, 18:36, 48 : 48 + 24 * step : step] = frames[:, 36:54, 48 : 48 - 24 * step : -step] = 240
        return sketched(frames)

    assert not decide({f"{step}/{n}": leaning(step, n) for step in (-1, 1) for n in range(5)})[0]


def test_sides_are_noticed_when_two_people_did_everything():
    sketches = takes("a", "wave on one side", scene=0) | takes("b", "wave on one side", mirrored=True, scene=0)
    videos = [replace(video, group=str(int(video.id[-1]) % 2)) for video in listed(sketches)]
    assert not mirror_keeps_class(videos, sketches)[0]


def test_up_and_down_are_mirrored_also_beside_a_swipe_without_an_opposite(up_and_down):
    assert decide(up_and_down) == decide(up_and_down | takes("right", "swipe")) == (True, "")


def test_one_video_a_class_is_enough_for_an_answer():
    assert decide(takes("up", "rise", count=1) | takes("down", "sink", count=1))[0]


def test_real_actions_are_mirrored_until_a_small_object_crosses_them(real_data):
    rows = [line.split(",") for line in (real_data / "hmdb10.csv").read_text().splitlines() if ",train" in line]
    clips = {
        f"{label}/{n}": read_video(real_data / path)[:40, ::2, ::2] for n, (path, label, *_) in enumerate(rows[::24])
    }
    sketches = {name: sketched(frames) for name, frames in clips.items()}
    assert decide(sketches)[0]
    for n, frames in enumerate(list(clips.values())[::3]):
        crossed = with_object(frames, lambda t, n=n: (t if n % 2 else 1 - t, n / 10), n)
        sketches[f"{'right' if n % 2 else 'left'}/{n}"] = sketched(crossed)
    assert "'left' and 'right'" in decide(sketches)[1]
