"""The fine-tuned network of a run, and the clips that a network takes."""

from collections.abc import Sequence
from pathlib import Path

from actionfuse.backbones.base import REGISTRY
from actionfuse.configs import InputError
from actionfuse.extractors.network import clip_format
from actionfuse.extractors.streams import StreamExtractor
from actionfuse.plumbing.errors import as_input_error
from actionfuse.plumbing.plugins import load_plugins
from actionfuse.run_folder.run import Run

__all__ = ["check_backbone", "clip_format", "open_streams"]


def check_backbone(run: Run) -> None:
    if (name := run.settings_of("streams")["backbone"]["name"]) not in REGISTRY:
        raise run.needs_plugin(f"backbone, {name},")


def open_streams(run: Run, plugins: Sequence[str | Path] = (), device: str | None = "cpu") -> StreamExtractor:
    """With every stream, whether or not the classifier uses it."""
    if not (settings := run.settings_of("streams")):
        raise InputError(f"The run in {run.folder} has no rgb or flow block, so it has no backbone.")
    with as_input_error():
        load_plugins(plugins)
    check_backbone(run)
    extractor = StreamExtractor(**settings)
    extractor.load(run.network_file, device)
    return extractor
