"""From video files to batches. Only `module` loads torch, so that the cache's worker processes start quickly."""

from actionfuse.datamodules.decoding import UnreadableVideo, read_video

__all__ = ["UnreadableVideo", "read_video"]
