"""What a run prints: its own stages, and nothing from the libraries that users cannot act on."""

import logging
import os
import threading
import warnings
from typing import Any

from lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

from actionfuse.plumbing.progress import progress_bar, show_log
from actionfuse.plumbing.sharing import Rank

# Advice that does not apply: workers and hardware are chosen here, and backbones may freeze modules on purpose.
LIBRARY_ADVICE = (
    ".*does not have many workers",
    ".*GPU available but not used",
    ".*module\\(s\\) in eval mode at the start of training",
    ".*smaller than the logging interval",
    ".*`isinstance\\(treespec, LeafSpec\\)` is deprecated",
    ".*The `srun` command is available",
    "Grad strides do not match bucket view strides",
)


def set_up_console(rank: Rank) -> None:
    show_log(logging.INFO if rank.index == 0 else logging.ERROR)
    for library in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(library).setLevel(logging.ERROR)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # read when the hub is first imported
    for message in LIBRARY_ADVICE:
        warnings.filterwarnings("ignore", message)
    # tqdm's own lock is a named semaphore, which Python reports as leaked when a rank is stopped.
    tqdm.set_lock(threading.RLock())


class StageProgress(Callback):
    """One bar for the whole stage, so that the time left is the stage's and not an epoch's."""

    def __init__(self, name: str) -> None:
        self.name = name

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        batches = trainer.num_training_batches
        total = batches * (trainer.max_epochs or 0)
        if trainer.max_steps > 0:
            total = min(total, trainer.max_steps * trainer.accumulate_grad_batches)
        done = trainer.current_epoch * batches
        self.bar = progress_bar(f"Training: {self.name}", total, shown=trainer.is_global_zero, initial=done)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.bar.update()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._describe(trainer, trainer.current_epoch + 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._describe(trainer, trainer.current_epoch)
        self.bar.close()

    def on_exception(self, *_: Any, **__: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    def _describe(self, trainer: Trainer, epoch: int) -> None:
        scores = [
            f"val {name.removesuffix('_val_accuracy')} {value:.0%}"
            for name, value in trainer.callback_metrics.items()
            if name.endswith("_val_accuracy")
        ]
        self.bar.set_postfix_str(", ".join([f"epoch {epoch}/{trainer.max_epochs}", *scores]), refresh=False)
