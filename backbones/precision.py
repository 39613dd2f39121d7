"""Which floating-point type a device is fastest in."""

import os

import torch

ISA_LIMITS_WITH_BF16 = ("BF16", "FP16", "AMX", "AVX10", "ALL", "DEFAULT")


def fast_dtype(device: torch.device | str) -> torch.dtype:
    """bfloat16 where the hardware computes in it, else float32: emulated bfloat16 is slower than float32."""
    device = torch.device(device)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and _cpu_has_bf16()
    return torch.bfloat16 if native else torch.float32


def _cpu_has_bf16() -> bool:
    # oneDNN, which runs the convolutions, can be told to use fewer instructions than the processor has.
    limit = (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL").upper()
    allowed = any(name in limit for name in ISA_LIMITS_WITH_BF16)
    return allowed and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
