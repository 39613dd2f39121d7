"""A finished run at work: its export, the first label, a clip, a live stream and the server.

python benchmarks/serving.py RUN [UPLOADS [STREAM_SECONDS]]    on a default run from hmdb10; 1000 and 60 by default
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
import psutil
from measure import data_folder, print_table

from actionfuse.datamodules import read_video
from actionfuse.datamodules.catalog import find_videos
from actionfuse.datamodules.encoding import write_video
from actionfuse.recognizer import Prediction, Recognizer

ACTIONFUSE = [sys.executable, str(Path(sys.executable).with_name("actionfuse"))]
CLIENTS, DISTINCT, ROUNDS = 8, 30, 3
Row = tuple[str, str, str]


def started(*arguments: object, **options: object) -> psutil.Popen:
    return psutil.Popen([*ACTIONFUSE, *map(str, arguments)], stdout=subprocess.PIPE, **options)


@contextmanager
def serving(run: Path) -> Iterator[tuple[psutil.Popen, int]]:
    with started("serve", run, "--port=0") as server:
        try:
            yield server, int(server.stdout.readline().rpartition(b":")[2])
        finally:
            server.terminate()


def post(port: int, route: str, content: bytes) -> tuple[int, dict]:
    head = b'--edge\r\nContent-Disposition: form-data; name="video"; filename="clip"\r\n\r\n'
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        kind = {"Content-Type": "multipart/form-data; boundary=edge"}
        connection.request("POST", route, head + content + b"\r\n--edge--\r\n", kind)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def megabytes(process: psutil.Popen) -> float:
    return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]) / 1e6


def footage(videos: Sequence[Path], path: Path, size: tuple[int, int], seconds: float) -> Path:
    images = (cv2.resize(image, size) for video in cycle(videos) for image in read_video(video))
    write_video(path, islice(images, round(30 * seconds)), 30)
    return path


def first_label(run: Path, clip: Path) -> Row:
    ours, theirs = [], []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        with started("predict", run, clip) as process:
            assert process.stdout.readline()
            ours.append(time.perf_counter() - start)
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import torch, timm"], check=True)
        theirs.append(time.perf_counter() - start)
    found = f"{min(ours):.2f} s, {min(ours) / min(theirs):.2f} times `import torch, timm` ({min(theirs):.2f} s)"
    return "first label of the export", found, "1.5 times"


def one_clip(recognizer: Recognizer, clip: Path) -> Row:
    seconds = []
    for _ in range(10):
        start = time.perf_counter()
        recognizer.predict(clip)
        seconds.append(time.perf_counter() - start)
    return "3 s at 320x240, model loaded", f"{statistics.median(seconds[1:]):.2f} s (median of 9)", "0.6 s"


def watching(run: Path, video: Path) -> Row:
    """The stream is piped in at the pace of a camera."""
    with started("watch", run, "-", "--json", stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        start, busy, sizes = time.perf_counter(), sum(process.cpu_times()[:2]), []
        with av.open(str(video)) as source, av.open(process.stdin, "w", "mpegts") as pipe:
            stream = pipe.add_stream_from_template(source.streams.video[0])
            for index, packet in enumerate(packet for packet in source.demux(video=0) if packet.size):
                time.sleep(max(0, start + index / 30 - time.perf_counter()))
                packet.stream = stream
                pipe.mux(packet)
                sizes += [megabytes(process)] if index % 30 == 29 else []
        cores = (sum(process.cpu_times()[:2]) - busy) / (time.perf_counter() - start)
        lines, complaints = process.communicate()
    length, end = (index + 1) / 30, json.loads(lines.splitlines()[-1])["end"]
    found = (
        f"{end:.0f} of {length:.0f} s labelled on {cores:.2f} cores, {sizes[len(sizes) // 4]:.0f} to {sizes[-1]:.0f} MB"
    )
    return "`watch`, 720p at 30 frames/s", f"{found}; {complaints.decode().strip() or 'nothing dropped'}", "keeps up"


def uploads(run: Path, recognizer: Recognizer, videos: Sequence[Path], count: int) -> list[Row]:
    good = [video.read_bytes() for video in videos]
    bad = [b"", b"not a video", good[0][:40], np.random.default_rng(0).bytes(100_000)]
    contents = [bad[n // 10 % len(bad)] if n % 10 == 9 else good[n % len(good)] for n in range(count)]
    warming = contents[:CLIENTS]
    list(recognizer.predict_many(warming))
    start = time.perf_counter()
    expected = list(recognizer.predict_many(contents))
    direct = count / (time.perf_counter() - start)

    def upload(content: bytes) -> tuple[int, dict, float]:
        return *post(port, "/predict", content), megabytes(server)

    with serving(run) as (server, port), ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(upload, warming))
        start = time.perf_counter()
        answers = list(clients.map(upload, contents))
        served = count / (time.perf_counter() - start)
    right = sum(
        status == 200 and all(abs(answer["probabilities"][name] - p) < 1e-3 for name, p in truth.probabilities.items())
        if isinstance(truth, Prediction)
        else status == 422
        for (status, answer, _), truth in zip(answers, expected, strict=True)
    )
    fifths = [f"{np.median(part):.0f}" for part in np.array_split([size for *_, size in answers], 5)]
    return [
        (f"uploads from {CLIENTS} clients, a tenth bad", f"{right} of {count} answered rightly", "all"),
        ("the server's memory, by fifths", f"{', '.join(fifths)} MB", "flat"),
        ("its throughput", f"{served:.2f}/s, {served / direct:.0%} of `predict_many` ({direct:.2f}/s)", "85%"),
    ]


def main(run: str, count: str = "1000", seconds: str = "60") -> None:
    every = find_videos(data_folder() / "hmdb10")
    videos = every[:: len(every) // DISTINCT]
    with TemporaryDirectory() as scratch:
        small = Path(scratch, "export")
        subprocess.run([*ACTIONFUSE, "export", run, small], check=True)
        size = sum(file.stat().st_size for file in small.rglob("*") if file.is_file()) / 1e6
        clip = footage(videos, Path(scratch, "clip.mp4"), (320, 240), 3)
        rows = [("the export", f"{size:.0f} MB", "350 MB"), first_label(small, clip)]
        rows.append(watching(small, footage(videos, Path(scratch, "720p.mp4"), (1280, 720), float(seconds))))
        recognizer = Recognizer.load(small)
        rows += [one_clip(recognizer, clip), *uploads(small, recognizer, videos, int(count))]
    print_table(f"A run at work, with {', '.join(recognizer.run.record.blocks)}", ["what", "measured", "goal"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
