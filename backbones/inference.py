"""A fast copy of a trained network for feature export and prediction."""

import copy
import os

import torch
from torch import Tensor, nn

from .folding import fold
from .network import Network, StreamOutput

ISA_LIMITS_WITH_BF16 = ("BF16", "FP16", "AMX", "AVX10", "ALL", "DEFAULT")


def fast_dtype(device: torch.device | str) -> torch.dtype:
    """bfloat16 where the hardware computes in it, else float32: emulated bfloat16 is slower than float32."""
    device = torch.device(device)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and _cpu_has_bf16()
    return torch.bfloat16 if native else torch.float32


class InferenceNetwork(nn.Module):
    """Called like a Network, with clips on any device. It records no gradients and stays on its device."""

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.device, self.dtype, self.streams = device, dtype, network.streams
        self.network = copy.deepcopy(network).to(device).eval().requires_grad_(False)
        fold(self.network, dtype)
        self.eval()

    def forward(self, clips: dict[str, Tensor]) -> dict[str, StreamOutput]:
        with torch.no_grad(), torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.network({name: clip.to(self.device) for name, clip in clips.items() if name in self.streams})


def for_inference(network: Network, device: torch.device | str, dtype: torch.dtype | None = None) -> InferenceNetwork:
    """An eval-mode copy that computes in `dtype`, by default the fastest, and returns float32."""
    return InferenceNetwork(network, torch.device(device), dtype or fast_dtype(device))


def _cpu_has_bf16() -> bool:
    # oneDNN, which runs the convolutions, can be told to use fewer instructions than the processor has.
    limit = (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL").upper()
    allowed = any(name in limit for name in ISA_LIMITS_WITH_BF16)
    return allowed and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
