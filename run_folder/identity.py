"""What makes two commands the same run: the settings and inputs that can change its results."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from actionfuse.configs import Config, InputError
from actionfuse.run_folder.run import Run

# Where things are and how fast they go may change between one attempt and the next; files count by their content.
PLACES = ("output_dir", "plugins", "features", "folders", "init_from", "reuse_stages")
DATA_PLACES = ("root", "splits", "cache", "workers")
TRAINER_LOGISTICS = (
    *("accelerator", "benchmark", "callbacks", "check_val_every_n_epoch", "default_root_dir", "detect_anomaly"),
    *("devices", "enable_autolog_hparams", "enable_checkpointing", "enable_model_summary", "enable_progress_bar"),
    *("log_every_n_steps", "logger", "num_nodes", "num_sanity_val_steps", "plugins", "profiler", "strategy"),
)


def storable(config: Config) -> dict[str, Any]:
    """As JSON holds it: without objects, such as callbacks, that a program has put among the Trainer's arguments."""
    plain = {key: value for key, value in config.trainer.items() if _is_plain(value)}
    return asdict(replace(config, trainer=plain))


def essentials(config: Config, inputs: Mapping[str, str]) -> dict[str, Any]:
    """By dotted key."""
    settings = {key: value for key, value in storable(config).items() if key not in PLACES}
    settings["data"] = {key: value for key, value in settings["data"].items() if key not in DATA_PLACES}
    settings["trainer"] = {key: value for key, value in settings["trainer"].items() if key not in TRAINER_LOGISTICS}
    return flattened(settings) | dict(inputs)


def check_same(run: Run, config: Config, inputs: Mapping[str, str], contents: Mapping[str, str]) -> None:
    old, new = essentials(run.config, run.record.inputs), essentials(config, inputs)
    differences = [f"{key} was {old.get(key)}, now {new.get(key)}" for key in _changed(old, new)]
    if videos := _changed(run.record.contents, contents):
        differences.append(f"{len(videos)} videos were added, removed, changed or relabelled, such as {videos[0]}")
    if differences:
        listed = "".join(f"\n  {difference}" for difference in differences)
        reuse = shlex.quote(f"reuse_stages={run.folder}")
        hint = f" Add {reuse} to keep the training that still applies." if run.checkpoints.exists() else ""
        raise InputError(f"{run.folder} holds a run with other settings:{listed}\nChoose another output_dir.{hint}")


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list) else isinstance(value, str | int | float | None)
