"""The stages of fine-tuning: each builds its network from those before it, and leaves one checkpoint."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from lightning import Callback
from lightning.fabric.utilities.exceptions import MisconfigurationException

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
from actionfuse.datamodules.module import VideoDataModule
from actionfuse.lightning_module.checkpoints import EpochCheckpoints, FinalCheckpoint, read_stage
from actionfuse.lightning_module.console import StageProgress
from actionfuse.lightning_module.module import ActionModule
from actionfuse.lightning_module.trainer import build_trainer
from actionfuse.plumbing.errors import as_input_error, unknown
from actionfuse.plumbing.files import value_digest
from actionfuse.plumbing.sharing import Rank
from actionfuse.recognizer.identity import essentials
from actionfuse.recognizer.networks import build_network
from actionfuse.recognizer.run import Run

# The settings, beside a stage's own, that its weights depend on.
STAGE_INPUTS = ("data.", "trainer.", "seed", "init_from", "plugin")


@dataclass(frozen=True)
class Stage:
    name: str
    settings: StageConfig
    backbone: dict[str, Any]
    streams: list[str]
    checkpoint: Path  # named by all that it depends on, so that another run can tell whether it has the same stage


def plan_stages(config: Config, run: Run) -> list[Stage]:
    record = run.record
    shared = {key: value for key, value in essentials(config, record.inputs).items() if key.startswith(STAGE_INPUTS)}
    training = {name: record.contents[name] for name, video in record.videos.items() if video["split"] == "train"}
    stages: list[Stage] = []
    for name, settings, backbone, streams in stages_that_apply(config, record.streams):
        before = [stage.checkpoint.name for stage in stages if set(stage.streams) & set(streams)]
        by_content = {key: record.inputs.get(f"backbone.{key}", value) for key, value in backbone.items()}
        key = value_digest([asdict(settings), by_content, streams, before, shared, training, record.fps])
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
    after: Sequence[Stage] = (),
) -> Network:
    """Pretrained weights, under those of `init_from`, under those of the finished stages."""
    torch.manual_seed(config.seed)
    network = build_network(backbone, streams, len(classes), dropout=dropout)
    if config.init_from:
        source = Run.open(config.init_from)
        weights = safetensors.torch.load_file(source.network_file)
        loaded = set(transfer_weights(network, weights, heads=source.record.classes == list(classes)))
        body = [name for name, _ in network.named_parameters() if name.startswith("backbone.")]
        if set(streams) & set(source.record.streams) and 3 * len(loaded.intersection(body)) < len(body):
            raise InputError(f"init_from: the weights of {source.config.backbone} do not fit {dict(backbone)}.")
    for stage in after:
        transfer_weights(network, read_stage(stage.checkpoint)[0], heads=True)
    return network


def fit_stage(
    stage: Stage, network: Network, data: VideoDataModule, config: Config, rank: Rank, last: Sequence[Callback]
) -> None:
    """`last` are the callbacks that follow the saving of the final weights."""
    saving = FinalCheckpoint(stage.checkpoint)
    own = [saving, EpochCheckpoints(saving.latest, config.seed), *last]
    if config.trainer.get("enable_progress_bar", True):
        own.insert(0, StageProgress(stage.name))
    trainer = build_trainer(
        config.trainer,
        rank,
        callbacks=own,
        accumulation=data.accumulation(rank.count),
        max_epochs=stage.settings.epochs,
        default_root_dir=stage.checkpoint.parents[1],
        limit_val_batches=None if data.has_validation else 0,
    )
    resume = saving.latest if saving.latest.exists() else None
    try:
        trainer.fit(ActionModule(network, stage.settings), datamodule=data, ckpt_path=resume, weights_only=True)
    except MisconfigurationException as error:
        raise InputError(f"Lightning refuses the trainer settings: {error}") from error
    if not trainer.global_step:
        raise InputError("The trainer settings allow no training step. For no fine-tuning, choose recipe=frozen.")
    if not stage.checkpoint.exists():
        raise InputError(f"This node cannot see {stage.checkpoint}. Give an output_dir that all nodes share.")
