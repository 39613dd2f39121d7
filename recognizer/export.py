"""A copy of a run that holds only what prediction needs, and nothing that names its videos or their machine."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

from actionfuse.kernels import MKLClassifier
from actionfuse.kernels.model_file import FORMAT
from actionfuse.kernels.storage import read_state, write_state
from actionfuse.plumbing.errors import InputError, as_input_error
from actionfuse.plumbing.files import naming_damage, write_json
from actionfuse.plumbing.plugins import load_plugins
from actionfuse.run_folder.identity import DATA_PLACES, PLACES
from actionfuse.run_folder.run import Run
from actionfuse.timelines.model import TimelineModel

TRAINING_ONLY = (*PLACES, "backbone", "stages", "train", "trainer", "mkl")
SCORES = ("n_test", "final", "interval", "balanced_accuracy", "chance", "per_class")


def export_run(run: Run, folder: Path, plugins: Sequence[str | Path] = ()) -> Run:
    """Write the export to `folder`, which must be new or empty. It is whole or absent."""
    folder = folder.expanduser().absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Export to a new folder.")
    with as_input_error():
        load_plugins(plugins)
    model = TimelineModel.load(run.models) if run.is_timeline else None
    with naming_damage(run.classifier_file):
        needed = model.blocks if model else MKLClassifier.load(run.classifier_file).blocks_needed_
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
        small = Run(Path(scratch, "run"))
        small.models.mkdir(parents=True)
        entries, names = [], {block: _placeless(block) for block in run.record.blocks}
        if len(set(names.values())) < len(names):
            names = {block: f"{name}-{n}" if name != block else name for n, (block, name) in enumerate(names.items())}
        for extractor in run.extractors(needed):
            extractor.keep_only(needed)
            exported = extractor.export(run.models, small.models, names)
            entries.append({"kind": exported.kind, "blocks": exported.blocks, "settings": exported.settings()})
        blocks = [block for entry in entries for block in entry["blocks"]]
        digests = {name: digest for name, digest in run.record.inputs.items() if name.startswith("plugin ")}
        private: dict[str, Any] = {"inputs": digests, "contents": {}, "videos": {}, "left_out": {}, "notes": []}
        # Digests alone let `evaluate` own up to videos that the model has seen.
        seen, config = sorted(run.learnt_from()), _settings(run.record.config, blocks)
        small.start(replace(run.record, **private, inherited=seen, config=config, blocks=blocks, extractors=entries))
        if model:
            model.renamed(names).save(small.models)
        else:
            version, state = read_state(run.classifier_file, FORMAT)
            write_state(small.classifier_file, version, _renamed(state, names))
        scores = {name: value for name, value in run.metrics.items() if name in SCORES}
        write_json(small.metrics_file, scores | {"blocks_used": blocks, "exported": True})
        if folder.exists():  # it may be the working directory, or a mounted volume
            for path in sorted(small.folder.iterdir(), key=lambda path: path == small.record_file):
                shutil.move(path, folder)
        else:
            small.folder.rename(folder)
    return Run(folder)


def _placeless(block: str) -> str:
    """A block may be named after a model's folder, as in hf:/home/me/model."""
    kind, colon, source = block.partition(":")
    return f"{kind}:{PurePath(source).name}" if colon else block


def _settings(config: Mapping[str, Any], blocks: Sequence[str]) -> dict[str, Any]:
    """Without all that can hold a path. Each extractor has its own settings, so prediction misses none of it."""
    return {name: value for name, value in config.items() if name not in TRAINING_ONLY} | {
        "data": {
            name: value
            for name, value in config["data"].items()
            if name not in (*DATA_PLACES, "split", "group_pattern")
        },
        "blocks": [block for block in blocks if block not in config["features"]],
        "features": {name: PurePath(file).name for name, file in config["features"].items() if name in blocks},
        "plugins": [PurePath(file).name for file in config["plugins"]],
    }


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if not isinstance(value, dict):
        return value
    return {names.get(key, key): _renamed(item, names) for key, item in value.items()}
