"""Grad-CAM on the last spatial feature map of each stream, which is found by watching one forward pass."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .network import Network, StreamOutput

MOST_EXTRA_TOKENS = 8  # Class and register tokens, which come before the patches.
# By number of axes, the permutations that put the channels last: from NCHW, NHWC, BCTHW, BTCHW and BTHWC.
AXIS_ORDERS: dict[int, list[tuple[int, ...]]] = {
    4: [(0, 2, 3, 1), (0, 1, 2, 3)],
    5: [(0, 2, 3, 4, 1), (0, 1, 3, 4, 2), (0, 1, 2, 3, 4)],
}


class FeatureMap(NamedTuple):
    output: Tensor
    as_grid: Callable[[Tensor], Tensor]
    """Rearranges the output, or its gradient, to (T', h, w, C)."""


def grad_cam(
    network: Network, clips: Mapping[str, Tensor], objective: Callable[[dict[str, StreamOutput]], Tensor]
) -> dict[str, Tensor]:
    """Where each stream found evidence for a scalar `objective` of the output: (T, h, w) in 0..1, for one clip.

    The gradient weights each cell on its own. That is Grad-CAM under average pooling, and stays true under max
    pooling and attention. A stream that adds no evidence gets zeros.
    """
    with torch.inference_mode(False), torch.enable_grad(), _watching(network) as seen:
        inputs = {stream: x.requires_grad_().clone() for stream, x in network.normalise(clips).items()}
        if any(len(x) != 1 for x in inputs.values()):
            raise ValueError("grad_cam explains one clip at a time.")
        outputs = network.classify(dict(inputs))
        score = objective(outputs)
        heat = {}
        for stream, clip in inputs.items():
            maps = _last_maps(seen, clip, outputs[stream].features)
            if not maps:
                raise ValueError(
                    f"{type(network.backbone).__name__} cannot be explained: none of its modules returns a spatial "
                    f"feature map of the {stream} stream that gradients reach."
                )
            heat[stream] = _heat(maps, score, frames=clip.shape[1])
        return heat


@contextmanager
def _watching(network: Network) -> Iterator[list[Tensor]]:
    """Puts the network in eval mode and collects what its backbone's modules return, in order."""
    seen: list[Tensor] = []

    def record(_module: nn.Module, _inputs: object, output: object) -> None:
        output = output[0] if isinstance(output, tuple) and output else output
        if isinstance(output, Tensor) and output.grad_fn is not None:
            seen.append(output)

    modes = {module: module.training for module in network.modules()}
    hooks = [module.register_forward_hook(record) for module in network.backbone.modules()]
    network.eval()
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training


def _last_maps(seen: list[Tensor], clip: Tensor, features: Tensor) -> list[FeatureMap]:
    """The last feature map between this clip and its features, then the earlier ones of the same shape."""
    upstream = _history(features)
    maps: list[FeatureMap] = []
    grids: list[torch.Size] = []
    for output in seen:
        if output.grad_fn not in upstream:
            continue
        as_grid = _token_layout(output, grids) if output.ndim == 3 else _image_layout(output, clip)
        if as_grid is not None:
            maps.append(FeatureMap(output, as_grid))
            grids.append(as_grid(output).shape[:3])
    while maps and clip.grad_fn not in _history(maps[-1].output):
        maps.pop()
    return [found for found in reversed(maps) if found.output.shape == maps[-1].output.shape]


def _history(tensor: Tensor) -> set[Any]:
    """Every autograd node that led to the tensor."""
    nodes: set[Any] = set()
    pending: list[Any] = [tensor.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending.extend(parent for parent, _ in node.next_functions)
    return nodes


def _image_layout(output: Tensor, clip: Tensor) -> Callable[[Tensor], Tensor] | None:
    """The first usual order of axes under which the output is a shrunken clip of the same proportions."""
    _, frames, _, height, width = clip.shape
    for order in AXIS_ORDERS.get(output.ndim, []):
        as_grid = partial(_permuted, order=order)
        t, h, w, _ = as_grid(output).shape
        if t <= frames and h <= height and w <= width and h * w > 1 and abs(h * width - w * height) <= height + width:
            return as_grid
    return None


def _permuted(x: Tensor, order: tuple[int, ...]) -> Tensor:
    return x.permute(order).flatten(0, -4)


def _token_layout(output: Tensor, grids: list[torch.Size]) -> Callable[[Tensor], Tensor] | None:
    """Tokens lie on the grid of an earlier map, usually the patch embedding's, with one sequence a frame or a clip."""
    sequences, length, _ = output.shape
    for grid in reversed(grids):
        patches = grid.numel() // sequences
        if sequences in (1, grid[0]) and 0 <= length - patches <= MOST_EXTRA_TOKENS:
            return partial(_patches, count=patches, grid=grid)
    return None


def _patches(x: Tensor, count: int, grid: torch.Size) -> Tensor:
    return x[:, -count:].reshape(*grid, -1)


def _heat(maps: list[FeatureMap], score: Tensor, frames: int) -> Tensor:
    evidence = torch.zeros(maps[0].as_grid(maps[0].output).shape[:3], device=score.device)
    # A transformer that reads only its class token leaves the patches of its last layers without a gradient.
    for output, as_grid in maps:
        (gradient,) = torch.autograd.grad(score, output, retain_graph=True, allow_unused=True)
        if gradient is None:
            break
        if as_grid(gradient).any():
            evidence = (as_grid(gradient).float() * as_grid(output.detach())).sum(-1).relu()
            break
    evidence = F.interpolate(evidence[None, None], (frames, *evidence.shape[1:]), mode="trilinear")[0, 0]
    return evidence / evidence.max().clamp_min(torch.finfo(evidence.dtype).tiny)
