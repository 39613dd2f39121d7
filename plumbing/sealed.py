"""Entries of a cache, which carry a checksum so that a damaged one can be told from a sound one.

Layout: the payload, a note as JSON, then two little-endian uint32s: the note's length, and the CRC-32 of all before.
"""

import io
import json
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from actionfuse.plumbing.files import atomic, save_arrays

WORD = struct.Struct("<I")
PIECE = 1 << 20


class Entry:
    """In the file `path`, or in memory if that is None. `size` and `note` are known once `is_sound` has said yes."""

    def __init__(self, path: Path | None) -> None:
        self.path, self.size = path, -1
        self.note: dict[str, Any] = {}
        self._content: bytes | None = None

    def exists(self) -> bool:
        return self.path.exists() if self.path else self._content is not None

    def open(self) -> BinaryIO:
        return self.path.open("rb") if self.path else io.BytesIO(self._content or b"")

    def is_sound(self) -> bool:
        if self.size < 0 and self.exists():
            with self.open() as file:
                end = file.seek(0, 2) - WORD.size
                if end > WORD.size and _checksum(file, end) == file.read():
                    file.seek(end - WORD.size)
                    (length,) = WORD.unpack(file.read(WORD.size))
                    size = file.seek(end - WORD.size - length)
                    self.note, self.size = json.loads(file.read(length)), size
        return self.size >= 0

    @contextmanager
    def writing(self, note: Mapping[str, Any]) -> Iterator[BinaryIO]:
        """The file for the payload. `note` is read when the block ends."""
        with self._target() as file:
            yield file
            size = file.tell()
            file.write(WORD.pack(file.write(json.dumps(note).encode())))
            file.write(_checksum(file, file.tell()))
        self.note, self.size = dict(note), size

    def write_arrays(self, arrays: Mapping[str, Any], note: Mapping[str, Any]) -> None:
        with self.writing(note) as file:
            save_arrays(file, arrays)

    def read_arrays(self) -> dict[str, np.ndarray]:
        with self.open() as file, np.load(io.BytesIO(file.read(self.size))) as arrays:
            return dict(arrays)

    @contextmanager
    def _target(self) -> Iterator[BinaryIO]:
        if self.path:
            with atomic(self.path) as partial, partial.open("wb+") as file:
                yield file
        else:
            yield (buffer := io.BytesIO())
            self._content = buffer.getvalue()


def _checksum(file: BinaryIO, end: int) -> bytes:
    """Of the bytes before `end`, where it leaves the file's position."""
    value = file.seek(0)
    for start in range(0, end, PIECE):
        value = zlib.crc32(file.read(min(PIECE, end - start)), value)
    return WORD.pack(value)
