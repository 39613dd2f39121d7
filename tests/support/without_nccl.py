"""A plugin that makes ranks talk over gloo, as on Windows. NCCL refuses two ranks on one GPU."""

import torch

torch.distributed.is_nccl_available = lambda: False
