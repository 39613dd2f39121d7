"""Exported features: one file per extractor, one row per video, joined by id."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from actionfuse.configs import InputError
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.recording import Recording
from actionfuse.extractors.base import FEATURES, LOGITS, Extractor, Outputs, file_name
from actionfuse.extractors.feature_cache import rows_of
from actionfuse.plumbing.files import naming_damage, read_arrays, write_arrays
from actionfuse.plumbing.sharing import Rank
from actionfuse.run_folder.formats import format_1_traits
from actionfuse.run_folder.run import Run

COLUMNS = ("ids", "labels", "splits", "groups")


@dataclass(frozen=True)
class Traits:
    """What the fusion needs to know of a block. `seconds` is its cost on all videos, where that was measured."""

    kernel: str
    scaling: str
    prior: float
    saw_training: bool
    seconds: float | None


@dataclass(frozen=True)
class Features:
    """Rows are in the order of `ids`. A block has logits, by sorted class name, only if it was fine-tuned."""

    ids: np.ndarray
    labels: np.ndarray
    splits: np.ndarray
    groups: np.ndarray
    blocks: dict[str, np.ndarray]
    logits: dict[str, np.ndarray]
    traits: dict[str, Traits]


def export_features(
    run: Run, extractor: Extractor, videos: Sequence[Video], recordings: Mapping[str, Recording], rank: Rank
) -> None:
    """Every rank calls this and computes its share of what the cache lacks. Rank 0 then writes the run's file."""
    outputs, seconds = rows_of(extractor, {video.id: recordings[video.id] for video in videos}, rank)
    if rank.index == 0:
        common = {"kernel": extractor.kernel, "scaling": extractor.scaling, "seconds": seconds / len(extractor.blocks)}
        common["prior"] = extractor.prior
        traits = {block: common | {"saw_training": extractor.saw_training(block)} for block in extractor.blocks}
        columns = {column: [getattr(video, column[:-1]) for video in videos] for column in COLUMNS}
        write_arrays(features_file(run, extractor), {"traits": json.dumps(traits), **columns, **outputs})


def features_file(run: Run, extractor: Extractor) -> Path:
    return run.features / f"{file_name(extractor.title)}.npz"


def read_features(folder: str | Path) -> Features:
    """All that the run in `folder` has exported: by block, (videos, d) in the order of `ids`."""
    run = Run(folder)
    run.check_whole()
    outputs: Outputs = {}
    traits: dict[str, Traits] = {}
    for path in sorted(run.features.glob("[!.]*.npz")):
        with naming_damage(path):
            arrays = read_arrays(path)
            traits |= {block: Traits(**values) for block, values in _traits(arrays).items()}
            order = np.argsort(arrays["ids"])
            if "ids" in outputs and not np.array_equal(arrays["ids"][order], outputs["ids"]):
                raise InputError(f"{path} does not hold the same videos as the files beside it.")
            outputs |= {name: values[order] for name, values in arrays.items() if values.ndim}
    if not outputs:
        raise InputError(f"There are no exported features in {run.features}")
    columns = {name: outputs[name] for name in COLUMNS}
    return Features(**columns, blocks=named(outputs, FEATURES), logits=named(outputs, LOGITS), traits=traits)


def named(outputs: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): values for name, values in outputs.items() if name.startswith(prefix)}


def _traits(arrays: Outputs) -> dict[str, dict[str, Any]]:
    if "traits" in arrays:
        return json.loads(str(arrays["traits"]))
    return {block: format_1_traits(block, LOGITS + block in arrays) for block in named(arrays, FEATURES)}
