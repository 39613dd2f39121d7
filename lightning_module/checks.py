"""Mistakes that would otherwise show only after the cache is built, or after training."""

import shlex
from pathlib import Path

from actionfuse.backbones import backbone_class
from actionfuse.backbones.pretrained import DownloadError
from actionfuse.configs import Config, InputError
from actionfuse.configs.schema import STREAMS
from actionfuse.datamodules.catalog import Video
from actionfuse.lightning_module.stages import starting_network
from actionfuse.plumbing.files import file_digest
from actionfuse.recognizer.networks import build_image_model
from actionfuse.recognizer.own_features import OwnFeatures
from actionfuse.recognizer.run import Run, image_models


def check_models(config: Config) -> list[str]:
    """Build every network once, so that a bad argument or a failed download comes first. Returns the streams."""
    streams = [stream for stream in backbone_class(config.backbone["name"]).streams if stream in config.blocks]
    if streams:
        streams = list(starting_network(config, config.backbone, streams, ["", ""]).streams)
    elif set(config.all_blocks()) <= set(STREAMS):
        raise InputError(f"The backbone {config.backbone['name']} has none of the blocks {config.blocks}.")
    for block in image_models(config.blocks, config.features):
        try:
            build_image_model(block)
        except InputError as error:
            if isinstance(error.__cause__, DownloadError):
                others = ",".join(other for other in config.blocks if other != block) or ",".join(STREAMS)
                raise InputError(
                    f"Could not download the weights of the block {block}. Copy the Hugging Face cache from a machine "
                    f"that has them, or leave the block out with {shlex.quote(f'blocks=[{others}]')}."
                ) from error
            raise InputError(
                f"The block {block!r} is not rgb, flow, idt or one of `features`. As a timm model: {error}"
            ) from error
    return streams


def check_own_features(config: Config, videos: list[Video]) -> dict[str, list[str]]:
    """Returns the columns of each file."""
    own = {name: OwnFeatures(file) for name, file in config.features.items()}
    never_negative = [name for name, features in own.items() if features.of(videos).min() >= 0]
    for block, kernel in config.mkl.kernels.items():
        if kernel == "chi2" and block not in (*STREAMS, *never_negative):
            raise InputError(f"mkl.kernels.{block}=chi2 is for histograms, and {block} has negative values.")
    return {name: features.columns for name, features in own.items()}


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
    return {key: file_digest(file.expanduser())[:16] for key, file in files.items()}


def check_outside_data(config: Config, places: dict[str, Path]) -> None:
    if config.data.root and config.data.name != "csv":
        root = Path(config.data.root).expanduser().resolve()
        for key, place in places.items():
            if place.expanduser().resolve().is_relative_to(root):
                raise InputError(
                    f"{place} lies inside data.root, where nothing is written. Set {key} to another place."
                )
