"""Sources of blocks. Subclass `Extractor` for one of your own. torch is loaded only when a network is."""

from actionfuse.datamodules.recording import Recording
from actionfuse.extractors.base import Extractor

__all__ = ["Extractor", "Recording"]
