"""Fine-tuning a Transformers model."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from .hf_model import HFModel, describe_model, find_model, load_model


class HFBackbone(HFModel, name="hf"):
    """A video model on clips of its own length and size, or an image model averaged over the frames.

    Args:
        model: a name on the hub, a short name such as `xclip`, or a folder that `save_pretrained` wrote.
        layers: how many of the last transformer layers are trained, with all that follows them. None trains it whole.
        pretrained: False starts from random weights.
        description: what a run recorded of the model. With it, and not `pretrained`, `model` is not looked for.
    """

    def __init__(
        self,
        *,
        model: str,
        layers: int | None = None,
        pretrained: bool = True,
        description: Mapping[str, Any] | None = None,
    ) -> None:
        if layers is not None and not (isinstance(layers, int) and layers >= 0):
            raise ValueError(f"backbone.layers must be a whole number from 0 up, or null for all, not {layers!r}.")
        try:
            folder = find_model(model) if pretrained or not description else None
            self.description = describe_model(folder) if folder else dict(description or {})
            super().__init__(self.description, folder if pretrained else None, exact=True)
        except ValueError as error:
            raise ValueError(f"backbone.model={model} cannot be used. {error}") from error
        self.train()  # transformers loads in eval mode, and Lightning keeps the mode that it finds
        if layers is not None:
            _train_only_last(layers, self.model)
        self.register_state_dict_post_hook(_to_published_names)
        self.register_load_state_dict_pre_hook(_from_published_names)

    def recorded_arguments(self) -> dict[str, Any]:
        return {"description": self.description}

    def forward(self, clips: dict[str, Tensor]) -> dict[str, Tensor]:
        # Some families give vectors of length 1, on which a new classifier would need far larger steps.
        features = super().forward(clips)["rgb"].float()
        return {"rgb": F.layer_norm(features, features.shape[-1:])}


def _train_only_last(layers: int, model: nn.Module) -> None:
    stack = max((each for each in model.modules() if isinstance(each, nn.ModuleList)), key=len)
    if layers > len(stack):
        raise ValueError(f"backbone.layers={layers}, but the model has only {len(stack)}.")
    parameters = list(model.parameters())
    start = next(at for at, each in enumerate(parameters) if each is next(stack.parameters()))
    for parameter in [*parameters[:start], *stack[: len(stack) - layers].parameters()]:
        parameter.requires_grad_(False)


# Releases of transformers rename their modules, but all of them read the names of the published checkpoints.
def _to_published_names(backbone: HFBackbone, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    from transformers.core_model_loading import revert_weight_conversion

    published = revert_weight_conversion(backbone.model, _take(state, prefix))
    state.update({f"{prefix}model.{name}": value for name, value in published.items()})


def _from_published_names(backbone: HFBackbone, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    if published := _take(state, prefix):
        state.update(load_model(backbone.description, published, exact=True).state_dict(prefix=f"{prefix}model."))


def _take(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    start = f"{prefix}model."
    return {name.removeprefix(start): state.pop(name) for name in list(state) if name.startswith(start)}
