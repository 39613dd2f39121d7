"""Nested plain data and arrays in one safetensors file. Reading it runs no code."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from actionfuse.plumbing.errors import InputError

PREFIX = "actionfuse-mkl-"  # and the format's number: the key of the metadata


def write_state(path: str | Path, version: int, state: Mapping[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            arrays[name := str(len(arrays))] = np.ascontiguousarray(value)
            return {"array": name}
        if isinstance(value, np.ndarray):
            return {"strings": value.tolist(), "dtype": value.dtype.str}
        if isinstance(value, slice):
            return {"slice": encode([value.start, value.stop, value.step])}
        if isinstance(value, Mapping):  # as pairs, because JSON would turn every key into a string
            return {"pairs": encode(value.items())}
        if isinstance(value, Iterable) and not isinstance(value, str):
            return [encode(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps(encode(state))
    partial = Path(f"{path}.partial")
    try:
        partial.write_bytes(save(arrays, {f"{PREFIX}{version}": text}))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_state(path: str | Path, newest: int) -> tuple[int, dict[str, Any]]:
    """The number of the file's format, which must not exceed `newest`, and its content."""

    def decode(value: dict[str, Any]) -> Any:
        if "array" in value:
            return file.get_tensor(value["array"])
        if "strings" in value:
            return np.array(value["strings"], value["dtype"])
        return slice(*value["slice"]) if "slice" in value else dict(value["pairs"])

    try:
        with safe_open(path, "numpy") as file:
            texts = {key.removeprefix(PREFIX): text for key, text in (file.metadata() or {}).items()}
            [version] = (int(number) for number in texts if number.isdecimal())
            if version <= newest:
                return version, json.loads(texts[str(version)], object_hook=decode)
    except (SafetensorError, KeyError, ValueError) as error:
        raise damaged(path) from error
    raise InputError(f"{path} has format {version}, and this version reads up to {newest}. Upgrade actionfuse.")


def damaged(path: str | Path) -> InputError:
    return InputError(f"{path} is damaged, or is not a model saved by MKLClassifier.")
