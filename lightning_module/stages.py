"""Fitting one stage of fine-tuning."""

from collections.abc import Sequence

from lightning import Callback
from lightning.fabric.utilities.exceptions import MisconfigurationException

from actionfuse.backbones import Network
from actionfuse.configs import Config, InputError
from actionfuse.datamodules.module import VideoDataModule
from actionfuse.lightning_module.checkpoints import EpochCheckpoints, FinalCheckpoint
from actionfuse.lightning_module.console import StageProgress
from actionfuse.lightning_module.module import ActionModule
from actionfuse.lightning_module.trainer import build_trainer
from actionfuse.pipeline.schedule import Stage
from actionfuse.plumbing.sharing import Rank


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
        stage=stage.name,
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
