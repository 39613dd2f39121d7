"""Feature export and MKL fusion as callbacks, for `train` and for a user's own Trainer."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from actionfuse.configs import MKLConfig
from actionfuse.datamodules.module import VideoDataModule
from actionfuse.extractors.streams import StreamExtractor
from actionfuse.fusion.fuse import check_fusion, fuse
from actionfuse.lightning_module.module import ActionModule
from actionfuse.plumbing.sharing import Rank
from actionfuse.run_folder.features import export_features
from actionfuse.run_folder.run import Run


class FeatureExport(Callback):
    """When training ends, write one pooled vector per video and stream to `folder/features`.

    All ranks share the work, with the final weights in eval mode. `dtype` defaults to the device's fastest.
    `train` gives the `extractor` that its run lists; any other is made from the data module's views.
    """

    def __init__(
        self, folder: str | Path, *, dtype: torch.dtype | None = None, extractor: StreamExtractor | None = None
    ) -> None:
        self.run, self.dtype, self.extractor = Run(folder), dtype, extractor

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            _checked(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, data = _checked(trainer, pl_module)
        data.teardown("fit")  # its workers hold gigabytes of clips for an epoch that will not come
        module.share_statistics()
        streams, dtype = module.network.streams, str(self.dtype).removeprefix("torch.") if self.dtype else None
        views = asdict(data.views) | {"flip": data.views.flip and data.flip}
        extractor = self.extractor or StreamExtractor({}, streams, streams, streams, len(data.classes), views, dtype)
        extractor.use(module.network, module.device)
        rank = Rank(trainer.global_rank, trainer.world_size, trainer.local_rank, trainer.num_devices)
        export_features(self.run, extractor, data.videos, data.stored, rank)


class MKLFusion(Callback):
    """After the fit, fuse the features in `folder` on rank 0, and write the classifier and metrics.json.

    The other ranks do not wait for it, so no collective may follow: not even `trainer.test()`.

    Args:
        folder: where FeatureExport writes.
        settings: such as `config.mkl`.
        blocks: those to fuse; by default all that were exported.
        notes: sentences that are kept with the scores.
        seed: of the held-out folds.
    """

    def __init__(
        self,
        folder: str | Path,
        settings: MKLConfig | None = None,
        *,
        blocks: Sequence[str] | None = None,
        notes: Sequence[str] = (),
        seed: int = 0,
    ) -> None:
        self.run, self.settings = Run(folder), settings or MKLConfig()
        self.blocks, self.notes, self.seed = blocks, notes, seed
        self.metrics: dict[str, Any] | None = None
        check_fusion(self.settings, blocks)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self.metrics = fuse(self.run, self.settings, blocks=self.blocks, notes=self.notes, seed=self.seed)


def _checked(trainer: Trainer, module: LightningModule) -> tuple[ActionModule, VideoDataModule]:
    data = getattr(trainer, "datamodule", None)
    if not isinstance(module, ActionModule) or not isinstance(data, VideoDataModule):
        raise TypeError("FeatureExport needs trainer.fit(an ActionModule, datamodule=a VideoDataModule).")
    return module, data
