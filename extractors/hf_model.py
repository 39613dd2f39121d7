"""A frozen video or image model of Transformers, on evenly spaced frames."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
import torch

from actionfuse.backbones import Network
from actionfuse.backbones.hf_model import HFModel, describe_model
from actionfuse.backbones.pretrained import hub_folder
from actionfuse.configs import ViewsConfig
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.clips import WIDEST_VIEW, Clip
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.sampling import Box, central_box, fixed_positions
from actionfuse.datamodules.store import StoreSettings, stills_part
from actionfuse.extractors.network import IMAGE_MODEL_PRIOR, NetworkExtractor
from actionfuse.extractors.weights import read_weights, weights_digest, write_shared
from actionfuse.plumbing.files import naming_damage


class HFExtractor(NetworkExtractor, name="hf"):
    """It sees the central square of each frame, or the whole frame squeezed, as its description says.

    Args:
        source, revision: the hub's name or the folder that the weights came from, and the hub's commit.
        description: from `describe_model`.
        frames: how many the model sees.
        weights: their digest.
    """

    scaling = "l2"

    def __init__(
        self,
        block: str,
        source: str,
        revision: str | None,
        description: Mapping[str, Any],
        frames: int,
        weights: str,
        dtype: str | None,
    ) -> None:
        super().__init__({"rgb": block}, ViewsConfig(chunks=frames, max_stride=None, clips=1, flip=False), dtype)
        self.source, self.revision, self.description = source, revision, dict(description)
        self.frames, self.weights = frames, weights
        self.parts, self.still_size = (stills_part(frames),), description["size"]
        self.prior = 1.0 if description["frames"] else IMAGE_MODEL_PRIOR

    @classmethod
    def fetched(cls, block: str, source: str | Path, image_frames: int, dtype: str | None) -> Self:
        """From a folder, or from the hub by name. A video model knows its own number of frames."""
        folder = source if isinstance(source, Path) else hub_folder(source, accept=describe_model)
        description = describe_model(folder)
        model, revision = HFModel(description, folder), None if isinstance(source, Path) else folder.name
        frames, weights = description["frames"] or image_frames, weights_digest(model.state_dict())
        extractor = cls(block, str(source), revision, description, frames, weights, dtype)
        extractor.network = Network(model, 1)
        return extractor

    def settings(self) -> dict[str, Any]:
        names = ("source", "revision", "description", "frames", "weights", "dtype")
        return {"block": self.blocks[0]} | {name: getattr(self, name) for name in names}

    def is_signed(self, videos: Sequence[Video]) -> bool:
        return True

    def fingerprint(self, settings: StoreSettings) -> Any:
        return [self.blocks, self.description, self.weights, str(self.compute_type)]

    def save(self, file: Path, shared: Path) -> None:
        assert isinstance(self.network.backbone, HFModel)
        write_shared(file, self.network.backbone.save, shared)

    def export(self, models: Path, target: Path, names: Mapping[str, str]) -> Self:
        stored, block = self.file(models), names[self.blocks[0]]
        self.streams, self.source = {"rgb": block}, self.source if self.revision else Path(self.source).name
        with naming_damage(stored):
            shutil.copyfile(stored, self.file(target))
        return self

    def read_network(self, file: Path) -> Network:
        with naming_damage(file):
            return Network(HFModel(self.description, read_weights(file)), 1).eval()

    def clips(self, recording: Recording) -> Clip:
        stills, side = recording.stills(self.frames), self.description["size"]
        box = self._box(stills[0].shape[1] / stills[0].shape[0])
        squares = [cv2.resize(box.cut(still), (side, side), interpolation=cv2.INTER_AREA) for still in stills]
        return {"rgb": np.stack(squares).transpose(0, 3, 1, 2)[None].copy()}

    def covering_clips(self, recording: Recording) -> tuple[Iterable[tuple[np.ndarray, Clip]], Box]:
        frames, clip = recording.frames, {"rgb": self.clips(recording)["rgb"][0]}
        return [(fixed_positions(frames.count, self.views)[0], clip)], self._box(frames.width / frames.height)

    def shared_by(self, threads: int) -> AbstractContextManager[None]:
        return self._a_core_each(threads)

    def _box(self, aspect: float) -> Box:
        return central_box(aspect, 1 if self.description["crop"] else WIDEST_VIEW)

    @cached_property
    def _fast(self) -> torch.nn.Module:
        """In place: nothing trains this network, and a copy would double its memory."""
        with torch.inference_mode(False):
            self.network.backbone.to(self.compute_type)
            return self.network.to(self.device).eval()
