"""Any image model of timm, applied to each frame. timm is imported late, because that takes seconds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from actionfuse.plumbing.streams import STREAMS

from .base import Backbone, checked_streams
from .pretrained import DownloadError, hub_file, local_file, read_weights
from .transfer import stem_for

# Models made for larger images, such as DINOv2 at 518 px, cost too much per video frame at their own size.
LARGEST_NATIVE_SIZE = 512
REDUCED_SIZE = 224
USUAL_SIDE, USUAL_WIDTH = 112, 144
SETTING = "backbone.weights"


class TimmModel(Backbone, name="timm"):
    """One copy of an image model per stream, averaged over time: (B, T, C, H, W) -> (B, width).

    Args:
        model: a name from `timm.list_pretrained()`.
        weights: a file with its state dict, in place of the hub's.
        size: the side of the square input; by default the recipe's, unless the model needs its own.
        streams, pretrained: as for ResNet.
    """

    streams: tuple[str, ...] = STREAMS
    channels_last = True

    def __init__(
        self,
        *,
        model: str,
        weights: str | None = None,
        size: int | None = None,
        streams: Sequence[str] = STREAMS,
        pretrained: bool = True,
    ) -> None:
        import timm

        super().__init__()
        self.streams = checked_streams(streams)
        if size is not None and not (isinstance(size, int) and size > 0):
            raise ValueError(f"backbone.size must be a number of pixels, such as 224, not {size!r}.")
        config = _configuration(model)
        self.mean, self.std, self.input_size = tuple(config.mean), tuple(config.std), size
        create = partial(timm.create_model, model, num_classes=0)
        native = config.input_size[-1]
        if config.fixed_input_size:
            self.input_size = size or (native if native <= LARGEST_NATIVE_SIZE else REDUCED_SIZE)
            if self.input_size != native:
                create = partial(create, img_size=self.input_size)

        if not pretrained:
            image_model = create()
        elif weights is not None:
            image_model = _from_own_file(create, model, weights)
        else:
            image_model = _from_hub(create, model, config)
        has_patches = hasattr(image_model, "patch_embed")
        if self.input_size is None and not _takes(image_model, USUAL_SIDE, USUAL_SIDE if has_patches else USUAL_WIDTH):
            self.input_size = native
        self.towers = nn.ModuleDict()
        if "rgb" in self.streams:
            self.towers["rgb"] = image_model
        if "flow" in self.streams:
            self.towers["flow"] = create(in_chans=self.channels("flow"))
            _copy_to_flow(image_model, self.towers["flow"])
        self.any_shape = self.input_size is None and not has_patches
        width: Any = getattr(image_model, "head_hidden_size", None) or image_model.num_features
        self.num_features = dict.fromkeys(self.streams, width)

    def forward(self, clips: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            stream: tower(clips[stream].flatten(0, 1)).float().unflatten(0, (-1, clips[stream].shape[1])).mean(1)
            for stream, tower in self.towers.items()
        }


def _takes(image_model: nn.Module, height: int, width: int) -> bool:
    """Some models need a least size, a square or a multiple of their window, and timm's settings do not say which."""
    try:
        with torch.no_grad():
            image_model.eval()(torch.zeros(1, 3, height, width))
    except AssertionError, RuntimeError, ValueError:
        return False
    finally:
        image_model.train()
    return True


def _configuration(model: str) -> Any:
    import timm

    try:
        config = timm.get_pretrained_cfg(model) if timm.is_model(model) else False
    except RuntimeError as error:
        known = timm.list_pretrained(f"{model.partition('.')[0]}.*")
        raise ValueError(f"timm has no weights named '{model}'. It has: {', '.join(known) or 'none'}.") from error
    if config is False:
        raise ValueError(f"timm has no model named '{model}'; timm.list_pretrained() gives the names.")
    return config or timm.models.PretrainedCfg()


def _with_weights(create: Callable[..., nn.Module], weights: dict[str, Tensor]) -> nn.Module:
    # Loading through timm renames old keys and resizes position embeddings.
    loaded: Any = create(pretrained=True, pretrained_cfg_overlay={"state_dict": weights})
    loaded.pretrained_cfg.pop("state_dict", None)  # It would keep a second copy of the weights alive.
    return loaded


def _from_hub(create: Callable[..., nn.Module], model: str, config: Any) -> nn.Module:
    if config.hf_hub_id and not config.hf_hub_filename:
        return _with_weights(create, read_weights(hub_file(config.hf_hub_id, setting=SETTING)))
    try:
        return create(pretrained=True)
    except (OSError, RuntimeError) as error:
        raise DownloadError(
            f"Could not get pretrained weights for {model} ({type(error).__name__}). Pass {SETTING}=FILE."
        ) from error


def _from_own_file(create: Callable[..., nn.Module], model: str, source: str) -> nn.Module:
    weights = read_weights(local_file(source, setting=SETTING))
    mismatch = ValueError(f"{source} does not hold the weights of timm's {model}.")
    # timm passes over missing weights in silence. They show as random values equal to a twin's with the same seed.
    with torch.random.fork_rng(devices=[]):
        untrained = create()
    try:
        loaded = _with_weights(create, weights)
    except (RuntimeError, KeyError) as error:
        raise mismatch from error
    for before, after in zip(untrained.parameters(), loaded.parameters(), strict=True):
        if before.min() < before.max() and torch.equal(before, after):
            raise mismatch
    return loaded


def _copy_to_flow(image_model: nn.Module, flow_model: nn.Module) -> None:
    state = flow_model.state_dict()
    for key, value in image_model.state_dict().items():
        if value.ndim > 1:
            value = stem_for(state[key].shape[1], value)
        if value.shape == state[key].shape:
            state[key] = value
    flow_model.load_state_dict(state)
