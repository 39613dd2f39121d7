"""Training: the LightningModule, the callbacks that export and fuse, and `train`, which runs every stage."""

from actionfuse.lightning_module.callbacks import FeatureExport, MKLFusion
from actionfuse.lightning_module.data import data_module
from actionfuse.lightning_module.module import ActionModule
from actionfuse.lightning_module.training import train
from actionfuse.pipeline.hardware import configure

__all__ = ["ActionModule", "FeatureExport", "MKLFusion", "configure", "data_module", "train"]
