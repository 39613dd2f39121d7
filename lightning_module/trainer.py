"""A Lightning Trainer from the `trainer` settings."""

import os
import signal
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins import LayerSync
from lightning.pytorch.strategies import DDPStrategy

from actionfuse.backbones import fast_dtype
from actionfuse.configs import InputError
from actionfuse.lightning_module.checkpoints import AtomicCheckpoints
from actionfuse.lightning_module.loggers import build_loggers, build_objects
from actionfuse.pipeline.hardware import local_devices
from actionfuse.plumbing.sharing import Rank


class PromptTermination(Callback):
    """Gives SIGTERM back. Lightning would put it off until after the export, and then exit with status 0."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)


class LateStepLimit(Callback):
    """Hides `max_steps` while a checkpoint is restored. With it, Lightning ends the saved epoch a second time."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.max_steps, trainer.fit_loop.epoch_loop.max_steps = trainer.max_steps, -1

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.fit_loop.epoch_loop.max_steps = self.max_steps


class KeptActivations(LayerSync):
    """torch's converter, and Lightning's way back, drop the activation that timm's batch norms hold."""

    def apply(self, model: torch.nn.Module) -> torch.nn.Module:
        from timm.layers import convert_sync_batchnorm  # takes a second

        return convert_sync_batchnorm(model)

    def revert(self, model: torch.nn.Module) -> torch.nn.Module:
        return model  # in eval mode it computes as a plain batch norm


class SlurmStep(SLURMEnvironment):
    """Lightning checks the allocation's variables, while `Rank` has read those of the step that is running."""

    @staticmethod
    def _validate_srun_variables() -> None:
        pass

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass


def build_trainer(
    given: Mapping[str, Any],
    rank: Rank,
    *,
    stage: str = "main",
    callbacks: Sequence[Callback] = (),
    accumulation: int = 1,
    **defaults: Any,
) -> Trainer:
    """What the user gave goes before `defaults`, and joins or yields to what the run depends on."""
    devices, strategy = local_devices(given, rank), given.get("strategy", "auto")
    if rank.count > 1 and strategy in ("auto", "ddp"):
        backend = None if torch.distributed.is_nccl_available() else "gloo"  # Windows has no NCCL
        # A user's backbone may hold unused parameters.
        strategy = DDPStrategy(find_unused_parameters=True, process_group_backend=backend)
    quiet: dict[str, Any] = {"enable_model_summary": False, "num_sanity_val_steps": 0}
    precision: dict[str, Any] = {"precision": "bf16-mixed" if fast_dtype(devices[0]) == torch.bfloat16 else "32-true"}
    loggers = build_loggers(given.get("logger"), defaults.get("default_root_dir", "."), stage)
    own_callbacks = build_objects("callbacks", given.get("callbacks"), Callback)
    syncing = [KeptActivations()] if given.get("sync_batchnorm") else []
    try:
        fixed: dict[str, Any] = {
            "accelerator": devices[0].type,
            "devices": len(devices) if devices[0].type == "cpu" else [device.index for device in devices],
            "num_nodes": rank.count // rank.local_count,
            "strategy": strategy,
            "plugins": [AtomicCheckpoints(), _environment(rank), *syncing, *(given.get("plugins") or [])],
            "callbacks": [PromptTermination(), LateStepLimit(), *own_callbacks, *callbacks],
            "logger": loggers or False,
            "sync_batchnorm": False,
            "accumulate_grad_batches": accumulation * given.get("accumulate_grad_batches", 1),
            "use_distributed_sampler": False,
            "enable_progress_bar": any(isinstance(each, ProgressBar) for each in own_callbacks),
            "enable_checkpointing": True,
        }
        return Trainer(**quiet | precision | defaults | dict(given) | fixed)
    except (MisconfigurationException, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer settings: {error}") from error


def _environment(rank: Rank) -> ClusterEnvironment:
    if rank.count == 1:
        return LightningEnvironment()
    return TorchElasticEnvironment() if "LOCAL_WORLD_SIZE" in os.environ else SlurmStep(auto_requeue=False)
