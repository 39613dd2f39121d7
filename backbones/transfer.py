"""Carrying weights from one network to another of a related shape."""

from collections.abc import Mapping

from torch import Tensor, nn

from .layers import inflated


def transfer_weights(network: nn.Module, state_dict: Mapping[str, Tensor], *, heads: bool) -> list[str]:
    """Copy what matches by name and shape from another Network's state, and return the keys that were loaded.

    A 2-D kernel is spread evenly over the taps of a temporal one, and the reverse. `heads` includes the classifiers.
    """
    matching = {}
    for key, target in network.state_dict().items():
        if key not in state_dict or (key.startswith("heads.") and not heads):
            continue
        source = state_dict[key]
        if (source.ndim, target.ndim) == (4, 5):
            source = inflated(source, target.shape[2])
        elif (source.ndim, target.ndim) == (5, 4):
            source = source.sum(2)
        if source.shape == target.shape:
            matching[key] = source
    network.load_state_dict(matching, strict=False)
    return list(matching)


def stem_for(channels: int, kernel: Tensor) -> Tensor:
    """A first-layer kernel for another number of channels: the mean over the colours, repeated and not rescaled."""
    if kernel.shape[1] == channels:
        return kernel
    return kernel.mean(1, keepdim=True).repeat_interleave(channels, 1)
