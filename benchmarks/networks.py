"""Training and export speed of the ResNet-50 backbones beside the same networks in plain fp32 PyTorch.

    python benchmarks/networks.py

It measures the GPU if there is one, else the CPU. Weights and clips are random, so nothing is downloaded or read.
"""

import copy
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from measure import best_seconds, print_table
from torch import Tensor, nn
from torch.nn import functional as F

from actionfuse.backbones import Network, build_backbone, fast_dtype, for_inference

CLASSES = 51
Clips = dict[str, Tensor]


class Case(NamedTuple):
    backbone: str
    task: str
    clips: int
    frames: int
    side: int


BACKBONES = ("resnet", "t_resnet", "st_resnet", "st_multiplier")
GPU_CASES = [Case(name, task, 16, 8, 224) for name in BACKBONES for task in ("training", "export")]
CPU_CASES = [
    Case("t_resnet", "training", 16, 4, 112),
    Case("t_resnet", "export", 4, 4, 112),
    Case("t_resnet", "export", 4, 8, 224),
]
CASES_WITHOUT_BF16 = [Case("t_resnet", "training", 4, 4, 112), Case("t_resnet", "export", 4, 4, 112)]


class Plain(nn.Module):
    """A Network's own weights, run the usual way: fp32, channels first, and every layer a separate step.

    With `conv3d` tensors are (B, C, T, H, W) throughout; without, they are (B * T, C, H, W) outside temporal layers.
    """

    def __init__(self, name: str, network: Network, conv3d: bool) -> None:
        super().__init__()
        self.name, self.conv3d, self.frames = name, conv3d, 0
        self.network = copy.deepcopy(network)
        for parameter in self.network.parameters():
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)

    def to_5d(self, x: Tensor) -> Tensor:
        return x if self.conv3d else x.unflatten(0, (-1, self.frames)).transpose(1, 2)

    def from_5d(self, x: Tensor) -> Tensor:
        return x if self.conv3d else x.transpose(1, 2).flatten(0, 1).contiguous()

    def conv(self, x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1) -> Tensor:
        if weight.ndim == 4 and not self.conv3d:
            return F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)
        weight = weight if weight.ndim == 5 else weight.unsqueeze(2)
        padding = [size // 2 for size in weight.shape[2:]]
        return self.from_5d(F.conv3d(self.to_5d(x).contiguous(), weight, bias, (1, stride, stride), padding))

    def norm(self, x: Tensor, norm: nn.BatchNorm2d) -> Tensor:
        return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, self.training)

    def layer(self, x: Tensor, layer: nn.Module) -> Tensor:
        y = self.conv(x, layer.weight, None, layer.stride)
        if (branch := layer.temporal) is not None:
            t = self.conv(self.norm(x, branch.norm).relu_(), branch.weight, branch.bias, layer.stride)
            per_channel = (-1, *[1] * (t.ndim - 2))
            y = y + t * branch.gain.view(per_channel) + branch.offset.view(per_channel)
        return self.norm(y, layer.norm)

    def unit_sum(self, x: Tensor, branch_input: Tensor, unit: nn.Module) -> Tensor:
        y = self.layer(self.layer(branch_input, unit.conv1).relu_(), unit.conv2).relu_()
        if unit.mixer is not None:
            y = self.conv(y, unit.mixer.weight, unit.mixer.bias)
        return self.layer(y, unit.conv3).add_(x if unit.shortcut is None else self.layer(x, unit.shortcut))

    def tower(self, clip: Tensor, tower: nn.Module, motion: list[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        """The last feature map as (B, C, T, H, W), and the output of each stage's first unit."""
        x = self.layer(self.from_5d(clip.transpose(1, 2)).contiguous(), tower.conv1).relu_()
        x = F.max_pool3d(x, (1, 3, 3), (1, 2, 2), (0, 1, 1)) if self.conv3d else F.max_pool2d(x, 3, 2, 1)
        firsts = []
        for stage, (first, *others) in enumerate(tower.units()):
            z = self.unit_sum(x, x, first)
            if motion is None:
                x = branch_input = z.relu_()
            else:
                x, branch_input = z.relu(), z + motion[stage] if self.name == "st_resnet" else z * motion[stage]
            firsts.append(x)
            for unit in others:
                x = branch_input = self.unit_sum(x, branch_input, unit).relu_()
        return self.to_5d(x), firsts

    def pool(self, x: Tensor) -> Tensor:
        if self.name == "resnet":
            return x.mean((2, 3, 4)).unsqueeze(1)
        if self.name == "t_resnet":
            return x.mean((3, 4)).amax(2).unsqueeze(1)
        x = F.max_pool3d(x, (min(5, self.frames), 1, 1), (2 if self.name == "st_resnet" else 1, 1, 1))
        return x.mean((3, 4)).transpose(1, 2)

    def forward(self, clips: Clips) -> dict[str, tuple[Tensor, Tensor]]:
        self.frames = clips["rgb"].shape[1]
        towers = self.network.backbone.towers
        rgb = (clips["rgb"].float() - self.network.rgb_mean) / self.network.rgb_std
        flow, motion = self.tower((clips["flow"].float() - 128) / (0.226 * 255), towers["flow"], None)
        rgb, _ = self.tower(rgb, towers["rgb"], motion if self.name.startswith("st_") else None)
        features = {"rgb": self.pool(rgb), "flow": self.pool(flow)}
        return {stream: (x, self.network.heads[stream](x)) for stream, x in features.items()}


def random_clips(network: Network, case: Case, device: torch.device) -> Clips:
    shapes = {s: (case.clips, case.frames, network.backbone.channels(s), case.side, case.side) for s in network.streams}
    return {stream: torch.randint(256, shape, dtype=torch.uint8, device=device) for stream, shape in shapes.items()}


def training_step(model: nn.Module, clips: Clips, dtype: torch.dtype) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-4, momentum=0.9)
    device = clips["rgb"].device
    labels = torch.arange(len(clips["rgb"]), device=device) % CLASSES

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            loss = sum(F.cross_entropy(logits.mean(1), labels) for _, logits in model(clips).values())
        loss.backward()
        optimizer.step()

    return step


def export_step(model: nn.Module, clips: Clips) -> Callable[[], object]:
    model.eval()
    return torch.no_grad()(lambda: model(clips))


def repeated(step: Callable[[], object], times: int, device: torch.device) -> Callable[[], None]:
    def run() -> None:
        for _ in range(times):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize()

    return run


def measure(case: Case, device: torch.device) -> list[str]:
    torch.manual_seed(0)
    on_gpu = device.type == "cuda"
    network = Network(build_backbone(case.backbone, {}, pretrained=False), CLASSES).to(device)
    plain = Plain(case.backbone, network, conv3d=on_gpu)
    clips = random_clips(network, case, device)
    if case.task == "training":
        ours, theirs = training_step(network, clips, fast_dtype(device)), training_step(plain, clips, torch.float32)
    else:
        ours, theirs = export_step(for_inference(network, device), clips), export_step(plain, clips)

    # An untimed pass lets the libraries choose their kernels and claim their memory.
    found, expected = ours(), theirs()
    difference = ""
    if case.task == "export":
        errors = [(found[s][0] - expected[s][0]).norm() / expected[s][0].norm() for s in network.streams]
        difference = f"{max(errors).item():.2%}"
    times = 4 if on_gpu else 1
    seconds = best_seconds({"ours": repeated(ours, times, device), "plain": repeated(theirs, times, device)}, rounds=2)
    rates = [f"{times * case.clips / seconds[name]:.1f}" for name in ("ours", "plain")]
    shape = f"{case.clips} x {case.frames} x {case.side} px"
    return [case.backbone, case.task, shape, *rates, f"{seconds['plain'] / seconds['ours']:.2f}x", difference]


def report(title: str, baseline: str, cases: list[Case], device: torch.device) -> None:
    ours = str(fast_dtype(device)).removeprefix("torch.")
    header = ["backbone", "task", "clips x frames x side", f"ours ({ours})", baseline, "speed-up", "features differ by"]
    rows = [measure(case, device) for case in cases]
    print_table(f"Two-stream clips per second, {title}, torch {torch.__version__}", header, rows)


def main() -> None:
    if torch.cuda.is_available():
        # Both sides keep PyTorch's defaults, under which the baseline's convolutions already use TF32.
        report(torch.cuda.get_device_name(), "plain fp32 Conv3d (TF32)", GPU_CASES, torch.device("cuda"))
        return
    cpu = torch.device("cpu")
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA")
    title = f"{platform.machine()} CPU{f' limited to {limit}' if limit else ''}, {torch.get_num_threads()} threads"
    if fast_dtype(cpu) == torch.float32:
        report(title, "plain fp32 NCHW", CASES_WITHOUT_BF16, cpu)
        return
    report(title, "plain fp32 NCHW", CPU_CASES, cpu)
    # oneDNN reads its limit once, so a processor without bf16 takes another process.
    without_bf16 = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    subprocess.run([sys.executable, __file__], env=without_bf16, check=True)


if __name__ == "__main__":
    main()
