"""Each feature through each interface, on a usual input and on ten times as much. No default was chosen on these.

python benchmarks/scale.py videos RUN    one video, for a default run from hmdb10
python benchmarks/scale.py sets          300 and 3,000 clips
"""

import csv
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from jobs import timed
from measure import data_folder, print_table
from panel import write_table

from actionfuse.datamodules import read_video
from actionfuse.datamodules.catalog import find_videos
from actionfuse.recognizer import Recognizer
from serving import footage, post, serving

VIDEOS = {"4 s, 320x240": ((320, 240), 4), "40 s": ((320, 240), 40), "4 s, 1024x768": ((1024, 768), 4)}
SET_SIZES, CLIP_SECONDS = (300, 3000), 0.8
Calls = dict[str, Callable[[], object]]


def seconds_of(calls: Calls) -> dict[str, str]:
    taken = {}
    for name, call in calls.items():
        start = time.perf_counter()
        call()
        taken[name] = f"{time.perf_counter() - start:.1f}"
    return taken


def report(title: str, columns: dict[str, dict[str, str]]) -> None:
    rows = [[name, *(column[name] for column in columns.values())] for name in next(iter(columns.values()))]
    print_table(title, ["seconds", *columns], rows)


def on_a_video(run: Path, recognizer: Recognizer, port: int, video: Path) -> Calls:
    content, frames, output = video.read_bytes(), np.stack(list(read_video(video))), ("--output", video.parent / "out")

    def upload(route: str) -> None:
        status, answer = post(port, route, content)
        assert status == 200, answer

    return {
        "`actionfuse predict`": partial(timed, "predict", run, video),
        "`--timeline`": partial(timed, "predict", run, video, "--timeline"),
        "`--explain`": partial(timed, "predict", run, video, "--explain", *output),
        "`actionfuse watch`": partial(timed, "watch", run, video),
        "`Recognizer.predict`, a path": partial(recognizer.predict, video),
        "bytes": partial(recognizer.predict, content),
        "an array": partial(recognizer.predict, frames, fps=30),
        "`timeline`": partial(recognizer.timeline, video),
        "`stream`": lambda: list(recognizer.stream(iter(frames), fps=30)),
        "`explain`": partial(recognizer.explain, video, video.with_name("explained.mp4")),
        "`POST /predict`": partial(upload, "/predict"),
        "`POST /timeline`": partial(upload, "/timeline"),
    }


def videos(scratch: Path, run: str) -> None:
    originals, recognizer, columns = find_videos(data_folder() / "hmdb51_originals"), Recognizer.load(run), {}
    recognizer.predict(np.stack(list(read_video(originals[0]))))
    recognizer.timeline(originals[0])
    with serving(Path(run)) as (_, port):
        post(port, "/timeline", originals[0].read_bytes())
        for name, (size, length) in VIDEOS.items():
            video = footage(originals, scratch / "video.mp4", size, length)
            columns[name] = seconds_of(on_a_video(Path(run), recognizer, port, video))
    report("One video. Commands include their start; the others have the model loaded", columns)


def short_clips(count: int) -> list[dict[str, str]]:
    """Pieces of the suturing recordings, each within one gesture."""
    table, rows = data_folder() / "suturing" / "labels.csv", []
    for row in csv.DictReader(table.read_text(encoding="utf-8").splitlines()):
        for start in np.arange(float(row["start"]), float(row["end"]) - CLIP_SECONDS, CLIP_SECONDS):
            span = {"start": f"{start:.3f}", "end": f"{start + CLIP_SECONDS:.3f}"}
            rows.append({"path": str(table.parent / row["path"]), "label": row["label"]} | span)
    common = {row["label"] for row in rows[::200]}
    rows = [row for row in rows if row["label"] in common]
    return [rows[index] for index in np.linspace(0, len(rows) - 1, count).astype(int)]


def on_a_set(folder: Path, count: int) -> Calls:
    """Without the pretrained models, whose cost is the same for every clip and would hide the rest."""
    folder.mkdir()
    table, run, cache = write_table(folder / "clips.csv", short_clips(count)), folder / "run", folder / "cache"
    train = ("train", "recipe=frozen", "task=clips", "blocks=[idt,speeds]", f"data.root={table}", f"data.cache={cache}")
    commands = {
        "`train`, from a cold cache": (*train, f"output_dir={run}"),
        "the same command again": (*train, f"output_dir={run}"),
        "another seed, with the features cached": (*train, "seed=1", f"output_dir={folder / 'second'}"),
        "`refit`": ("refit", run, "mkl.p=1.5", f"output_dir={folder / 'refit'}"),
        "`evaluate`, on all the clips": ("evaluate", run, table, "--cache", cache),
        "`review`": ("review", run),
        "`compare`": ("compare", run, folder / "second"),
        "`export`": ("export", run, folder / "export"),
    }
    return {name: partial(timed, *arguments) for name, arguments in commands.items()}


def sets(scratch: Path) -> None:
    columns = {f"{count} clips": seconds_of(on_a_set(scratch / str(count), count)) for count in SET_SIZES}
    report(f"Clips of {CLIP_SECONDS} s, with blocks=[idt,speeds]", columns)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (videos, sets)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        raise SystemExit(__doc__)
    with TemporaryDirectory() as folder:
        jobs[sys.argv[1]](Path(folder), *sys.argv[2:])
