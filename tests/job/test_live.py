import json
import shutil
import socket
import subprocess
import sys
import threading
import tracemalloc
from dataclasses import astuple
from itertools import count, islice

import cv2
import numpy as np
import pytest
from jobs import PLUGIN
from streams import http, rtsp, served
from videos import action, encode

from actionfuse.configs import InputError
from actionfuse.datamodules import read_video
from actionfuse.kernels import MKLClassifier
from actionfuse.recognizer import Recognizer, Run, live, live_sources
from actionfuse.recognizer.live_sources import Feed

WINDOW = 2 / 3
IMAGES = [image for name in ("rise", "sink") for n in range(3) for image in action(name, seed=50 + n)]
EVENTS = [("rise", 0, 2), ("sink", 2, 4)]


@pytest.fixture(scope="module")
def sure_run(finished, tmp_path_factory):
    """It is never unsure, as a run of 22 videos otherwise is of some of these windows."""
    run = Run(shutil.copytree(finished.folder, tmp_path_factory.mktemp("sure") / "run"))
    classifier = MKLClassifier.load(run.classifier_file)
    classifier.novelty_ = None
    classifier.save(run.classifier_file)
    return run.folder


@pytest.fixture(scope="module")
def recognizer(sure_run):
    return Recognizer.load(sure_run, plugins=[PLUGIN], device="cpu")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("live") / "clip.ts", IMAGES, options={"bf": "0", "qp": "12"})


@pytest.fixture(autouse=True)
def keeps_up(monkeypatch):
    """Whatever else the machine is doing."""
    monkeypatch.setattr(live, "MOST_WAITING", 100)


def brief(events):
    return [(event.label, round(event.start, 1), round(event.end, 1)) for event in events]


def test_frames_give_the_timeline_of_their_file_and_each_event_as_it_ends(recognizer, tmp_path):
    path, taken = encode(tmp_path / "clip.mp4", IMAGES + IMAGES[-5:]), count()

    def frames():
        buffer = np.empty_like(IMAGES[0])  # as a camera's driver does
        for image, _ in zip(read_video(path), taken, strict=False):
            buffer[:] = image
            yield buffer

    events = recognizer.stream(frames(), fps=30, window=WINDOW)
    first = next(events)
    assert next(taken) == 4 * 20 + 1
    found, expected = [first, *events], recognizer.timeline(path, window=WINDOW)
    assert brief(found) == brief(expected) == [("rise", 0, 2), ("sink", 2, 4.2)]
    assert astuple(first) == pytest.approx(astuple(expected[0]), abs=1e-3)


def test_an_http_stream_is_resumed_after_a_break_and_given_up_in_the_end(recognizer, clip, caplog):
    found, content = [], clip.read_bytes()
    with served(http(content, content)) as address, pytest.raises(InputError, match="did not come back") as error:
        found.extend(recognizer.stream(f"http://me:secret@{address}/", window=WINDOW, reconnect=0.1))
    assert brief(found[:2]) == EVENTS and [event.label for event in found[2:]] == ["rise", "sink"]
    assert found[2].start > found[1].end and found[3].end - found[2].start == pytest.approx(4)
    assert caplog.text.count("Reconnecting") == 2 and "secret" not in caplog.text + str(error.value)


def test_a_stream_that_falls_silent_counts_as_broken(recognizer, clip, monkeypatch, caplog):
    monkeypatch.setattr(live_sources, "SILENCE", 0.5)
    send = http(clip.read_bytes())
    with served(lambda reader, writer: (send(reader, writer), reader.read())) as address:
        found = list(recognizer.stream(f"http://{address}/", window=WINDOW, reconnect=0))
    assert [event.label for event in found] == ["rise", "sink"] and "sends nothing" in caplog.text


def test_a_file_on_a_server_is_not_played_again(recognizer, clip, caplog):
    content = clip.read_bytes()
    with served(http(content, content, headers=f"Content-Length: {len(content)}")) as address:
        assert brief(recognizer.stream(f"http://{address}/", window=WINDOW, reconnect=0.1)) == EVENTS
    assert not caplog.text


def test_rtsp(recognizer, clip):
    with served(rtsp(clip)) as address:
        assert brief(recognizer.stream(f"rtsp://{address}/", window=WINDOW, reconnect=0)) == EVENTS


def test_motion_jpeg(recognizer):
    pictures = (cv2.imencode(".jpg", image[..., ::-1])[1].tobytes() for image in IMAGES)
    body = b"".join(
        b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(p), p) for p in pictures
    )
    with served(http(body, headers="Content-Type: multipart/x-mixed-replace;boundary=x")) as address:
        assert brief(recognizer.stream(f"http://{address}/", fps=30, window=WINDOW, reconnect=0)) == EVENTS


def test_a_camera_is_timed_by_the_clock_and_released(recognizer, monkeypatch):
    class Camera:
        shown, released = 0, False

        def read(self):
            Camera.shown += 1
            return (True, IMAGES[self.shown - 1][..., ::-1].copy()) if self.shown <= len(IMAGES) else (False, None)

        def release(self):
            Camera.released = True

    monkeypatch.setattr(cv2, "VideoCapture", {3: Camera()}.__getitem__)
    monkeypatch.setattr(live_sources, "time", type("Clock", (), {"monotonic": lambda: Camera.shown / 30}))
    assert brief(recognizer.stream("3", window=WINDOW, reconnect=0)) == EVENTS and Camera.released


def test_watch_reads_standard_input(sure_run, clip):
    code = "from actionfuse.recognizer import live; live.MOST_WAITING = 9\n"
    code += "from actionfuse.cli.main import main; exit(main())"
    command = [sys.executable, "-c", code, "watch", sure_run, "-", "--json", "--plugin", PLUGIN]
    result = subprocess.run([*command, f"--window={WINDOW}"], input=clip.read_bytes(), capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["label"], round(line["start"], 1), round(line["end"], 1)) for line in lines] == EVENTS


@pytest.mark.parametrize(("lead", "kept"), [(0, [0, 8, 9]), (60, list(range(10)))])
def test_windows_are_dropped_aloud_only_when_the_clock_has_caught_up(lead, kept, monkeypatch, caplog):
    monkeypatch.setattr(live, "MOST_WAITING", 2)
    feed, began, ended = Feed([], 30, 64, 0), threading.Event(), threading.Event()
    feed.lead = lambda seconds: lead

    def windows():
        for start in range(10):
            yield live.Window(start, start + 1, None, 0)
            began.wait(30)
        ended.set()

    taken = live.keeping_up(windows(), feed)
    first = next(taken)
    began.set()
    assert lead or ended.wait(30)
    assert [window.start for window in (first, *taken)] == kept
    assert ("dropped 7 windows" in caplog.text) == (not lead)


def test_memory_does_not_grow_with_an_event_that_never_ends():
    sizes = []

    def label(images, rate):
        sizes.append(tracemalloc.get_traced_memory()[0])
        return "rest", 0.75

    feed = Feed((IMAGES[0] for _ in range(4000)), 30, 64, 0)
    tracemalloc.start()
    try:
        [event] = live.events(live.windows_of(feed, 1 / 3, 30), label)
    finally:
        tracemalloc.stop()
    assert astuple(event) == pytest.approx((0, 4000 / 30, "rest", 0.75))
    assert sizes[-1] - sizes[10] < 5 * IMAGES[0].nbytes


def test_an_interrupt_gives_the_event_in_progress(recognizer):
    def frames():
        yield from IMAGES[:45]
        raise KeyboardInterrupt

    events = recognizer.stream(frames(), fps=30, window=WINDOW)
    assert brief(islice(events, 1)) == [("rise", 0, 1.3)]
    with pytest.raises(KeyboardInterrupt):
        next(events)


def test_bad_sources_are_refused(recognizer):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for source, options, message in [
            (IMAGES, {}, "give their rate"),
            (IMAGES, {"fps": 30, "window": 0}, "window must be"),
            ([IMAGES[0] / 255], {"fps": 30}, r"not float64 \(48, 64, 3\)"),
            ([], {"fps": 30}, "gives no frames"),
            ("absent.mp4", {}, "no file, camera number"),
            (f"http://127.0.0.1:{deaf.getsockname()[1]}/", {}, "Connection refused"),
        ]:
            with pytest.raises(InputError, match=message):
                list(recognizer.stream(source, **options))
