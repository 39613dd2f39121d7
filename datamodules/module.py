"""The LightningDataModule: batches of uint8 clips whose total size does not depend on the number of devices."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count
from typing import NamedTuple

import cv2
import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from actionfuse.configs import InputError, StageConfig, ViewsConfig
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.clips import Clip, ClipFormat, fixed_views, random_clip, stacked
from actionfuse.datamodules.recording import Recording

# Python 3.14's default on Linux would run the user's script again in each loader worker.
WORKER_START = "fork" if sys.platform == "linux" else "spawn"


class Batch(NamedTuple):
    clips: dict[str, torch.Tensor]
    labels: torch.Tensor
    weight: float  # evens out unequal parts of a batch; 0 for a clip that only keeps ranks in step


class Draw(NamedTuple):
    videos: list[int]
    seeds: list[int] | None  # None: the fixed central view
    weight: float


class VideoDataModule(LightningDataModule):
    """Use it with `Trainer(use_distributed_sampler=False, accumulate_grad_batches=module.accumulation(devices))`."""

    def __init__(
        self,
        videos: Sequence[Video],
        stored: Mapping[str, Recording],
        *,
        form: ClipFormat,
        stage: StageConfig,
        views: ViewsConfig,
        flip: bool = True,
        workers: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.videos, self.stored, self.form, self.stage, self.views = videos, stored, form, stage, views
        self.flip, self.workers, self.seed = flip, workers, seed
        self.classes = sorted({video.label for video in videos})
        self.has_validation = any(video.split == "val" for video in videos)
        self._training: TrainingLoader | None = None

    def accumulation(self, devices: int) -> int:
        """How many forward passes each device makes for one step."""
        if devices > self.stage.batch_size:
            raise InputError(f"train.batch_size={self.stage.batch_size} is too small to share among {devices} devices.")
        wanted = math.ceil(self.stage.batch_size / (self.stage.device_batch * devices))
        return min(wanted, self.stage.batch_size // devices)

    def train_dataloader(self) -> TrainingLoader:
        clips = self._clips("train")
        rank, ranks = self._place()
        order = TrainingOrder(len(clips), self.stage.batch_size, self.accumulation(ranks), rank, ranks, self.seed)
        self._training = TrainingLoader(order, partial(self._loader, clips))
        return self._training

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        clips = self._clips("val")
        rank, ranks = self._place()
        rounds = math.ceil(len(clips) / (self.stage.device_batch * ranks))
        if not rounds:
            return []
        parts = np.array_split(np.arange(len(clips)), rounds * ranks)[rank::ranks]
        return self._loader(clips, [Draw(part.tolist() or [0], None, float(len(part) > 0)) for part in parts])

    def teardown(self, stage: str) -> None:
        if self._training is not None:
            self._training.stop()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _clips(self, split: str) -> Clips:
        videos = [video for video in self.videos if video.split == split]
        labels = [self.classes.index(video.label) for video in videos]
        for video in videos:  # here, and not once in each worker, is where a damaged part is found and built again
            for part in self.form.streams:
                self.stored[video.id].part(part)
        return Clips([self.stored[video.id] for video in videos], labels, self.form, self.stage, self.flip)

    def _loader(self, clips: Clips, draws: Iterable[Draw]) -> DataLoader:
        _use_one_thread(0)  # OpenCV's thread pool does not survive a fork
        return DataLoader(
            clips,
            batch_size=None,
            sampler=draws,
            generator=torch.Generator(),  # or the number of workers would shift the dropout masks
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            multiprocessing_context=WORKER_START if self.workers else None,
            worker_init_fn=_use_one_thread,
            pin_memory=bool(self.trainer and self.trainer.strategy.root_device.type == "cuda"),
        )


class TrainingOrder:
    """One rank's parts of each batch. The clips of a step depend on the seed and the epoch alone."""

    def __init__(self, videos: int, batch_size: int, accumulation: int, rank: int, ranks: int, seed: int) -> None:
        self.videos, self.batch_size, self.accumulation = videos, batch_size, accumulation
        self.rank, self.ranks, self.seed = rank, ranks, seed
        self.steps, self.epoch = math.ceil(videos / batch_size), 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.steps * self.accumulation

    def draws(self, epoch: int) -> Iterator[Draw]:
        rng = np.random.default_rng([self.seed, epoch])
        order = np.resize(rng.permutation(self.videos), (self.steps, self.batch_size))  # the last batch wraps around
        seeds = rng.integers(2**62, size=order.shape)
        parts = np.array_split(np.arange(self.batch_size), self.accumulation * self.ranks)
        for step in range(self.steps):
            for part in parts[self.rank :: self.ranks]:
                weight = len(part) * len(parts) / self.batch_size
                yield Draw(order[step, part].tolist(), seeds[step, part].tolist(), weight)


class TrainingLoader:
    """One epoch per iteration. Its workers load on into the next, so that no epoch starts with a wait."""

    def __init__(self, sampler: TrainingOrder, load: Callable[[Iterable[Draw]], Iterable[Batch]]) -> None:
        self.sampler, self._load = sampler, load  # Lightning announces each epoch to `sampler`
        self.stop()

    def stop(self) -> None:
        self._batches: Iterator[Batch] = iter(())
        self._position = -1

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Batch]:
        epoch = self.sampler.epoch
        if self._position != epoch * len(self):  # at the start, or after an epoch that was cut short
            self._batches = iter(self._load(chain.from_iterable(map(self.sampler.draws, count(epoch)))))
            self._position = epoch * len(self)
        for _ in range(len(self)):
            self._position += 1
            yield next(self._batches)


class Clips(Dataset[Batch]):
    def __init__(
        self, videos: list[Recording], labels: list[int], form: ClipFormat, stage: StageConfig, flip: bool
    ) -> None:
        self.videos, self.labels, self.form, self.stage, self.flip = videos, labels, form, stage, flip

    def __len__(self) -> int:
        return len(self.videos)

    def __getitem__(self, draw: Draw) -> Batch:
        seeds: Sequence[int | None] = draw.seeds or [None] * len(draw.videos)
        clips = stacked([self._clip(self.videos[index], seed) for index, seed in zip(draw.videos, seeds, strict=True)])
        labels = [self.labels[index] for index in draw.videos]
        return Batch({name: torch.from_numpy(a) for name, a in clips.items()}, torch.tensor(labels), draw.weight)

    def _clip(self, video: Recording, seed: int | None) -> Clip:
        if seed is not None:
            return random_clip(video, self.form, self.stage, self.flip, np.random.default_rng(seed))
        view = ViewsConfig(self.stage.size, self.stage.chunks, self.stage.stride[1], clips=1, flip=False)
        return {name: a[0] for name, a in fixed_views(video, replace(self.form, any_shape=False), view).items()}


def _use_one_thread(_: int) -> None:
    cv2.setNumThreads(0)
