"""The LightningModule: one cross-entropy per stream."""

import math
from collections import defaultdict
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MeanMetric

from actionfuse.backbones import Network
from actionfuse.backbones.layers import TemporalBranch
from actionfuse.configs import InputError, StageConfig
from actionfuse.datamodules.module import Batch

WARM_UP = 0.05  # of the steps, on the cosine schedule
FASTEST_BRANCH_RATE = 0.02


class ActionModule(LightningModule):
    """Trains a Network on the batches of a VideoDataModule, with one cross-entropy per stream.

    Args:
        network: takes uint8 (B, T, C, H, W) per stream.
        stage: the optimiser, its rates and the loss, such as `config.train`.

    `history` holds each epoch's metrics, and travels in the checkpoint.
    """

    def __init__(self, network: Network, stage: StageConfig) -> None:
        super().__init__()
        self.network, self.stage = network, stage
        self.history: list[dict[str, float]] = []
        names = [
            f"{s}_{side}_{kind}" for s in network.streams for side in ("train", "val") for kind in ("loss", "accuracy")
        ]
        self.means = nn.ModuleDict({name: MeanMetric(nan_strategy="disable") for name in names})

    def forward(self, clips: dict[str, Tensor]) -> dict[str, Any]:
        return self.network(clips)

    def training_step(self, batch: Batch, index: int) -> Tensor:
        return batch.weight * self._loss(batch, "train")

    def validation_step(self, batch: Batch, index: int) -> None:
        self._loss(batch, "val")

    def _loss(self, batch: Batch, side: str) -> Tensor:
        losses, real = [], slice(None if batch.weight else 0)
        for stream, output in self.network(batch.clips).items():
            positions = output.logits.shape[1]
            loss = F.cross_entropy(
                output.logits.transpose(1, 2),
                batch.labels[:, None].expand(-1, positions),
                reduction="none",
                label_smoothing=self.stage.label_smoothing,
            ).mean(1)
            losses.append(loss.mean() * (positions if self.stage.sum_positions else 1))
            if not self.trainer.sanity_checking:
                self._mean(f"{stream}_{side}_loss").update(loss.detach()[real])
                self._mean(f"{stream}_{side}_accuracy").update((output.logits.mean(1).argmax(1) == batch.labels)[real])
        return torch.stack(losses).sum()

    def _mean(self, name: str) -> MeanMetric:
        metric = self.means[name]
        assert isinstance(metric, MeanMetric)
        return metric

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        # From the position in training rather than a step count, so a run may resume on other devices.
        trainer, accumulation = self.trainer, self.trainer.accumulate_grad_batches
        epochs = self.current_epoch + (index // accumulation + 0.5) * accumulation / trainer.num_training_batches
        planned = trainer.max_epochs if trainer.max_epochs and trainer.max_epochs > 0 else self.stage.epochs
        if self.stage.lr_drops is not None:
            factor = 0.1 ** sum(self.current_epoch >= drop for drop in self.stage.lr_drops)
        else:
            done = min(1.0, max(epochs / planned, self.global_step / trainer.max_steps))
            factor = min(1.0, done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2
        # A branch starts at a ten-thousandth, which the other layers' rate cannot lift within a few hundred steps.
        steps = planned * trainer.num_training_batches / accumulation
        branch_rate = min(FASTEST_BRANCH_RATE, self.stage.temporal_reach / steps)
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = factor * max(group["peak_lr"], branch_rate * group["temporal"])

    def on_train_epoch_end(self) -> None:
        metrics = {name: float(mean.compute()) for name in self.means if (mean := self._mean(name)).update_called}
        for name in self.means:
            self._mean(name).reset()
        if not all(math.isfinite(value) for name, value in metrics.items() if "train" in name):
            raise InputError(
                f"Training diverged in epoch {self.current_epoch + 1}: the loss is not finite. Lower train.lr."
            )
        self.history.append({name: value for name, value in metrics.items() if math.isfinite(value)})
        rate = max(group["lr"] for group in self.trainer.optimizers[0].param_groups)
        self.log_dict(metrics | {"lr": rate}, sync_dist=True)

    def share_statistics(self) -> None:
        """Give every rank the batch-norm statistics of rank 0. After a step, DDP has made only the parameters equal."""
        if self.trainer.world_size > 1:
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """As published, biases and batch-norm gains do not decay, and all but batch-norm biases learn twice as fast."""
        groups = defaultdict(list)
        for path, module in self.network.named_modules():
            is_norm = "Norm" in type(module).__name__
            rate = self.stage.lr * self._rate_factor(path)
            for name, parameter in module.named_parameters(recurse=False):
                is_bias = name in ("bias", "offset")
                doubled = is_bias != is_norm
                decay = 0.0 if is_norm or is_bias else self.stage.weight_decay
                groups[rate * (2 if doubled else 1), decay, isinstance(module, TemporalBranch)].append(parameter)
        seen: set[Tensor] = set()  # tied weights belong to several modules
        settings = []
        for (rate, decay, temporal), parameters in groups.items():
            fresh = [parameter for parameter in dict.fromkeys(parameters) if parameter not in seen]
            seen.update(fresh)
            settings.append({"params": fresh, "lr": rate, "peak_lr": rate, "weight_decay": decay, "temporal": temporal})
        # Lightning cannot clip gradients for a fused optimiser under mixed precision.
        fused = self.device.type in ("cpu", "cuda") and not self.trainer.gradient_clip_val
        if self.stage.optimizer == "adamw":
            return torch.optim.AdamW(settings, fused=fused)
        return torch.optim.SGD(settings, momentum=0.9, fused=fused)

    def _rate_factor(self, path: str) -> float:
        if not path.startswith("backbone"):
            return self.stage.classifier_lr_factor
        return self.stage.rgb_lr_factor if "rgb" in path.split(".") or self.network.streams == ("rgb",) else 1

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint["history"]
