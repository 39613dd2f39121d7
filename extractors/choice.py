"""From the names in `blocks` to extractors. A misspelt name or a model that cannot be had is refused here."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from actionfuse.backbones.hf_model import HUB_MODELS, local_folder
from actionfuse.backbones.pretrained import DownloadError
from actionfuse.configs import Config, InputError
from actionfuse.datamodules.catalog import Video
from actionfuse.extractors.base import BUILT_IN, REGISTRY, Extractor
from actionfuse.extractors.hf_model import HFExtractor
from actionfuse.extractors.speeds import SpeedExtractor
from actionfuse.extractors.table import TableExtractor
from actionfuse.extractors.timm_model import TimmExtractor
from actionfuse.extractors.trajectories import TrajectoryExtractor
from actionfuse.plumbing.errors import suggestion
from actionfuse.plumbing.streams import STREAMS

HF_PREFIX = "hf:"


def choose_extractors(config: Config, videos: Sequence[Video], only: Sequence[str] = ()) -> list[Extractor]:
    """One for each block but the streams, with its pretrained weights. Mirroring is not decided yet."""
    model_folders(config)
    blocks = [block for block in only or config.all_blocks() if block not in STREAMS]
    for block in blocks:
        _check_name(block, config)
    return [_extractor(block, config, videos) for block in blocks]


def model_folders(config: Config) -> dict[str, Path]:
    """The blocks whose Transformers model is in a local folder."""
    folders = {}
    named = [*HUB_MODELS, "layout"]
    for block in config.folders.keys() - named:
        raise InputError(f"folders.{block}: only {', '.join(named)} can be given a folder. Others take hf:FOLDER.")
    for block in config.blocks:
        source = config.folders.get(block) or (block.startswith(HF_PREFIX) and block.removeprefix(HF_PREFIX))
        try:
            if source and (folder := local_folder(source, required=block in config.folders)):
                folders[block] = folder
        except ValueError as error:
            raise InputError(f"The block {block}: {error}") from error
    return folders


def compute_type(config: Config) -> str | None:
    return "float32" if str(config.trainer.get("precision")).startswith("32") else None


def _own_kinds() -> list[str]:
    return [kind for kind in REGISTRY if kind not in BUILT_IN]


def _check_name(block: str, config: Config) -> None:
    known = [*STREAMS, "idt", "speeds", *HUB_MODELS, *_own_kinds(), *config.features]
    if block in known or block.startswith(HF_PREFIX):
        return
    import timm  # takes a second

    if not timm.is_model(block):
        hint = f"Did you mean {HF_PREFIX}{block}?" if "/" in block else ""
        hint = hint or suggestion(block, known) or suggestion(block, timm.list_models())
        raise InputError(
            f"Unknown block {block!r}. {hint and hint + ' '}A block is one of {', '.join(known)}, "
            f"{HF_PREFIX}NAME_OR_FOLDER, a timm model, or an extractor from plugins=[FILE.py]."
        )


def _extractor(block: str, config: Config, videos: Sequence[Video]) -> Extractor:
    if block in config.features:
        return TableExtractor.chosen(block, config.features[block], videos)
    if block in _own_kinds():
        return REGISTRY[block]()
    if block == "speeds":
        return SpeedExtractor()
    if block == "idt":
        return TrajectoryExtractor(config.fisher_components, False, config.fisher_vocabulary == "fitted", config.seed)
    source = model_folders(config).get(block) or HUB_MODELS.get(block) or block.removeprefix(HF_PREFIX)
    try:
        if block in HUB_MODELS or block.startswith(HF_PREFIX):
            return HFExtractor.fetched(block, source, config.frozen.chunks, compute_type(config))
        extractor = TimmExtractor(block, block, asdict(config.frozen), compute_type(config))
        extractor.fetch()
        return extractor
    except ValueError as error:
        if isinstance(error, DownloadError) or isinstance(error.__cause__, DownloadError):
            raise InputError(_no_download(block, str(source), error, config)) from error
        raise InputError(f"The block {block} cannot be used. {error}") from error


def _no_download(block: str, source: str, error: Exception, config: Config) -> str:
    others = shlex.quote(f"blocks=[{','.join(other for other in config.blocks if other != block) or 'idt'}]")
    if block in HUB_MODELS:
        advice = f"Fetch https://huggingface.co/{source} elsewhere and add folders.{block}=FOLDER"
    elif block.startswith(HF_PREFIX):
        hint = suggestion(block, [HF_PREFIX + name for name in HUB_MODELS.values() if name != source])
        advice = f"{hint and hint + ' '}Check the name, give the model's folder as {HF_PREFIX}FOLDER"
    else:
        error = ValueError(f"Could not download the weights of the block {block}.")
        advice = "Copy the Hugging Face cache from a machine that has them"
    return f"{error} {advice}, or leave the block out with {others}."
