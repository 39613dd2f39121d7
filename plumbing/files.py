"""Files that are whole or absent, whenever the writer is killed."""

import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np

from actionfuse.plumbing.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` if the block succeeds. Writers of one path must take turns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in path.parent.glob(f".partial-????????-{glob.escape(path.name)}"):
        abandoned.unlink(missing_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        if partial.stat().st_nlink == 1:  # a link is on disk already, and may be write-protected
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=1).encode())


def read_json(path: Path) -> Any:
    with naming_damage(path):
        return json.loads(path.read_bytes())


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        save_arrays(file, arrays)


def save_arrays(file: BinaryIO, arrays: Mapping[str, Any]) -> None:
    np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with naming_damage(path), np.load(path) as arrays:
        return dict(arrays)


@contextmanager
def naming_damage(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Whatever a parser makes of a damaged or missing file, the user hears which file it is."""
    kinds: tuple[type[Exception], ...] = (ValueError, KeyError, TypeError, EOFError, BadZipFile, NotImplementedError)
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing.") from error
    except InputError:
        raise
    except kinds + errors as error:
        raise InputError(f"{path} is damaged, or was not written by actionfuse ({error}).") from error


def share_file(source: Path, target: Path) -> None:
    """A hard link where the file system allows one. Our files are replaced, never changed, so that is safe."""
    with atomic(target) as partial:
        try:
            os.link(source, partial)
        except OSError:
            shutil.copyfile(source, partial)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def value_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
