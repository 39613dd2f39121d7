"""What every backbone promises, and the register of their names."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from actionfuse.plumbing.plugins import Registry
from actionfuse.plumbing.streams import STREAMS

REGISTRY: Registry[type[Backbone]] = Registry("backbone")


class Backbone(nn.Module):
    """Turns clips into features. `class MyNet(Backbone, name="my_net")` becomes `backbone=my_net`."""

    streams: tuple[str, ...] = ("rgb",)
    num_features: dict[str, int]
    """The width of each stream's output; the constructor sets it."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    clip_length: int | None = None
    """Frames per clip; None leaves it to the recipe."""
    flow_fields: int = 10
    """Flow fields stacked at each time position, two channels each."""
    input_size: int | None = None
    """A fixed square side; None leaves it to the recipe."""
    any_shape: bool = False
    """Whether frames need not be square."""
    channels_last: bool = False
    """Whether clips and kernels may be stored channels-last, which is faster but can break `Tensor.view`."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name is not None:
            REGISTRY.add(name, cls)

    def channels(self, stream: str) -> int:
        """C of that stream's clips."""
        return 3 if stream == "rgb" else 2 * self.flow_fields

    def recorded_arguments(self) -> dict[str, Any]:
        """More arguments of the constructor, as JSON holds them, that a run keeps so that it can be opened offline."""
        return {}

    def forward(self, clips: dict[str, Tensor]) -> dict[str, Tensor]:
        """Normalised (B, T, C, H, W) per stream -> (B, width), or (B, T', width) for a prediction per position."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(clips).")


def backbone_class(name: str) -> type[Backbone]:
    """The class that `backbone=name` stands for."""
    if name not in REGISTRY:
        raise ValueError(
            f"There is no backbone named '{name}'. Choose one of {', '.join(sorted(REGISTRY))}, "
            "or pass the file that defines it as a plugin."
        )
    return REGISTRY[name]


def checked_streams(streams: Sequence[str]) -> tuple[str, ...]:
    """The given streams, RGB first."""
    if not streams or not set(streams) <= set(STREAMS):
        raise ValueError(f"A backbone's streams must be a list of rgb, flow or both, not {streams!r}.")
    return tuple(stream for stream in STREAMS if stream in streams)
