"""Rows of features, keyed by the extractor's fingerprint and the recording's content: none is computed twice."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from actionfuse.datamodules.recording import Recording
from actionfuse.extractors.base import Extractor, Outputs
from actionfuse.plumbing.errors import InputError
from actionfuse.plumbing.files import value_digest
from actionfuse.plumbing.sealed import Entry
from actionfuse.plumbing.sharing import Rank, share_out

MOST_THREADS = 12


def rows_of(extractor: Extractor, recordings: Mapping[str, Recording], rank: Rank) -> tuple[Outputs, float]:
    """Each output as (recordings, d), and the seconds that they cost, now or when they were cached.

    `recordings` are by id and from one cache. Ranks that make the same call share the work.
    """
    first = next(iter(recordings.values()))
    assert first.folder is not None
    parts = [first.settings.key(part) for part in extractor.parts]
    shelf = shelf_of(first.folder, extractor.fingerprint(first.settings), parts)
    threads = min(MOST_THREADS, rank.cores, len(recordings)) if extractor.parallel else 1

    def place(recording: Recording) -> Path | None:
        return shelf / recording.content[:2] / recording.content if extractor.cached else None

    def compute(name: str) -> None:
        recording, start = recordings[name], time.perf_counter()
        outputs = checked(extractor.extract(recording), name)
        seconds = (time.perf_counter() - start) / threads
        ahead = sum(recording.part(part).note.get("seconds", 0) for part in extractor.parts)
        entries[name].write_arrays(outputs, {"seconds": seconds + ahead / rank.cores})

    entries = {name: Entry(place(recording)) for name, recording in recordings.items()}
    by_content = {recording.content if extractor.cached else name: name for name, recording in recordings.items()}
    with extractor.shared_by(threads):
        share_out(
            f"Features: {extractor.title[-8:]}",
            list(by_content),
            is_done=lambda content: entries[by_content[content]].is_sound(),
            do=lambda content: compute(by_content[content]),
            locks=first.folder / "locks" / "features",
            rank=rank,
            threads=threads,
        )
    rows = {name: entry.read_arrays() for name, entry in entries.items() if entry.is_sound()}
    seconds = sum(entry.note["seconds"] for entry in entries.values())
    return {output: _stacked(output, rows) for output in rows[next(iter(recordings))]}, seconds


def shelf_of(cache: Path, *key: object) -> Path:
    return cache / "features" / value_digest(key)[:16]


def checked(outputs: Outputs, name: str) -> Outputs:
    for output, values in outputs.items():
        if not np.isfinite(values).all():
            raise InputError(f"The {output} of {name} are not finite. If training diverged, lower train.lr.")
    return outputs


def _stacked(output: str, rows: Mapping[str, Outputs]) -> np.ndarray:
    widths = {len(row[output]): name for name, row in rows.items()}
    if len(widths) > 1:
        found = " and ".join(f"{width} for {name}" for width, name in list(widths.items())[:2])
        raise InputError(f"The {output} must be equally many for every video, but are {found}.")
    return np.stack([row[output] for row in rows.values()])
