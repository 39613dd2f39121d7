"""Files of weights. Those that no training has changed are stored once, and runs hold links to them."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch
import torch

from actionfuse.plumbing.files import file_digest, naming_damage, share_file, write_bytes
from actionfuse.plumbing.sharing import lock_for

Weights = Mapping[str, torch.Tensor]


def write_weights(file: Path, weights: Weights) -> None:
    # Copies, because safetensors refuses tied and channels-last tensors.
    state = {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in weights.items()}
    write_bytes(file, safetensors.torch.save(state))


def read_weights(file: Path) -> dict[str, torch.Tensor]:
    with naming_damage(file, safetensors.SafetensorError):
        return safetensors.torch.load_file(file)


def weights_digest(weights: Weights) -> str:
    digest = hashlib.sha256()
    for _, value in sorted(weights.items()):
        digest.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def write_shared(file: Path, write: Callable[[Path], object], shared: Path) -> None:
    """Make `file` a hard link to the one copy of what `write` writes.

    That copy is in `shared` or, if a link cannot reach there, in a neighbour of the run that `file` belongs to.
    """
    shared.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=shared, prefix=".") as scratch:
        write(fresh := Path(scratch, file.name))
        original = shared / f"{(digest := file_digest(fresh))}{file.suffix}"
        with lock_for(shared / "locks", digest):
            if not original.exists() or file_digest(original) != digest:
                fresh.replace(original)
    file.parent.mkdir(parents=True, exist_ok=True)
    if original.stat().st_dev != file.parent.stat().st_dev:
        twins = (run / file.parent.name / file.name for run in file.absolute().parents[2].iterdir())
        original = next((twin for twin in twins if _holds(twin, digest)), original)
    share_file(original, file)


def _holds(file: Path, digest: str) -> bool:
    try:
        return file_digest(file) == digest
    except OSError:
        return False
