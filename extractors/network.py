"""What the extractors that apply a network have in common."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from actionfuse.backbones import Network, build_backbone, fast_dtype, for_inference
from actionfuse.configs import InputError, ViewsConfig
from actionfuse.datamodules.clips import Clip, ClipFormat, fixed_views, load_clip, view_layout
from actionfuse.datamodules.isolation import Workers
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.sampling import Box
from actionfuse.datamodules.view_loader import views_apart
from actionfuse.extractors.base import FEATURES, LOGITS, Extractor, Outputs, file_name
from actionfuse.extractors.weights import read_weights
from actionfuse.plumbing.errors import as_input_error

FRAMES_PER_HEAT_MAP = 6
IMAGE_MODEL_PRIOR = 0.25  # it knows the scene better than the action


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


def with_weights(network: Network, file: Path, *, heads: Sequence[str] = (), partly: bool = False) -> Network:
    """Of the classifiers, only those in `heads` are read. With `partly`, the file may hold more than the network."""
    own = network.state_dict()
    unread = {key for key in own if key.startswith("heads.") and key.split(".")[1] not in heads}
    stored = {key: value for key, value in read_weights(file).items() if key in own or not partly}
    try:
        network.load_state_dict(stored | {key: own[key] for key in unread})
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{file} does not fit the backbone. Has the plugin changed?\n{error}") from error
    return network.eval()


def clip_format(network: Network) -> ClipFormat:
    body = network.backbone
    return ClipFormat(tuple(network.streams), body.flow_fields, body.clip_length, body.input_size, body.any_shape)


def try_out(network: Network, size: int, chunks: int, setting: str) -> None:
    """Refuse now a size that the network cannot take. `setting` is where it came from."""
    form = clip_format(network)
    side, frames = form.input_size or size, form.clip_length or chunks
    shapes = {stream: (1, frames, network.backbone.channels(stream), side, side) for stream in form.streams}
    try:
        with torch.no_grad(), as_input_error():
            network.eval()({stream: torch.zeros(shape, dtype=torch.uint8) for stream, shape in shapes.items()})
    except (AssertionError, RuntimeError) as error:
        hint = "" if form.input_size else f" Try another {setting}."
        raise InputError(f"The network cannot take frames of {side} px: {error}{hint}") from error


class NetworkExtractor(Extractor):
    """A recording's mean output over its fixed views. Threads load in parallel and compute in turn.

    `dtype` is a torch type's name, or None for the device's fastest.
    """

    parallel = True
    network: Network
    fine_tuned: Sequence[str] = ()

    def __init__(self, streams: Mapping[str, str], views: ViewsConfig, dtype: str | None) -> None:
        """`streams` gives each stream's block."""
        self.streams, self.views, self.dtype = dict(streams), views, dtype
        self.device = torch.device("cpu")
        self._turn: AbstractContextManager[Any] = threading.Lock()
        self._loaders: Workers | None = None

    @property
    def blocks(self) -> list[str]:
        return list(self.streams.values())

    def allow_mirror(self, keeps_class: bool) -> None:
        self.views = replace(self.views, flip=self.views.flip and keeps_class)

    def file(self, folder: Path) -> Path:
        return folder / f"{file_name(self.title)}.safetensors"

    def load(self, file: Path, device: str | None) -> None:
        self.use(self.read_network(file), device)

    def use(self, network: Network, device: torch.device | str | None) -> None:
        self.network = network
        vars(self).pop("_fast", None)
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))

    def read_network(self, file: Path) -> Network:
        raise NotImplementedError

    def clips(self, recording: Recording) -> Clip:
        """uint8 (views, T, C, H, W) per stream."""
        if self._loaders and recording.folder:
            return views_apart(self._loaders, recording, clip_format(self.network), self.views)
        return fixed_views(recording, clip_format(self.network), self.views)

    def covering_clips(self, recording: Recording) -> tuple[Iterable[tuple[np.ndarray, Clip]], Box]:
        """Clips (T, C, H, W) that cover the recording densely, each with its frames' positions, and their box."""
        form = clip_format(self.network)
        count = max(self.views.clips, recording.frames.count // (self.views.chunks * FRAMES_PER_HEAT_MAP))
        positions, box, size = view_layout(recording, form, replace(self.views, clips=count))
        return ((row, load_clip(recording, form, row, box, size)) for row in positions), box

    def extract(self, recording: Recording) -> Outputs:
        clips = {stream: torch.from_numpy(clip).to(self.device) for stream, clip in self.clips(recording).items()}
        with self._turn, torch.inference_mode(), as_input_error():
            result = self._fast(clips)
        outputs = {FEATURES + block: result[stream].features for stream, block in self.streams.items()}
        outputs |= {LOGITS + block: result[s].logits for s, block in self.streams.items() if s in self.fine_tuned}
        return {name: values.mean((0, 1)).cpu().numpy() for name, values in outputs.items()}

    @property
    def compute_type(self) -> torch.dtype:
        return getattr(torch, self.dtype) if self.dtype else fast_dtype(self.device)

    def shared_by(self, threads: int) -> AbstractContextManager[None]:
        return self._with_loaders(threads)

    @contextmanager
    def _with_loaders(self, threads: int) -> Iterator[None]:
        with super().shared_by(threads), Workers() as workers:
            self._loaders = workers if threads > 1 and self.device.type != "cpu" else None
            try:
                yield
            finally:
                self._loaders = None

    @contextmanager
    def _a_core_each(self, threads: int) -> Iterator[None]:
        """On a CPU, a clip on each core is faster than all cores on each clip."""
        turn, cores = self._turn, torch.get_num_threads()
        if self._fast and self.device.type == "cpu":
            self._turn = nullcontext()
            torch.set_num_threads(max(1, cores // threads))
        try:
            yield
        finally:
            self._turn = turn
            torch.set_num_threads(cores)

    @cached_property
    def _fast(self) -> torch.nn.Module:
        with torch.inference_mode(False):
            return for_inference(self.network, self.device, self.compute_type)
