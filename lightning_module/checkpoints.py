"""Checkpoints that are whole or absent, and load with `weights_only=True`."""

import io
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from actionfuse.plumbing.files import write_bytes


class AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        buffer = io.BytesIO()  # torch.save would turn a full disk into an obscure RuntimeError
        torch.save(checkpoint, buffer)
        write_bytes(Path(path), buffer.getbuffer())


class EpochCheckpoints(Checkpoint):
    """What a killed stage resumes from."""

    def __init__(self, latest: Path, seed: int) -> None:
        self.latest, self.seed = latest, seed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # An epoch after a resume draws the same dropout masks as it would have without one.
        torch.manual_seed(self.seed + 1000 * trainer.current_epoch + trainer.global_rank)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning skips every hook of a fit that resumes at its end, so no checkpoint may stand there.
        if trainer.current_epoch + 1 != trainer.max_epochs and trainer.global_step != trainer.max_steps:
            trainer.save_checkpoint(self.latest, weights_only=False)


class FinalCheckpoint(Callback):
    """The finished stage, without the optimiser's state. Not a `Checkpoint`: those would run after the export."""

    def __init__(self, final: Path) -> None:
        self.final, self.latest = final, final.with_suffix(".latest.ckpt")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.save_checkpoint(self.final, weights_only=True)
        if trainer.is_global_zero:
            self.latest.unlink(missing_ok=True)
