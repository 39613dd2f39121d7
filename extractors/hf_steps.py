"""X-CLIP or an image model of Transformers along a recording. They are costly, so steps share their frames."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import torch

from actionfuse.datamodules.steps import Step
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.hf_model import HFExtractor
from actionfuse.extractors.steps import StepExtractor

# A clip has one frame a second, and a short shot up to one in three steps.
CLIP_STEPS, CLIP_FRAMES, FEWEST_STEPS = 25, 5, 3
BATCH_FRAMES = 16

Clip = list[np.ndarray]  # for each frame, the steps that it stands for


class HFSteps(StepExtractor, HFExtractor, name="hf_steps"):
    @staticmethod
    def can_drive(extractor: HFExtractor) -> bool:
        return extractor.description["family"] == "xclip" or not extractor.description["frames"]

    def fingerprint(self, settings: StoreSettings) -> Any:
        return [self.kind, super().fingerprint(settings)]

    def describe_steps(self, steps: Sequence[Step]) -> np.ndarray:
        by_length: dict[int, list[Clip]] = defaultdict(list)
        for clip in _clips(steps):
            by_length[len(clip)].append(clip)
        rows: dict[int, np.ndarray] = {}
        for length, clips in by_length.items():
            for first in range(0, len(clips), BATCH_FRAMES // length):
                shared = [frame for clip in clips[first : first + BATCH_FRAMES // length] for frame in clip]
                vectors = self._embedded([steps[frame[len(frame) // 2]].image for frame in shared], length)
                rows |= {step: vector for frame, vector in zip(shared, vectors, strict=True) for step in frame}
        return np.stack([rows[step] for step in range(len(steps))])

    def _embedded(self, images: Sequence[np.ndarray], length: int) -> np.ndarray:
        """A vector for each image of clips of one `length`."""
        box, side = self._box(images[0].shape[1] / images[0].shape[0]), self.description["size"]
        squares = np.stack([cv2.resize(box.cut(image), (side, side), interpolation=cv2.INTER_AREA) for image in images])
        network: Any = self._fast
        with torch.inference_mode():
            clips = {"rgb": torch.from_numpy(squares).to(self.device).permute(0, 3, 1, 2)[:, None]}
            if self.description["frames"]:
                pixels = network.normalise(clips)["rgb"][:, 0].to(self.compute_type)
                vectors = _for_length(network.backbone.model.vision_model, length)(pixels).pooler_output
            else:
                vectors = network(clips)["rgb"].features[:, 0]
        return vectors.half().cpu().numpy()


def _clips(steps: Sequence[Step]) -> Iterator[Clip]:
    """None crosses a cut: X-CLIP's frames inform each other, and those of another shot mislead."""
    for shot in np.split(np.arange(len(steps)), [at for at, step in enumerate(steps) if at and step.is_cut]):
        for clip in np.array_split(shot, math.ceil(len(shot) / CLIP_STEPS)):
            yield np.array_split(clip, min(CLIP_FRAMES, math.ceil(len(clip) / FEWEST_STEPS)))


def _for_length(module: Any, length: int) -> Any:
    """X-CLIP's layers work for any length of clip, but keep it as an attribute. The copy shares their weights."""
    twin = copy.copy(module)
    twin._modules = {name: _for_length(child, length) for name, child in module._modules.items()}
    if hasattr(twin, "num_frames"):
        twin.num_frames = length
    return twin
