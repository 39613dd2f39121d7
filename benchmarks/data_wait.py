"""The share of a training epoch that a GPU spends waiting for clips, with recipe=gpu on hmdb10."""

import sys
import time
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from lightning import Callback, Trainer
from measure import data_folder, print_table

from actionfuse.lightning_module import configure, train


class Stopwatch(Callback):
    """Between the end of one step on the device and the start of the next, it has nothing to do but take in data."""

    def __init__(self) -> None:
        self.waits: list[float] = []
        self.steps: list[float] = []

    def lap(self, trainer: Trainer, laps: list[float]) -> None:
        torch.cuda.synchronize()
        now = time.perf_counter()
        if trainer.current_epoch:  # the first epoch also starts the workers and chooses the kernels
            laps.append(now - self.last)
        self.last = now

    def on_train_epoch_start(self, *_: object) -> None:
        self.last = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
        self.lap(trainer, self.waits)

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        self.lap(trainer, self.steps)


def main() -> None:
    data = [f"data.root={data_folder() / 'hmdb10'}", f"data.splits={data_folder() / 'hmdb51_splits'}"]
    rows = []
    for backbone in sys.argv[1:] or ["t_resnet"]:
        with TemporaryDirectory() as folder:
            short = ["blocks=[rgb,flow]", "train.epochs=3", "test.clips=1", f"output_dir={folder}"]
            config = configure(["data=hmdb51", *data, f"backbone={backbone}", "trainer.accelerator=gpu", *short])
            config.trainer["callbacks"] = [watch := Stopwatch()]
            train(config)
        wait, step = fmean(watch.waits), fmean(watch.steps)
        rows.append([backbone, f"{config.train.device_batch / (wait + step):.0f}", f"{wait / (wait + step):.1%}"])
    print_table(
        f"Training on {torch.cuda.get_device_name()}", ["backbone", "clips per second", "waiting for data"], rows
    )


if __name__ == "__main__":
    main()
