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
from lightning.pytorch.strategies import DDPStrategy

from actionfuse.backbones import fast_dtype
from actionfuse.configs import InputError
from actionfuse.datamodules.sharing import Rank
from actionfuse.lightning_module.checkpoints import AtomicCheckpoints
from actionfuse.lightning_module.hardware import local_devices


class PromptTermination(Callback):
    """Gives SIGTERM back. Lightning would put it off until after the export, and then exit with status 0."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)


def build_trainer(
    given: Mapping[str, Any], rank: Rank, *, callbacks: Sequence[Callback] = (), accumulation: int = 1, **defaults: Any
) -> Trainer:
    """What the user gave goes before `defaults`, and joins or yields to what the run depends on."""
    devices, strategy = local_devices(given, rank), given.get("strategy", "auto")
    if rank.count > 1 and strategy in ("auto", "ddp"):
        strategy = DDPStrategy(find_unused_parameters=True)  # a user's backbone may hold some
    quiet: dict[str, Any] = {"logger": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    precision: dict[str, Any] = {"precision": "bf16-mixed" if fast_dtype(devices[0]) == torch.bfloat16 else "32-true"}
    try:
        fixed: dict[str, Any] = {
            "accelerator": devices[0].type,
            "devices": len(devices) if devices[0].type == "cpu" else [device.index for device in devices],
            "num_nodes": rank.count // rank.local_count,
            "strategy": strategy,
            "plugins": [AtomicCheckpoints(), _environment(rank), *(given.get("plugins") or [])],
            "callbacks": [*(given.get("callbacks") or []), *callbacks],
            "accumulate_grad_batches": accumulation * given.get("accumulate_grad_batches", 1),
            "use_distributed_sampler": False,
            "enable_progress_bar": False,
            "enable_checkpointing": True,
        }
        return Trainer(**quiet | precision | defaults | dict(given) | fixed)
    except (MisconfigurationException, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer settings: {error}") from error


def _environment(rank: Rank) -> ClusterEnvironment:
    if rank.count == 1:
        return LightningEnvironment()
    return TorchElasticEnvironment() if "LOCAL_WORLD_SIZE" in os.environ else SLURMEnvironment(auto_requeue=False)
