"""Whole commands as users give them: wall time, peak memory and accuracy.

python benchmarks/jobs.py demo            `make train` from a cold cache, with numba's cache cold too
python benchmarks/jobs.py hmdb10 ARGS...  split 1 of hmdb10 from a cold cache, such as recipe=frozen
python benchmarks/jobs.py long RUN        labelling a 30-minute 1080p video, and caching it
python benchmarks/jobs.py phone           a phone's folder beside as many seconds of hmdb10
python benchmarks/jobs.py classes         400 classes of 3 videos each
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
import psutil
from measure import data_folder, hmdb10_settings, print_table

from actionfuse.datamodules import read_video
from actionfuse.datamodules.catalog import find_videos
from actionfuse.datamodules.decoding import decode, read_header

HEADER = ["command", "seconds", "peak GB"]
ACTIONFUSE = [sys.executable, str(Path(sys.executable).with_name("actionfuse"))]


def timed(*arguments: object, status: int = 0, **variables: str) -> tuple[float, float]:
    """Seconds, and the peak of the memory of the process and its children together, in GB."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([*ACTIONFUSE, *map(str, arguments)], env=os.environ | variables, stdout=sys.stderr)
    while True:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        with suppress(psutil.TimeoutExpired):
            if (found := process.wait(0.2)) != status:
                raise subprocess.CalledProcessError(found, arguments)
            return time.perf_counter() - start, peak / 1e9


def row(title: str, *arguments: object, **options: object) -> list[str]:
    return [title, *(f"{value:.1f}" for value in timed(*arguments, **options))]


def cold(scratch: Path, name: str = "run") -> list[str]:
    return [f"data.cache={scratch / f'{name}-cache'}", f"output_dir={scratch / name}"]


def hmdb10_clips() -> list[Path]:
    return find_videos(data_folder() / "hmdb10")


def training(scratch: Path, title: str, *arguments: str, **variables: str) -> None:
    cells = row(title, "train", *cold(scratch), *arguments, **variables)
    folder = dict(argument.split("=", 1) for argument in [*cold(scratch), *arguments])["output_dir"]
    metrics = json.loads(Path(folder, "metrics.json").read_text())
    print_table("From a cold cache", [*HEADER, "final"], [[*cells, f"{metrics['final']:.1%}"]])


def demo(scratch: Path) -> None:
    training(scratch, "make train", "backbone=t_resnet", NUMBA_CACHE_DIR=str(scratch / "numba"))


def hmdb10(scratch: Path, *arguments: str) -> None:
    training(scratch, " ".join(arguments), *hmdb10_settings(), *arguments)


def long(scratch: Path, run: str) -> None:
    piece, video = scratch / "piece.mp4", scratch / "long.mp4"
    enlarge(hmdb10_clips()[0], piece, (1920, 1080), fps=30, seconds=10)
    with av.open(str(video), "w") as target:
        for repeat in range(180):
            with av.open(str(piece)) as source:
                stream = target.streams.video[0] if repeat else target.add_stream_from_template(source.streams.video[0])
                for packet in source.demux():
                    if packet.dts is not None:
                        shift = int(10 * repeat / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        target.mux(packet)
    (scratch / "long.csv").write_text(f"path,label\n{video},{hmdb10_clips()[0].parent.name}\n")
    cells = row("evaluate: cached, then labelled", "evaluate", run, scratch / "long.csv", "--cache", scratch / "cache")
    print_table("A 30-minute 1080p video", HEADER, [cells])


def phone(scratch: Path) -> None:
    clips, root = hmdb10_clips(), scratch / "phone"
    for number, source in enumerate(clips[:5] + clips[100:103]):
        size, fps = (1920, 1080)[:: 1 if number % 2 else -1], 60 if number % 3 == 0 else 30
        enlarge(source, root / source.parent.name / f"IMG_{number}.MOV", size, fps=fps, seconds=20)
    small = clips[:: len(clips) // 70]
    rows = []
    for name, videos, data in (
        ("phone", find_videos(root), root),
        ("hmdb10", small, write_table(scratch / "a.csv", small)),
    ):
        seconds, start = sum(read_header(path).seconds for path in videos), time.perf_counter()
        for path in videos:
            sum(1 for _ in decode(path))
        decoding = (time.perf_counter() - start) / psutil.cpu_count()
        wall, peak = timed("train", f"data.root={data}", *cold(scratch, f"{name}-run"))
        rows.append(
            [
                name,
                len(videos),
                *(f"{x:.1f}" for x in (seconds, wall, decoding, peak)),
                f"{(wall - decoding) / seconds:.2f}",
            ]
        )
    print_table(
        "Default settings", ["", "videos", "video, s", "run, s", "decoding, s", "peak GB", "s per s of video"], rows
    )


def classes(scratch: Path) -> None:
    """Each clip is a class, and its thirds are the videos. The networks are small, so that all else stands out."""
    lines = ["path,label,split,start,end"]
    for label, path in enumerate(hmdb10_clips()[:400]):
        third = read_header(path).seconds / 3
        for part, split in enumerate(("train", "test", "train")):
            lines.append(f'"{path}",{label},{split},{part * third},{(part + 1) * third}')
    (table := scratch / "classes.csv").write_text("\n".join(lines), encoding="utf-8")
    small = ["recipe=frozen", "blocks=[rgb,flow]", "backbone.rgb_depth=18", "backbone.flow_depth=18", "test.clips=1"]
    training(scratch, "400 classes, 1,200 videos", f"data.root={table}", *small)


def write_table(file: Path, videos: list[Path]) -> Path:
    file.write_text("path,label\n" + "".join(f'"{path}",{path.parent.name}\n' for path in videos), encoding="utf-8")
    return file


def enlarge(source: Path, target: Path, size: tuple[int, int], *, fps: int, seconds: int) -> None:
    """A real clip, played back and forth at a phone's size."""
    frames = [
        av.VideoFrame.from_ndarray(cv2.resize(image, size), "rgb24").reformat(format="yuv420p")
        for image in read_video(source)
    ]
    target.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(target), "w") as container:
        stream = container.add_stream("libx264", fps, {"preset": "ultrafast"})
        stream.cctx.width, stream.cctx.height = size
        order = np.repeat([*range(len(frames)), *range(len(frames) - 2, 0, -1)], fps // 30)
        for number, index in enumerate(islice(cycle(order), fps * seconds)):
            frames[index].pts = number
            container.mux(stream.encode(frames[index]))
        container.mux(stream.encode())


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (demo, hmdb10, long, phone, classes)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        raise SystemExit(__doc__)
    with TemporaryDirectory() as folder:
        jobs[sys.argv[1]](Path(folder), *sys.argv[2:])
