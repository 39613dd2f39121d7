"""Frames to a video file that any player opens."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from actionfuse.plumbing.files import atomic


def write_video(path: Path, images: Iterable[np.ndarray], fps: float) -> None:
    """H.264 from uint8 (H, W, 3) RGB images. An odd last row or column is cut off."""
    with atomic(path) as partial, av.open(partial, "w") as container:
        # One thread, so that the same frames give the same bytes on every machine.
        options = {"crf": "18", "preset": "veryfast", "threads": "1"}
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        for index, image in enumerate(images):
            if index == 0:
                stream.cctx.height, stream.cctx.width = (side // 2 * 2 for side in image.shape[:2])
            even = np.ascontiguousarray(image[: stream.cctx.height, : stream.cctx.width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))
        container.mux(stream.encode())
