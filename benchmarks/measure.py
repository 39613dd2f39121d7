"""Side-by-side timing and the tables that the benchmarks print."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from tabulate import tabulate


def data_folder() -> Path:
    if "ACTIONFUSE_TEST_DATA" not in os.environ:
        raise SystemExit("Set ACTIONFUSE_TEST_DATA to the folder of benchmark data (docs/performance.md).")
    return Path(os.environ["ACTIONFUSE_TEST_DATA"])


def panel_clips(count: int) -> dict[str, list[Path]]:
    """By set, that many clips from all over it."""
    from actionfuse.datamodules.catalog import find_videos

    videos = {name: find_videos(data_folder() / name) for name in ("hmdb10", "dark6", "railtank", "hmdb51_originals")}
    return {name: paths[:: len(paths) // count][:count] for name, paths in videos.items()}


def hmdb10_settings() -> list[str]:
    return ["data=hmdb51", f"data.root={data_folder() / 'hmdb10'}", f"data.splits={data_folder() / 'hmdb51_splits'}"]


def best_seconds(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 3, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """Each contender's fastest round. They take turns, so that a busy moment cannot favour one of them."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, contender in contenders.items():
            start = clock()
            contender()
            best[name] = min(best[name], clock() - start)
    return best


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n{tabulate(rows, header, tablefmt='github', disable_numparse=True)}", flush=True)
