"""The callbacks in a user's own Trainer on two ranks, with a fusion that outlasts the collectives' time-out."""

import sys
import time
from datetime import timedelta
from pathlib import Path

from jobs import SIZES
from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy
from tiny_net import TinyNet

from actionfuse.backbones import Network
from actionfuse.lightning_module import ActionModule, FeatureExport, MKLFusion, configure, data_module


class SlowFusion(MKLFusion):
    def on_fit_end(self, trainer, pl_module):
        time.sleep(20 * trainer.is_global_zero)
        super().on_fit_end(trainer, pl_module)
        print(f"rank {trainer.global_rank} fused: {self.metrics is not None}\n", end="")


root, folder = map(Path, sys.argv[1:])
config, network = configure([*SIZES, f"data.root={root}"]), Network(TinyNet(), 2)
data = data_module(config, network)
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
trainer.fit(ActionModule(network, config.train), datamodule=data)
