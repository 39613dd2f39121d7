"""Many JPEG images in one file, any of which is one seek away.

Layout: the images back to back, then little-endian uint64s: count + 1 offsets, count, height, width.
"""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import cv2
import numpy as np

from actionfuse.plumbing.sealed import Entry

WORD = np.dtype("<u8")


class JpegWriter:
    def __init__(self, file: BinaryIO, quality: int) -> None:
        self._file = file
        self._options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
        self._offsets = [0]
        self._shape = (0, 0)

    def append(self, image: np.ndarray) -> None:
        """uint8 RGB (H, W, 3) or grey (H, W)."""
        self._shape = image.shape[:2]
        pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
        self._offsets.append(self._offsets[-1] + self._file.write(cv2.imencode(".jpg", pixels, self._options)[1].data))

    def finish(self) -> None:
        self._file.write(np.array([*self._offsets, len(self._offsets) - 1, *self._shape], WORD).tobytes())


class JpegSequence:
    """Holds no open file, so it can cross a fork and there can be any number of them."""

    def __init__(self, entry: Entry, *, grey: bool) -> None:
        self._entry = entry
        self._flags = cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR_RGB
        with entry.open() as file:
            file.seek(entry.size - 3 * WORD.itemsize)
            self.count, self.height, self.width = np.frombuffer(file.read(3 * WORD.itemsize), WORD).tolist()
            file.seek(entry.size - (self.count + 4) * WORD.itemsize)
            self._offsets = np.frombuffer(file.read((self.count + 1) * WORD.itemsize), WORD)

    def read(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        with self._entry.open() as file:
            for index in indices:
                start, stop = self._offsets[index : index + 2].tolist()
                file.seek(start)
                image = cv2.imdecode(np.frombuffer(file.read(stop - start), np.uint8), self._flags)
                assert image is not None  # the entry's checksum was right
                yield image
