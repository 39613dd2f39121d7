"""The stages of fine-tuning: each builds its network from those before it, and leaves one checkpoint."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from actionfuse.backbones import (
    Network,
    STMultiplier,
    STResNet,
    TResNet,
    backbone_arguments,
    backbone_class,
    transfer_weights,
)
from actionfuse.configs import Config, InputError, StageConfig
from actionfuse.extractors.choice import compute_type
from actionfuse.extractors.network import build_network, try_out
from actionfuse.extractors.streams import StreamExtractor
from actionfuse.extractors.weights import read_weights
from actionfuse.plumbing.errors import as_input_error, unknown
from actionfuse.plumbing.files import naming_damage, value_digest
from actionfuse.plumbing.streams import STREAMS
from actionfuse.run_folder.identity import essentials
from actionfuse.run_folder.run import Run

# The settings, beside a stage's own, that its weights depend on.
STAGE_INPUTS = ("data.", "trainer.", "seed", "init_from", "plugin")
NOT_STAGE_INPUTS = ("data.track", "data.brighten", "data.columns", "data.time_unit")


@dataclass(frozen=True)
class Stage:
    name: str
    settings: StageConfig
    backbone: dict[str, Any]
    streams: list[str]
    checkpoint: Path  # named by all that it depends on, so that another run can tell whether it has the same stage


def plan_stages(config: Config, run: Run) -> list[Stage]:
    record = run.record
    every = essentials(config, record.inputs) | {"data.flip": record.flip}
    shared = {k: v for k, v in every.items() if k.startswith(STAGE_INPUTS) and not k.startswith(NOT_STAGE_INPUTS)}
    training = {name: record.contents[name] for name, video in record.videos.items() if video["split"] == "train"}
    stages: list[Stage] = []
    for name, settings, backbone, streams in stages_that_apply(config, run.settings_of("streams")["network_streams"]):
        before = [stage.checkpoint.name for stage in stages if set(stage.streams) & set(streams)]
        # An argument that is null equals one that the run's own backbone does not have.
        given = {key: value for key, value in backbone.items() if value is not None}
        by_content = {key: record.inputs.get(f"backbone.{key}", value) for key, value in given.items()}
        key = value_digest([asdict(settings), by_content, streams, before, shared, training, record.store["fps"]])
        stages.append(Stage(name, settings, backbone, streams, run.checkpoints / f"{name}-{key[:12]}.ckpt"))
    return stages


def stages_that_apply(
    config: Config, available: Sequence[str]
) -> Iterator[tuple[str, StageConfig, dict[str, Any], list[str]]]:
    """Each one's name, settings, backbone and streams."""
    for name, settings in config.schedule().items():
        streams = [stream for stream in available if stream in (settings.streams or available)]
        if streams and (backbone := _stage_backbone(config, settings)):
            yield name, settings, backbone, streams


def _stage_backbone(config: Config, settings: StageConfig) -> dict[str, Any] | None:
    """A stage may name a simpler network, whose weights then start the run's own. None skips the stage."""
    own, simpler = config.backbone["name"], settings.backbone.get("name", config.backbone["name"])
    with as_input_error():
        cls, simpler_cls = backbone_class(own), backbone_class(simpler)
    known = ["name", *backbone_arguments(simpler)]
    for key in settings.backbone:
        if key not in known:
            raise unknown("stage backbone setting", key, known)
    # Only the built-in ResNets are known to share their parameter names and shapes.
    if simpler != own and issubclass(cls, simpler_cls) and cls in (TResNet, STResNet, STMultiplier):
        arguments = config.backbone | settings.backbone
        shared = {key: value for key, value in arguments.items() if key in known}
        return None if config.init_from else shared
    if simpler != own and issubclass(cls, STResNet):  # its streams cannot be trained apart
        return None
    return config.backbone | settings.backbone | {"name": own}


def starting_network(
    config: Config,
    backbone: Mapping[str, Any],
    streams: Sequence[str],
    classes: Sequence[str],
    *,
    dropout: Mapping[str, float] | None = None,
    after: Sequence[Path] = (),
) -> Network:
    """Pretrained weights, under those of `init_from`, under the checkpoints of the finished stages."""
    torch.manual_seed(config.seed)
    network = build_network(backbone, streams, len(classes), dropout=dropout)
    if config.init_from:
        _start_from(Run.open(config.init_from), network, backbone, classes)
    for checkpoint in after:
        transfer_weights(network, read_stage(checkpoint)[0], heads=True)
    return network


def _start_from(source: Run, network: Network, backbone: Mapping[str, Any], classes: Sequence[str]) -> None:
    weights, settings = read_weights(source.network_file), source.settings_of("streams")
    theirs, shared = settings.get("backbone", {}), set(network.streams) & set(settings.get("network_streams", ()))
    # ResNets of two depths have many layers of the same name and shape.
    for key in sorted({f"{stream}_depth" for stream in shared} & backbone.keys() & theirs.keys()):
        if backbone[key] != theirs[key]:
            raise InputError(
                f"init_from: the weights of backbone.{key}={theirs[key]} do not fit {backbone[key]}. "
                "Both runs need the same depth."
            )
    misfit = InputError(f"init_from: the weights of {theirs.get('name')} do not fit {dict(backbone)}.")
    try:
        loaded = set(transfer_weights(network, weights, heads=source.record.classes == list(classes)))
    except ValueError as error:
        raise misfit from error
    # Named as they are stored. Buffers would not show a misfit: a batch norm's counter fits any network.
    buffers = dict(network.named_buffers())
    body = {name for name in network.state_dict() if name.startswith("backbone.") and name not in buffers}
    if shared and 3 * len(loaded & body) < len(body):
        raise misfit


def choose_streams(config: Config, classes: Sequence[str]) -> StreamExtractor | None:
    """The network is built once now, so that a bad argument or a failed download comes before the cache."""
    blocks = [stream for stream in backbone_class(config.backbone["name"]).streams if stream in config.blocks]
    if not blocks:
        if set(config.all_blocks()) <= set(STREAMS):
            raise InputError(f"The backbone {config.backbone['name']} has none of the blocks {config.blocks}.")
        return None
    network = starting_network(config, config.backbone, blocks, ["", ""])
    streams = list(network.streams)
    size, chunks, setting = min(
        [(config.test.size, config.test.chunks, "test.size")]
        + [(stage.size, stage.chunks, "train.size") for stage in config.schedule().values()]
    )
    try_out(network, size, chunks, setting)
    trained = {stream for *_, stage_streams in stages_that_apply(config, streams) for stream in stage_streams}
    if config.init_from and (source := Run.open(config.init_from)).record.classes == list(classes):
        trained.update(source.settings_of("streams").get("fine_tuned", ()))
    return StreamExtractor(
        config.backbone | network.backbone.recorded_arguments(),
        streams,
        [block for block in blocks if block in streams],
        [stream for stream in streams if stream in trained],
        len(classes),
        asdict(config.test),
        compute_type(config),
    )


def read_stage(file: Path) -> tuple[dict[str, torch.Tensor], list[dict[str, float]]]:
    """The network's weights and the history of a finished stage."""
    with naming_damage(file, RuntimeError, UnpicklingError):
        checkpoint = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
    weights = {key.removeprefix("network."): value for key, value in checkpoint["state_dict"].items()}
    return weights, checkpoint["history"]
