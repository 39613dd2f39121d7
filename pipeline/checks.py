"""Mistakes that would otherwise show only after the cache is built, or after training."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from actionfuse.configs import Config, InputError
from actionfuse.configs.schema import listed
from actionfuse.datamodules.catalog import Video
from actionfuse.extractors.base import Extractor
from actionfuse.extractors.choice import model_folders
from actionfuse.plumbing.files import file_digest, value_digest
from actionfuse.run_folder.run import Run

# How Lightning names the callbacks that leave the weights alone.
ONLOOKERS = ("Monitor", "ProgressBar", "Summary", "Checkpoint")


def check_kernels(config: Config, extractors: Sequence[Extractor], videos: Sequence[Video]) -> None:
    for extractor in extractors:
        for block in extractor.blocks:
            if config.mkl.kernels.get(block) == "chi2" and extractor.is_signed(videos):
                raise InputError(f"mkl.kernels.{block}=chi2 is for histograms, and {block} has negative values.")


def input_digests(config: Config) -> dict[str, str]:
    files = {f"features.{name}": Path(file) for name, file in config.features.items()}
    files |= {f"plugin {Path(file).name}": Path(file) for file in config.plugins}
    if config.init_from:
        files["init_from"] = Run.open(config.init_from).network_file
    for key, value in config.backbone.items():
        if key.endswith("weights") and isinstance(value, str) and Path(value).expanduser().is_file():
            files[f"backbone.{key}"] = Path(value)
    for key, file in files.items():
        if not file.expanduser().is_file():
            raise InputError(f"{key}: there is no file {file}")
    digests = {key: file_digest(file.expanduser()) for key, file in files.items()}
    folders = {f"the folder of {block}": folder for block, folder in model_folders(config).items()}
    if isinstance(model := config.backbone.get("model"), str) and Path(model).expanduser().is_dir():
        folders["backbone.model"] = Path(model).expanduser()
    for key, folder in folders.items():
        held = sorted(file for file in folder.iterdir() if file.suffix in (".json", ".safetensors", ".bin"))
        digests[key] = value_digest(list(map(file_digest, held)))
    return {key: digest[:16] for key, digest in digests.items()} | _callback_inputs(config.trainer.get("callbacks"))


def _callback_inputs(given: Any) -> dict[str, str]:
    """A `_target_` counts with its arguments, and an object by its class."""
    inputs: dict[str, str] = {}
    for each in listed(given):
        arguments = dict(each) if isinstance(each, Mapping) else {"_target_": type(each).__name__}
        if not (name := str(arguments.pop("_target_", "")).rpartition(".")[2]).endswith(ONLOOKERS):
            key = f"trainer.callbacks.{name}"
            inputs[key] = value_digest([inputs.get(key), repr(sorted(arguments.items()))])[:16]
    return inputs


def check_outside_data(config: Config, places: dict[str, Path]) -> None:
    if config.data.root and config.data.name != "csv":
        root = Path(config.data.root).expanduser().resolve()
        for key, place in places.items():
            if place.expanduser().resolve().is_relative_to(root):
                raise InputError(
                    f"{place} lies inside data.root, where nothing is written. Set {key} to another place."
                )
