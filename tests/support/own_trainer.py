"""The callbacks in a user's own Trainer on two ranks, with a fusion that outlasts the collectives' time-out."""

import sys
import time
from datetime import timedelta
from pathlib import Path

from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy
from tiny_net import TinyNet

from actionfuse.backbones import Network
from actionfuse.configs import StageConfig, ViewsConfig
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import list_folder
from actionfuse.datamodules.clips import ClipFormat
from actionfuse.datamodules.module import VideoDataModule
from actionfuse.datamodules.splits import assign_splits
from actionfuse.datamodules.store import StoreSettings
from actionfuse.lightning_module import ActionModule, FeatureExport, MKLFusion


class SlowFusion(MKLFusion):
    def on_fit_end(self, trainer, pl_module):
        time.sleep(20 * trainer.is_global_zero)
        super().on_fit_end(trainer, pl_module)
        print(f"rank {trainer.global_rank} fused: {self.metrics is not None}\n", end="")


root, folder = map(Path, sys.argv[1:])
cache, store, parts = Cache(), StoreSettings("pyav", 30.0, 48, 48, 1), ["rgb", "flow"]
videos = cache.fill(cache.inspect(list_folder(root)), store, parts)
videos = assign_splits(videos, test_fraction=0.2, val_fraction=0.2, seed=0)
stage = StageConfig(epochs=2, size=32, chunks=2, batch_size=6)
stored = {video.id: cache.stored(video, store, parts) for video in videos}
data = VideoDataModule(videos, stored, form=ClipFormat(("rgb", "flow")), stage=stage, views=ViewsConfig(32, 2))
trainer = Trainer(
    accelerator="cpu",
    devices=2,
    strategy=DDPStrategy(timeout=timedelta(seconds=10)),
    max_epochs=2,
    use_distributed_sampler=False,
    default_root_dir=folder,
    enable_progress_bar=False,
    enable_model_summary=False,
    callbacks=[FeatureExport(folder), SlowFusion(folder)],
)
trainer.fit(ActionModule(Network(TinyNet(), 2), stage), datamodule=data)
