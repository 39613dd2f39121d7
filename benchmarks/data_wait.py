"""The share of training that a GPU spends waiting for clips, with recipe=gpu on hmdb10.

python benchmarks/data_wait.py BACKBONE... [KEY=VALUE...]
"""

import sys
import time
from collections import Counter
from contextlib import suppress
from tempfile import TemporaryDirectory

import torch
from lightning import Callback, Trainer
from measure import hmdb10_settings, print_table

from actionfuse.lightning_module import configure, train

TIMED_EPOCHS = 2


class Measured(Exception):
    pass


class Stopwatch(Callback):
    """Between the end of one step on the device and the start of the next, it has nothing to do but take in data."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self.clips, self.last = 0, 0.0

    def lap(self, name: str) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        now = time.perf_counter()
        self.seconds[name] += now - self.last
        self.last = now

    def on_train_epoch_start(self, trainer: Trainer, *_: object) -> None:
        self.lap("between epochs")
        if trainer.current_epoch == 1:  # the first epoch also starts the workers and chooses the kernels
            self.seconds, self.clips = Counter(), 0
        if trainer.current_epoch > TIMED_EPOCHS:
            raise Measured

    def on_train_batch_start(self, *_: object) -> None:
        self.lap("waiting")

    def on_train_batch_end(self, _trainer: Trainer, _module: object, _loss: object, batch: tuple, _index: int) -> None:
        self.lap("steps")
        self.clips += len(batch.labels)


def measure(backbone: str, settings: list[str]) -> list[str]:
    with TemporaryDirectory() as folder, suppress(Measured):
        main_stage_only = ["recipe=gpu", "blocks=[rgb,flow]", "stages.flow_2d.epochs=0", f"output_dir={folder}"]
        config = configure([*hmdb10_settings(), f"backbone={backbone}", *main_stage_only, *settings])
        config.trainer["callbacks"] = [watch := Stopwatch()]
        train(config)
    waiting, steps, between = (watch.seconds[name] for name in ("waiting", "steps", "between epochs"))
    per_epoch = (f"{seconds / TIMED_EPOCHS:.1f}" for seconds in (waiting + steps, between))
    return [backbone, f"{watch.clips / (waiting + steps):.0f}", f"{waiting / (waiting + steps):.1%}", *per_epoch]


def main() -> None:
    settings = [word for word in sys.argv[1:] if "=" in word]
    rows = [measure(word, settings) for word in sys.argv[1:] if word not in settings]
    header = ["backbone", "clips per second", "waiting for data", "an epoch, s", "validation and checkpoint, s"]
    print_table(f"Training on {torch.cuda.get_device_name() if torch.cuda.is_available() else 'a CPU'}", header, rows)


if __name__ == "__main__":
    main()
