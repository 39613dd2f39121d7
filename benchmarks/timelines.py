"""Timelines with `recipe=frozen` and its defaults: python benchmarks/timelines.py suturing|joined|speed|memory [FOLDER]

FOLDER keeps the recordings that are made, the cache and the runs. `speed` and `memory` follow `suturing`.
"""

import csv
import json
import random
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import cv2
import psutil
from measure import data_folder, print_table

from actionfuse.configs import compose
from actionfuse.datamodules.decoding import decode, read_header
from actionfuse.lightning_module import train
from actionfuse.results.text import percent
from actionfuse.run_folder.run import Run
from actionfuse.timelines.scores import Comparison, score_timelines
from actionfuse.timelines.segments import Segment

CHOSEN_ON, KEPT_APART = "BCDE", "FGHI"
BACKGROUND = ("walk", "run")
RECORDINGS = {"train": 10, "test": 4}
HEADER = ["", "frame accuracy", "edit", "F1@10", "F1@25", "F1@50", "false alarms an hour", "background as action"]

Row = dict[str, Any]


def read_rows(file: Path) -> list[Row]:
    return list(csv.DictReader(file.read_text().splitlines()))


def write_rows(file: Path, rows: Sequence[Row]) -> Path:
    with file.open("w", newline="") as table:
        writer = csv.DictWriter(table, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return file


def settings(folder: Path, labels: Path, name: str, *more: str) -> list[str]:
    places = [f"data.root={labels}", f"data.cache={folder / 'cache'}", f"output_dir={folder / 'runs' / name}"]
    return ["recipe=frozen", "task=timeline", *places, *more]


def tested(run: Run) -> list[Comparison]:
    return [
        Comparison(**each | {side: [Segment(**s) for s in each[side]] for side in ("truth", "predicted")})
        for each in json.loads(run.timelines_file.read_text())
    ]


def figures(title: str, scores: Row) -> list[str]:
    shares = [scores["frame_accuracy"], scores["edit"], *scores["f1"].values()]
    alarms = f"{scores['false_alarms_per_hour']:.0f}"
    return [title, *map(percent, shares), alarms, percent(scores["background_as_action"])]


def suturing(folder: Path, surgeons: str = CHOSEN_ON + KEPT_APART) -> None:
    data = data_folder() / "suturing"
    rows = [row | {"path": data / row["path"]} for row in read_rows(data / "labels.csv")]
    left_out = {}
    for surgeon in surgeons:
        split = [row | {"split": "test" if row["group"] == surgeon else "train"} for row in rows]
        labels = write_rows(folder / f"{surgeon}.csv", split)
        run = train(compose(settings(folder, labels, surgeon, "data.gaps=ignore")))
        left_out[surgeon] = tested(run)
    sets = {name: name for name in surgeons} | {"chosen on": CHOSEN_ON, "kept apart": KEPT_APART, "all": surgeons}
    table = []
    for title, names in sets.items():
        if set(names) <= set(surgeons):
            timelines = [each for name in names for each in left_out[name]]
            table.append(figures(title, score_timelines(timelines, run.record.classes, ignore_gaps=True)))
    print_table("Suturing, one surgeon left out at a time", HEADER, table)


def join(clips: Sequence[Row], file: Path) -> list[Row]:
    """The clips one after another, at 320x240 and 30 frames/s, and the segments of those that are no background."""
    marks, frames = [], 0
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "ultrafast", "crf": "23", "threads": "1", "g": "60"})
        stream.cctx.width, stream.cctx.height = 320, 240
        for clip in clips:
            first = frames
            for frame in decode(data_folder() / clip["path"]):
                image = av.VideoFrame.from_ndarray(cv2.resize(frame.image(), (320, 240)), "rgb24")
                container.mux(stream.encode(image))
                frames += 1
            mark = {"path": file.name, "label": clip["label"], "split": clip["split"]}
            marks.append(mark | {"start": first / 30, "end": frames / 30})
        container.mux(stream.encode())
    return [mark for mark in marks if mark["label"] not in BACKGROUND]


def joined_labels(folder: Path) -> Path:
    """The clips of one source video are in one recording, in random order."""
    labels, marks = folder / "joined" / "labels.csv", []
    if labels.exists():
        return labels
    labels.parent.mkdir(exist_ok=True)
    for split, count in RECORDINGS.items():
        clips, draw = (
            [row for row in read_rows(data_folder() / "hmdb10.csv") if row["split"] == split],
            random.Random(0),
        )
        source = {clip["path"]: re.sub(f"_{clip['label']}_.*", "", Path(clip["path"]).name) for clip in clips}
        order = sorted(set(source.values()))
        draw.shuffle(order)
        for number in range(count):
            own = [clip for clip in clips if source[clip["path"]] in order[number::count]]
            draw.shuffle(own)
            marks += join(own, labels.with_name(f"{split}-{number}.mp4"))
    return write_rows(labels, marks)


def joined(folder: Path) -> None:
    run = train(compose(settings(folder, joined_labels(folder), "joined")))
    print_table("Recordings joined from hmdb10's clips", HEADER, [figures("test", run.metrics["timeline"])])


def repeated(source: Path, times: int, file: Path) -> Path:
    """Without encoding anew."""
    with av.open(str(file), "w") as copy:
        for turn in range(times):
            with av.open(str(source)) as original:
                video = original.streams.video[0]
                stream = copy.streams[0] if turn else copy.add_stream_from_template(video)
                for packet in original.demux(video):
                    if packet.size:
                        packet.pts, packet.dts = (t + turn * video.duration for t in (packet.pts, packet.dts))
                        packet.stream = stream
                        copy.mux(packet)
    return file


def measured(title: str, playback: float, *arguments: object) -> list[str]:
    """A command's time, and the most memory that it and its workers held at once."""
    program = "import sys; from actionfuse.cli.main import main; sys.exit(main())"
    start, peak, cpu = time.perf_counter(), 0, {}
    with psutil.Popen(
        [sys.executable, "-P", "-c", program, *map(str, arguments)], stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
                cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            time.sleep(0.1)
    seconds = time.perf_counter() - start
    assert process.returncode == 0
    costs = [f"{seconds:.0f}", f"{sum(cpu.values()):.0f}", f"{playback / seconds:.0f}x", f"{peak / 1e9:.2f}"]
    return [title, f"{playback / 60:.1f}", *costs]


def print_costs(title: str, rows: Sequence[Sequence[str]]) -> None:
    print_table(title, ["", "minutes of video", "seconds", "CPU seconds", "against playback", "GB"], rows)


def labelling(folder: Path, times: int) -> list[str]:
    video = repeated(data_folder() / "suturing/B002.mp4", times, folder / "repeated.mp4")
    return measured("predict", read_header(video).seconds, "predict", folder / "runs/B", video, "--timeline")


def speed(folder: Path) -> None:
    """From an empty cache to the scores of all recordings and the final model."""
    data, cold = data_folder() / "suturing", folder / "cold"
    shutil.rmtree(cold, ignore_errors=True)
    playback = sum(read_header(video).seconds for video in data.glob("*.mp4"))
    training = measured("train", playback, "train", *settings(cold, data / "labels.csv", "all", "data.gaps=ignore"))
    print_costs("Speed", [training, labelling(folder, 1), labelling(folder, 10)])


def memory(folder: Path, hours: float = 10) -> None:
    """Every suturing recording, repeated until they come to `hours`."""
    data, long = data_folder() / "suturing", folder / "long"
    long.mkdir(exist_ok=True)
    lengths = {video.name: read_header(video).seconds for video in data.glob("*.mp4")}
    times, marks = -int(-3600 * hours // sum(lengths.values())), []
    for name in lengths:
        repeated(data / name, times, long / name)
    for row in read_rows(data / "labels.csv"):
        shifts = (turn * lengths[row["path"]] for turn in range(times))
        marks += [row | {edge: float(row[edge]) + shift for edge in ("start", "end")} for shift in shifts]
    arguments = settings(folder, write_rows(long / "labels.csv", marks), "long")
    print_costs("Memory", [measured("train", times * sum(lengths.values()), "train", *arguments)])


if __name__ == "__main__":
    place = Path(sys.argv[2] if sys.argv[2:] else "build/benchmark-timelines").absolute()
    place.mkdir(parents=True, exist_ok=True)
    {"suturing": suturing, "joined": joined, "speed": speed, "memory": memory}[sys.argv[1]](place)
