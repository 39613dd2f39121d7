"""The vision tower of a Transformers model. transformers is imported late, because that takes seconds."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import Backbone
from .pretrained import PROCESSOR_FILES, hub_folder
from .timm_model import LARGEST_NATIVE_SIZE, REDUCED_SIZE

HUB_MODELS = {
    "xclip": "microsoft/xclip-base-patch32",
    "dinov2": "facebook/dinov2-small",
    "siglip": "google/siglip-base-patch16-224",
}
IMAGENET = (Backbone.mean, Backbone.std)
TREND = 2.3  # its weight at the ends of a clip
HALVES = ((0.5,) * 3, (0.5,) * 3)
CLIP = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))

WeightSource = Path | dict[str, Tensor] | None


def _class_token(model: Any, pixels: Tensor) -> Tensor:
    return model(pixels).last_hidden_state[:, 0]


def _mean_token(model: Any, pixels: Tensor) -> Tensor:
    return model(pixels).last_hidden_state.mean(1)


def _pooled(model: Any, pixels: Tensor) -> Tensor:
    output = model(pixels)
    return output.last_hidden_state.mean(1) if output.pooler_output is None else output.pooler_output


def _encoded(model: Any, pixels: Tensor) -> Tensor:
    return model(pixels, skip_predictor=True).last_hidden_state.mean(1)


def _across_frames(model: Any, pixels: Tensor) -> Tensor:
    """X-CLIP's video embedding knows little of the frames' order, so their mean and their trend in time join it."""
    frames = model.vision_model(pixels.flatten(0, 1)).pooler_output.unflatten(0, pixels.shape[:2])
    video = model.mit(model.visual_projection(frames)).pooler_output
    frames = F.normalize(frames.float(), dim=-1)
    ramp = torch.linspace(-TREND, TREND, frames.shape[1], device=frames.device)[:, None]
    return torch.cat([F.normalize(video.float(), dim=-1), frames.mean(1), (ramp * frames).mean(1)], dim=-1)


@dataclass(frozen=True)
class Family:
    model_class: str
    embed: Callable[[Any, Tensor], Tensor]
    normalisation: tuple[tuple[float, ...], tuple[float, ...]]  # for a folder without the processor's file
    frames: str | None = None  # the setting that holds a video model's clip length
    unused: tuple[str, ...] = ()  # how the names of the parts beside the vision tower start
    options: dict[str, Any] = field(default_factory=dict)


NO_POOLER = {"add_pooling_layer": False}
FAMILIES = {
    "xclip": Family("XCLIPModel", _across_frames, IMAGENET, "num_frames", ("text_", "prompts_", "logit_")),
    "videomae": Family("VideoMAEModel", _mean_token, IMAGENET, "num_frames"),
    "timesformer": Family("TimesformerModel", _class_token, ((0.45,) * 3, (0.225,) * 3), "num_frames"),
    "vjepa2": Family("VJEPA2Model", _encoded, IMAGENET, "frames_per_clip", ("predictor",)),
    "siglip": Family("SiglipVisionModel", _pooled, HALVES),
    "clip": Family("CLIPVisionModel", _pooled, CLIP),
    "dinov2": Family("Dinov2Model", _class_token, IMAGENET),
    "dinov2_with_registers": Family("Dinov2WithRegistersModel", _class_token, IMAGENET),
    "vit": Family("ViTModel", _class_token, HALVES, options=NO_POOLER),
}


class HFModel(Backbone):
    """A video model on a clip of its own length, or an image model averaged over the frames.

    Its arguments are those of `load_model`.
    """

    def __init__(self, description: Mapping[str, Any], weights: WeightSource, *, exact: bool = False) -> None:
        super().__init__()
        self.family = FAMILIES[description["family"]]
        self.mean, self.std = tuple(description["mean"]), tuple(description["std"])
        self.clip_length, self.input_size = description["frames"], description["size"]
        self.model = load_model(description, weights, exact=exact)
        config = self.model.config
        width = getattr(config, "vision_config", config).hidden_size
        self.num_features = {"rgb": config.projection_dim + 2 * width if description["family"] == "xclip" else width}

    def forward(self, clips: dict[str, Tensor]) -> dict[str, Tensor]:
        pixels = clips["rgb"].to(self.model.dtype)
        if self.family.frames:
            return {"rgb": self.family.embed(self.model, pixels)}
        return {
            "rgb": self.family.embed(self.model, pixels.flatten(0, 1)).float().unflatten(0, (len(pixels), -1)).mean(1)
        }

    def save(self, file: Path) -> None:
        """Under the names of the published checkpoints, which every release of transformers reads."""
        with TemporaryDirectory(dir=file.parent) as folder, _quiet():
            self.model.save_pretrained(folder, max_shard_size="1000GB")
            Path(folder, "model.safetensors").replace(file)


def local_folder(source: str, *, required: bool = False) -> Path | None:
    """None for a name on the hub."""
    if (folder := Path(source).expanduser()).is_dir():
        return folder
    if required or source.count("/") > 1 or source.startswith((".", "~", "/")):
        raise ValueError(f"there is no folder {folder}")
    return None


def find_model(source: str) -> Path:
    """The folder of a model that is given as one, or by its name on the hub or in HUB_MODELS."""
    folder = None if source in HUB_MODELS else local_folder(source)
    return folder or hub_folder(HUB_MODELS.get(source, source), accept=describe_model)


def describe_model(folder: Path) -> dict[str, Any]:
    """All but the weights of the model in `folder`, as JSON holds it."""
    config = _settings(folder / "config.json")
    name = str(config.get("model_type")).removesuffix("_vision_model")
    if name not in FAMILIES or config.get("model_type") == "xclip_vision_model":
        raise ValueError(
            f"It is a model of the type {config.get('model_type')}, which actionfuse cannot drive. "
            f"It knows {', '.join(FAMILIES)}, and never runs code that comes with a model."
        )
    family = FAMILIES[name]
    if name == "xclip":  # the text tower is built, then dropped, so the less of it the better
        config |= {"prompt_layers": 0, "text_config_dict": None}
        config["text_config"] = (config.get("text_config") or {}) | {"num_hidden_layers": 0, "vocab_size": 3}
    else:
        config = config.get("vision_config", config)
    whole = _model_class(family).config_class.from_dict(config)
    vision = getattr(whole, "vision_config", whole)
    processor = next((_settings(folder / file) for file in PROCESSOR_FILES if (folder / file).exists()), {})
    mean, std = (
        processor.get("image_mean", family.normalisation[0]),
        processor.get("image_std", family.normalisation[1]),
    )
    if not processor.get("do_normalize", True):
        mean, std = (0.0,) * 3, (1.0,) * 3
    size = getattr(vision, "crop_size", None) or vision.image_size
    if name.startswith("dinov2"):  # it takes any size, and is made for one that costs too much per frame
        crop = processor.get("crop_size") or (size if size <= LARGEST_NATIVE_SIZE else REDUCED_SIZE)
        size = crop["height"] if isinstance(crop, dict) else crop
    if not isinstance(size, int):
        raise ValueError(f"It takes images of {size}, and actionfuse can drive only models with a square input.")
    frames = family.frames and getattr(vision, family.frames)
    # An image model is there to see the scene, which a crop would cut.
    crop = bool(family.frames and processor.get("do_center_crop", True))
    preparation = {"mean": list(mean), "std": list(std), "size": size, "crop": crop, "frames": frames}
    return {"family": name, "config": _nameless(config), **preparation}


def _nameless(config: Any) -> Any:
    """transformers notes in a model's settings, and in those of its parts, the folder that it was read from."""
    if not isinstance(config, dict):
        return config
    return {key: _nameless(value) for key, value in config.items() if key != "_name_or_path"}


def _settings(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"{file} is missing or damaged. A model's folder is what `save_pretrained` writes.") from error


def _model_class(family: Family) -> Any:
    # In the checkout's own folder, our kernels/ would hide the package of that name that transformers needs.
    path, checkout = sys.path[:], Path(__file__).resolve().parents[1]
    sys.path[:] = [entry for entry in path if Path(entry).resolve() != checkout]
    try:
        return getattr(import_module("transformers"), family.model_class)
    finally:
        sys.path[:] = path


def load_model(description: Mapping[str, Any], weights: WeightSource, *, exact: bool = False) -> Any:
    """The vision tower, in bfloat16 or, if `exact`, in float32.

    Args:
        description: from `describe_model`.
        weights: the model's folder, a state dict under the published names, or None for random ones.
    """
    family = FAMILIES[description["family"]]
    cls, dtype = _model_class(family), torch.float32 if exact else torch.bfloat16
    config = cls.config_class.from_dict(deepcopy(description["config"]))
    model = cls(config, **family.options).to(dtype) if weights is None else _read(family, config, weights, dtype)
    for name in [name for name in (*model._modules, *model._parameters) if name.startswith(family.unused)]:
        delattr(model, name)
    return model


def _read(family: Family, config: Any, weights: Path | dict[str, Tensor], dtype: torch.dtype) -> Any:
    folder, state = (weights, None) if isinstance(weights, Path) else (None, weights)
    try:
        with _quiet():
            model, report = _model_class(family).from_pretrained(
                folder,
                config=config,
                state_dict=state,
                dtype=dtype,
                local_files_only=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **family.options,
            )
    except Exception as error:  # Each way of being damaged has its own exception.
        raise ValueError(f"Its weights cannot be read: {error}") from error
    # transformers leaves what it does not find at random values.
    absent = [*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])]
    if needed := sorted(key for key in absent if not key.startswith(family.unused)):
        raise ValueError(f"Its weights do not fit its config.json: {len(needed)} are lacking, such as {needed[0]}.")
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers would list every weight that is left out on purpose."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
