"""Finding and reading pretrained weights."""

import json
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

HUB_FILE = "model.safetensors"
WEIGHT_FILES = (HUB_FILE, f"{HUB_FILE}.index.json", "pytorch_model.bin")
PROCESSOR_FILES = ("video_preprocessor_config.json", "preprocessor_config.json")
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")
HUB_TIMEOUT_SECONDS = 10


class DownloadError(ValueError):
    """Pretrained weights are neither in the hub's cache nor within reach."""


def weights_file(source: str, *, setting: str) -> Path:
    """The file that `source`, a path or a timm name, stands for. `setting` is where the user can give a path."""
    path = Path(source).expanduser()
    if path.is_file() or len(path.parts) > 1 or path.suffix in FILE_SUFFIXES:
        return local_file(source, setting=setting)
    return hub_file(f"timm/{source}", setting=setting)


def local_file(source: str, *, setting: str) -> Path:
    path = Path(source).expanduser()
    if not path.is_file():
        raise ValueError(f"{setting}: there is no file {path}.")
    return path


def hub_file(repository: str, *, setting: str) -> Path:
    """A model's weights from the Hugging Face cache, downloaded if they are not there yet."""
    try:
        return _fetched(repository, HUB_FILE)
    except Exception as error:  # The hub's HTTP library, and so its errors, change between releases.
        raise DownloadError(
            f"Could not download the weights {repository} ({type(error).__name__}). Check the name and the network, "
            f"or fetch {HUB_FILE} from https://huggingface.co/{repository} elsewhere and pass {setting}=FILE."
        ) from error


def hub_folder(repository: str, accept: Callable[[Path], object]) -> Path:
    """The settings and weights of a Transformers model, in the folder of the Hugging Face cache that is named by their
    revision. `accept` sees that folder before any weights are downloaded. No other file is fetched, and so no code.
    """
    if not (folder := _hub_part(repository, "config.json")):
        raise DownloadError(f"The Hugging Face hub has no public Transformers model named {repository}.")
    folder = folder.parent
    accept(folder)
    for choices in (PROCESSOR_FILES, WEIGHT_FILES):
        if not any((folder / name).exists() for name in choices):
            any(_hub_part(repository, name) for name in choices)
    if (index := folder / WEIGHT_FILES[1]).exists():
        for name in set(json.loads(index.read_bytes())["weight_map"].values()):
            _hub_part(repository, name)
    return folder


def _hub_part(repository: str, name: str) -> Path | None:
    """None if the hub says that there is no such file."""
    try:
        return _fetched(repository, name)
    except Exception as error:
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            return None
        raise DownloadError(f"Could not download {repository} ({type(error).__name__}).") from error


def _fetched(repository: str, name: str) -> Path:
    import huggingface_hub as hub  # Slow to import, and prediction never needs it.

    cached = hub.try_to_load_from_cache(repository, name)
    if isinstance(cached, str):
        return Path(cached)
    # Without a network this fails at once, where the download would retry for a long time.
    hub.get_hf_file_metadata(hub.hf_hub_url(repository, name), timeout=HUB_TIMEOUT_SECONDS)
    return Path(hub.hf_hub_download(repository, name))


def read_weights(path: Path) -> dict[str, Tensor]:
    """A state dict from a safetensors or PyTorch file, without running any code in it."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
        return dict(saved.get("state_dict", saved))
    except Exception as error:  # Each way of being damaged has its own exception.
        raise ValueError(f"{path} is not a state dict in safetensors or PyTorch format.") from error
