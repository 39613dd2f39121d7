"""A backbone with input normalisation before it and a classifier per stream after it."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actionfuse.plumbing.streams import NO_MOTION

from .base import Backbone, checked_streams

# One step of flow counts as much as one grey level of an ImageNet image, as in the published networks.
FLOW_STD = 0.226 * 255


class StreamOutput(NamedTuple):
    """What a Network gives for one stream."""

    features: Tensor
    """float32 (B, P, width), for P time positions; P is 1 where the backbone pools over time."""
    logits: Tensor
    """float32 (B, P, classes)."""


class Network(nn.Module):
    """A backbone between the normalisation of its input and one linear classifier per stream.

    Args:
        backbone: gives the features.
        num_classes: the width of each classifier.
        dropout: by stream, the rate before its classifier.
    """

    rgb_mean: Tensor
    rgb_std: Tensor

    def __init__(self, backbone: Backbone, num_classes: int, dropout: Mapping[str, float] | None = None) -> None:
        super().__init__()
        self.backbone, self.num_classes = backbone, num_classes
        self.streams = checked_streams(backbone.streams)
        self.dropout = dict(dropout or {})
        widths = getattr(backbone, "num_features", None)
        if not isinstance(widths, Mapping) or not set(self.streams) <= set(widths):
            raise ValueError(
                f"{type(backbone).__name__} must set self.num_features to the width of each stream, "
                f"such as {dict.fromkeys(self.streams, 512)}."
            )
        self.heads = nn.ModuleDict({stream: _classifier(widths[stream], num_classes) for stream in self.streams})
        self.register_buffer("rgb_mean", 255.0 * torch.tensor(backbone.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("rgb_std", 255.0 * torch.tensor(backbone.std).view(-1, 1, 1), persistent=False)
        if backbone.channels_last:
            for parameter in backbone.parameters():
                parameter.data = as_channels_last(parameter.data)

    def forward(self, clips: dict[str, Tensor]) -> dict[str, StreamOutput]:
        """uint8 (B, T, C, H, W) per stream: RGB, or interleaved (dx, dy) fields in which 128 means no motion."""
        return self.classify(self.normalise(clips))

    def normalise(self, clips: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """From what `forward` takes to the float32 (B, T, C, H, W) per stream that the backbone takes."""
        layout = torch.channels_last if self.backbone.channels_last else torch.contiguous_format
        normalised = {}
        for stream in self.streams:
            clip, channels = clips.get(stream), self.backbone.channels(stream)
            if clip is None or clip.dtype != torch.uint8 or clip.ndim != 5 or clip.shape[2] != channels:
                raise ValueError(f"The {stream} clips must be uint8 (B, T, {channels}, H, W), not {_describe(clip)}.")
            if stream == "rgb":
                frames = clip.flatten(0, 1).float().sub_(self.rgb_mean).div_(self.rgb_std)
            else:
                frames = clip.flatten(0, 1).contiguous(memory_format=layout).float().sub_(NO_MOTION).div_(FLOW_STD)
            normalised[stream] = frames.contiguous(memory_format=layout).unflatten(0, (-1, clip.shape[1]))
        return normalised

    def classify(self, normalised: dict[str, Tensor]) -> dict[str, StreamOutput]:
        """The rest of `forward`, after `normalise`."""
        batch = normalised[self.streams[0]].shape[0]
        returned = self.backbone(normalised)
        outputs = {}
        for stream, head in self.heads.items():
            features = self._checked_features(returned, stream, batch).float()
            # The classifier costs next to nothing, and bf16 logits have under three digits.
            with torch.autocast(features.device.type, enabled=False):
                logits = head(F.dropout(features, self.dropout.get(stream, 0.0), self.training))
            outputs[stream] = StreamOutput(features, logits)
        return outputs

    def _checked_features(self, returned: object, stream: str, batch: int) -> Tensor:
        width = self.backbone.num_features[stream]
        x = returned.get(stream) if isinstance(returned, Mapping) else None
        if isinstance(x, Tensor) and x.ndim in (2, 3) and x.shape[0] == batch and x.shape[-1] == width:
            return x if x.ndim == 3 else x.unsqueeze(1)
        found = _describe(x) if isinstance(returned, Mapping) else f"a {type(returned).__name__} with no dict around it"
        raise ValueError(
            f"{type(self.backbone).__name__}.forward must return a dict whose '{stream}' is ({batch}, {width}) or "
            f"({batch}, positions, {width}) for these {batch} clips, not {found}."
        )


def as_channels_last(kernel: Tensor) -> Tensor:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    return kernel.to(memory_format=layouts[kernel.ndim]) if kernel.ndim in layouts else kernel


def _classifier(width: int, num_classes: int) -> nn.Linear:
    head = nn.Linear(width, num_classes)
    nn.init.normal_(head.weight, std=0.01)
    nn.init.zeros_(head.bias)
    return head


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}"
    return "missing" if value is None else f"a {type(value).__name__}"
