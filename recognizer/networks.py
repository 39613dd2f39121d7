"""A run's networks: built from its settings, stored, reopened and applied to stored videos."""

import hashlib
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from actionfuse.backbones import Network, build_backbone, fast_dtype, for_inference
from actionfuse.configs import Config, ViewsConfig
from actionfuse.datamodules.clips import ClipFormat, fixed_views
from actionfuse.datamodules.store import StoredVideo
from actionfuse.plumbing.errors import as_input_error
from actionfuse.plumbing.files import write_bytes
from actionfuse.recognizer.features import FEATURES, LOGITS, Outputs

IMAGE_MODEL_ALIASES = {"dinov2": "vit_small_patch14_dinov2.lvd142m"}


def build_network(
    backbone: Mapping[str, Any],
    streams: Sequence[str],
    classes: int,
    *,
    dropout: Mapping[str, float] | None = None,
    pretrained: bool = True,
) -> Network:
    arguments = {key: value for key, value in backbone.items() if key != "name"}
    pretrained = arguments.pop("pretrained", True) and pretrained
    with as_input_error():
        body = build_backbone(backbone["name"], arguments, streams=streams, pretrained=pretrained)
        return Network(body, classes, {name: rate for name, rate in (dropout or {}).items() if name in body.streams})


def build_image_model(block: str, *, pretrained: bool = True) -> Network:
    """A frozen timm model. Only its features are used."""
    return build_network(
        {"name": "timm", "model": IMAGE_MODEL_ALIASES.get(block, block)}, ["rgb"], 1, pretrained=pretrained
    )


def save_weights(network: Network, file: Path) -> None:
    # Copies, because safetensors refuses tied and channels-last tensors.
    state = {
        key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in network.state_dict().items()
    }
    write_bytes(file, safetensors.torch.save(state))


def weights_digest(network: Network) -> str:
    digest = hashlib.sha256()
    for value in network.state_dict().values():
        digest.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def clip_format(network: Network) -> ClipFormat:
    body = network.backbone
    return ClipFormat(tuple(network.streams), body.flow_fields, body.clip_length, body.input_size, body.any_shape)


def inference_dtype(config: Config, device: torch.device) -> torch.dtype:
    wants_full = str(config.trainer.get("precision")).startswith("32")
    return torch.float32 if wants_full else fast_dtype(device)


class NetworkExtractor:
    """A video's mean output over its fixed views. Threads may share one: they load in parallel and compute in turn."""

    def __init__(
        self,
        network: Network,
        views: ViewsConfig,
        device: torch.device,
        dtype: torch.dtype,
        *,
        blocks: Mapping[str, str] | None = None,
        fine_tuned: Sequence[str] = (),
    ) -> None:
        self.form, self.views, self.device = clip_format(network), views, device
        self.blocks = blocks or {stream: stream for stream in network.streams}
        self.fine_tuned = fine_tuned
        self._network = for_inference(network, device, dtype)
        self._turn = threading.Lock()

    def __call__(self, video: StoredVideo) -> Outputs:
        views = fixed_views(video, self.form, self.views)
        clips = {stream: torch.from_numpy(clip).to(self.device) for stream, clip in views.items()}
        with self._turn, torch.inference_mode(), as_input_error():
            result = self._network(clips)
        outputs = {FEATURES + block: result[stream].features for stream, block in self.blocks.items()}
        outputs |= {LOGITS + stream: result[stream].logits for stream in self.fine_tuned}
        return {name: values.mean((0, 1)).cpu().numpy() for name, values in outputs.items()}
