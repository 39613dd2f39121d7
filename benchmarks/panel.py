"""`recipe=frozen` with default settings beside the peer (peer.py), on each set of the panel from a cold cache.

python benchmarks/panel.py [FOLDER]     FOLDER, which must be new, keeps the runs and their caches
"""

import csv
import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import peer
from jobs import timed
from measure import data_folder, print_table

SETS = {"hmdb10": "hmdb10.csv", "dark6": "dark6.csv", "railtank": "railtank/labels.csv"}
CLIPS_A_CLASS, DRAWS = (2, 5, 16), 5
HEADER = ["", "peer, %", "ours, %", "our best block, %", "peer, s", "ours, s", "ours / peer"]

Rows = Sequence[dict[str, str]]


def read_table(name: str) -> Rows:
    table = data_folder() / SETS[name]
    rows = csv.DictReader(table.read_text(encoding="utf-8").splitlines())
    return [row | {"path": str(table.parent / row["path"])} for row in rows]


def write_table(file: Path, rows: Rows) -> Path:
    with file.open("w", encoding="utf-8", newline="") as target:
        writer = csv.DictWriter(target, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return file


def settings(folder: Path, table: Path, run: str, cache: str) -> list[str]:
    return ["recipe=frozen", f"data.root={table}", f"output_dir={folder / run}", f"data.cache={folder / cache}-cache"]


def whole_set(folder: Path, name: str) -> list[str]:
    table = data_folder() / SETS[name]
    seconds, _ = timed("train", *settings(folder, table, name, name))
    metrics = json.loads((folder / name / "metrics.json").read_text())
    start = time.perf_counter()
    theirs = float(subprocess.check_output([sys.executable, peer.__file__, table, folder / f"{name}-peer.npy"]))
    their_seconds = time.perf_counter() - start
    best = max(metrics["accuracy"][block]["mkl"] for block in metrics["blocks"])
    scores = [f"{100 * value:.1f}" for value in (theirs, metrics["final"], best)]
    return [name, *scores, f"{their_seconds:.0f}", f"{seconds:.0f}", f"{seconds / their_seconds:.2f}"]


def few_clips(folder: Path, count: int) -> list[str]:
    from actionfuse.lightning_module import configure, train

    rows, features = read_table("hmdb10"), np.load(folder / "hmdb10-peer.npy")
    labels, test = np.array([row["label"] for row in rows]), np.array([row["split"] == "test" for row in rows])
    scores = []
    for draw in range(DRAWS):
        random, name = np.random.default_rng([count, draw]), f"few-{count}-{draw}"
        pools = [np.flatnonzero((labels == label) & ~test) for label in np.unique(labels)]
        drawn = np.concatenate([random.choice(pool, count, replace=False) for pool in pools])
        table = write_table(folder / f"{name}.csv", [rows[index] for index in (*drawn, *np.flatnonzero(test))])
        run = train(configure(settings(folder, table, name, "hmdb10")))
        scores.append([peer.accuracy(features, labels, drawn, test), run.metrics["final"]])
    return [f"hmdb10, {count} clips a class", *(f"{100 * mean:.1f}" for mean in np.mean(scores, axis=0))]


def one_more_class(folder: Path, first_seconds: float) -> list[str]:
    """A tenth more videos, taken from dark6."""
    rows = read_table("hmdb10")
    added = [row | {"label": "night"} for row in read_table("dark6")[80 : 80 + len(rows) // 10]]
    seconds, _ = timed("train", *settings(folder, write_table(folder / "more.csv", [*rows, *added]), "more", "hmdb10"))
    return [
        f"hmdb10 again with a new class: {seconds / first_seconds:.0%} of the first run",
        *[""] * 4,
        f"{seconds:.0f}",
    ]


def main(folder: Path) -> None:
    table = [whole_set(folder, name) for name in SETS]
    table += [one_more_class(folder, float(table[0][5])), *(few_clips(folder, count) for count in CLIPS_A_CLASS)]
    print_table("The panel", HEADER, [row + [""] * (len(HEADER) - len(row)) for row in table])


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        kept = Path(sys.argv[1] if sys.argv[1:] else Path(scratch, "panel")).absolute()
        kept.mkdir(parents=True)
        main(kept)
