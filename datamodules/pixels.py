"""A decoded frame as upright RGB in standard range."""

import threading
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from actionfuse.datamodules import hdr

# FFmpeg's colour matrices. swscale has these: RGB, BT.709, none stated, FCC, BT.601 twice, SMPTE 240M and BT.2020.
IN_SWSCALE = {0, 1, 2, 4, 5, 6, 7, 9}
YCGCO, ICTCP = 8, 14
NEAR_BT2020 = {10, 11, 12, 13, 15}
YCGCO_TO_RGB = np.array([[1.0, -1, 1], [1, 1, 0], [1, -1, -1]])


class Orientation(NamedTuple):
    """One of the eight ways to show a frame: transposed or not, and then each axis forwards (1) or backwards (-1)."""

    transposed: bool = False
    down: int = 1
    across: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Orientation:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # (x, y) goes to (ax + cy, bx + dy)
        transposed = abs(b) > abs(a)
        down, across = (b, c) if transposed else (d, a)
        return cls(transposed, -1 if down < 0 else 1, -1 if across < 0 else 1)

    def apply(self, image: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((image.swapaxes(0, 1) if self.transposed else image)[:: self.down, :: self.across])


class Converter:
    """Gives all frames of a video one (width, height), even if theirs changes. Any thread may call it."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size
        self._reformatter, self._lock = VideoReformatter(), threading.Lock()

    def rgb(self, frame: av.VideoFrame) -> np.ndarray:
        with self._lock:  # the reformatter has state, and changes the frame's tags while it works
            matrix, transfer = frame.colorspace, frame.color_trc
            is_hdr = transfer in (hdr.PQ, hdr.HLG)
            if matrix in (YCGCO, ICTCP) and not frame.format.is_rgb:
                signal = self._components(frame)
                signal = cv2.transform(signal, YCGCO_TO_RGB) if matrix == YCGCO else hdr.from_ictcp(signal, transfer)
                white, kind = (65535, np.uint16) if is_hdr else (255, np.uint8)
                image = (signal.clip(0, 1) * white).round().astype(kind)
            else:
                nearest = Colorspace.BT2020 if matrix in NEAR_BT2020 else Colorspace.DEFAULT
                pixels = "rgb48le" if is_hdr else "rgb24"
                image = self._reformatted(frame, pixels, None if matrix in IN_SWSCALE else nearest).to_ndarray()
        return hdr.to_standard_range(image, transfer) if is_hdr else image

    def resized(self, image: np.ndarray) -> np.ndarray:
        """An RGB image through the same scaler, so that it comes out as it would from a file."""
        if image.shape[1::-1] == self.size:
            return image.copy()
        return np.ascontiguousarray(self.rgb(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")))

    def _components(self, frame: av.VideoFrame) -> np.ndarray:
        """float32 (H, W, 3): brightness from 0 to 1, and two colour differences from -0.5 to 0.5."""
        # With the same matrix named on both sides, swscale only scales the planes.
        planes = self._reformatted(frame, "yuv444p16le", Colorspace.DEFAULT).planes
        rows = [np.frombuffer(bytes(plane), "<u2").reshape(plane.height, -1)[:, : plane.width] for plane in planes]
        black, spans = (0, [255, 255, 255]) if frame.color_range == 2 else (16, [219, 224, 224])
        return ((np.dstack(rows) / 256 - [black, 128, 128]) / spans).astype(np.float32)

    def _reformatted(self, frame: av.VideoFrame, pixels: str, matrix: Colorspace | None) -> av.VideoFrame:
        return self._reformatter.reformat(frame, *self.size, pixels, matrix, matrix, interpolation="AREA", threads=1)
