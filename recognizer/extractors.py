"""Reopening the models of a run as functions from a stored video to its blocks."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from actionfuse.backbones import Network, backbone_class, load_plugins
from actionfuse.configs import InputError
from actionfuse.datamodules.store import StoredVideo
from actionfuse.motion import FisherEncoder
from actionfuse.plumbing.errors import as_input_error
from actionfuse.plumbing.files import read_arrays
from actionfuse.recognizer.features import FEATURES, Outputs
from actionfuse.recognizer.networks import NetworkExtractor, build_image_model, build_network, inference_dtype
from actionfuse.recognizer.run import Run

Extractor = Callable[[StoredVideo], Outputs]


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def open_network(run: Run, plugins: Sequence[str | Path] = ()) -> Network:
    """The run's backbone with its classifiers, in eval mode. The run names its plugins, but only the caller's load."""
    if not run.streams:
        raise InputError(f"The run in {run.folder} has no rgb or flow block, so it has no network.")
    with as_input_error():
        load_plugins(plugins)
    name = run.config.backbone["name"]
    try:
        backbone_class(name)
    except ValueError as error:
        options = shlex.join(word for path in run.config.plugins for word in ("--plugin", path)) or "--plugin FILE"
        raise InputError(
            f"This run's backbone, {name}, is not built in. If you trust its file, add {options}"
        ) from error
    network = build_network(run.config.backbone, run.record.streams, len(run.record.classes), pretrained=False)
    return _with_weights(network, run.network_file)


def stream_extractor(run: Run, network: Network, device: torch.device) -> Extractor:
    blocks = {stream: stream for stream in run.streams}
    dtype = inference_dtype(run.config, device)
    return NetworkExtractor(network, run.config.test, device, dtype, blocks=blocks)


def image_extractor(run: Run, block: str, device: torch.device) -> Extractor:
    network = _with_weights(build_image_model(block, pretrained=False), run.image_model_file(block))
    return NetworkExtractor(
        network, run.config.frozen, device, inference_dtype(run.config, device), blocks={"rgb": block}
    )


def fisher_extractor(run: Run) -> Extractor:
    encoder = FisherEncoder.from_arrays(read_arrays(run.fisher_file))
    return lambda video: {FEATURES + "idt": encoder.encode(video.trajectories()).astype(np.float16)}


def _with_weights(network: Network, file: Path) -> Network:
    try:
        network.load_state_dict(safetensors.torch.load_file(file))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{file} does not fit the backbone. Is it damaged, or has the plugin changed?\n{error}"
        ) from error
    return network.eval()
