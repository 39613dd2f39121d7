"""A fast copy of a trained network for feature export and prediction."""

import copy
import math

import torch
from torch import Tensor, nn

from .folding import fold
from .network import Network, StreamOutput
from .precision import fast_dtype

# About eight frames at 224 px. Larger activations fall out of the processor's cache, and run slower per frame.
CPU_PIXELS_PER_PASS = 400_000


class InferenceNetwork(nn.Module):
    """Called like a Network, with clips on any device. It records no gradients and stays on its device."""

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.device, self.dtype, self.streams = device, dtype, network.streams
        self.network = copy.deepcopy(network).to(device).eval().requires_grad_(False)
        fold(self.network, dtype)
        self.eval()

    def forward(self, clips: dict[str, Tensor]) -> dict[str, StreamOutput]:
        clips = {stream: clip.to(self.device) for stream, clip in clips.items() if stream in self.streams}
        with torch.no_grad(), torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            parts = [self.network(part) for part in self._passes(clips)]
        return {
            stream: StreamOutput(*map(torch.cat, zip(*(part[stream] for part in parts), strict=True)))
            for stream in self.streams
        }

    def _passes(self, clips: dict[str, Tensor]) -> list[dict[str, Tensor]]:
        first = next(iter(clips.values()), None)
        if self.device.type != "cpu" or first is None or first.ndim != 5:  # The network says what is wrong with those.
            return [clips]
        size = math.ceil(CPU_PIXELS_PER_PASS / first[0, :, 0].numel())
        return [{stream: clip[i : i + size] for stream, clip in clips.items()} for i in range(0, len(first), size)]


def for_inference(network: Network, device: torch.device | str, dtype: torch.dtype | None = None) -> InferenceNetwork:
    """An eval-mode copy that computes in `dtype`, by default the fastest, and returns float32."""
    return InferenceNetwork(network, torch.device(device), dtype or fast_dtype(device))
