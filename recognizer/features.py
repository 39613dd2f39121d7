"""Exported features: one file per source of blocks, one row per video, joined by id."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actionfuse.configs import InputError
from actionfuse.datamodules.catalog import Video
from actionfuse.plumbing.files import read_arrays, value_digest, write_arrays
from actionfuse.plumbing.sharing import Rank, share_out
from actionfuse.recognizer.run import Run, file_name

FEATURES, LOGITS = "features.", "logits."
Outputs = dict[str, np.ndarray]  # of one video, by "features.<block>" and "logits.<block>"


@dataclass(frozen=True)
class Features:
    """Rows are in the order of `ids`. A block has logits, by sorted class name, only if it was fine-tuned."""

    ids: np.ndarray
    labels: np.ndarray
    splits: np.ndarray
    groups: np.ndarray
    blocks: dict[str, np.ndarray]
    logits: dict[str, np.ndarray]


def export_features(
    run: Run,
    source: str,
    videos: Sequence[Video],
    extract: Callable[[Video], Outputs],
    *,
    version: str = "",
    rank: Rank,
    threads: int = 1,
) -> None:
    """Write `features/<source>.npz`. Every rank calls this; each video is a shard until rank 0 joins them.

    `version` names the weights, so that nothing exported from other weights is taken for finished work.
    """
    file = features_file(run, source)
    by_key = {value_digest([video.id, video.content]): video for video in videos}
    version = value_digest([version, [(key, video.label, video.split, video.group) for key, video in by_key.items()]])
    shards = run.features / f".{file.stem}-{version[:12]}"

    def shard(key: str) -> Path:
        return shards / key[:2] / key  # each write lists its folder

    def joined() -> bool:
        if not file.exists():
            return False
        with np.load(file) as arrays:
            return str(arrays["version"]) == version

    if not joined():
        share_out(
            f"Features: {source[:8]}",
            list(by_key),
            is_done=lambda key: shard(key).exists() or joined(),
            do=lambda key: write_arrays(shard(key), _finite(extract(by_key[key]), by_key[key])),
            locks=run.locks,
            rank=rank,
            threads=threads,
        )
        if rank.index == 0:
            rows = [read_arrays(shard(key)) for key in by_key]
            write_features(file, videos, {name: np.stack([row[name] for row in rows]) for name in rows[0]}, version)
    if rank.index == 0:
        shutil.rmtree(shards, ignore_errors=True)


def features_file(run: Run, source: str) -> Path:
    return run.features / f"{file_name(source)}.npz"


def write_features(file: Path, videos: Sequence[Video], outputs: Outputs, version: str = "") -> None:
    columns = {f"{name}s": [getattr(video, name) for video in videos] for name in ("id", "label", "split", "group")}
    write_arrays(file, {"version": version, **columns, **outputs})


def read_features(folder: str | Path) -> Features:
    """All that a run has exported."""
    run = Run(folder)
    files = {path: _by_id(read_arrays(path)) for path in sorted(run.features.glob("[!.]*.npz"))}
    if not files:
        raise InputError(f"There are no exported features in {run.features}")
    first = next(iter(files.values()))
    outputs: Outputs = {}
    for path, arrays in files.items():
        outputs |= arrays
        if not np.array_equal(outputs["ids"], first["ids"]):
            raise InputError(f"{path} does not hold the same videos as the files beside it.")
    columns = {name: first[name] for name in ("ids", "labels", "splits", "groups")}
    return Features(**columns, blocks=named(outputs, FEATURES), logits=named(outputs, LOGITS))


def named(outputs: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): values for name, values in outputs.items() if name.startswith(prefix)}


def _by_id(arrays: Outputs) -> Outputs:
    order = np.argsort(arrays["ids"])
    return {name: values[order] for name, values in arrays.items() if name != "version"}


def _finite(outputs: Outputs, video: Video) -> Outputs:
    for name, values in outputs.items():
        if not np.isfinite(values).all():
            raise InputError(f"The {name} of {video.id} are not finite. If training diverged, lower train.lr.")
    return outputs
