"""Kinetics' lists name a YouTube id and a span. People hold some of the videos, whole or already cut."""

from dataclasses import replace
from pathlib import Path

from actionfuse.datamodules.catalog import some
from actionfuse.datamodules.entries import SLACK, Entry, Headers, Time
from actionfuse.datamodules.lookup import Lookup
from actionfuse.plumbing.errors import InputError


def downloaded(entries: list[Entry], root: Path, headers: Headers, notes: list[str]) -> list[Entry]:
    """The entries whose video is under `root`, with its path."""
    lookup, found, missing = Lookup(root), [], []
    for entry in entries:
        start, end = entry.start.seconds, (entry.end or Time()).seconds
        cut = lookup.find(f"{entry.path}_{start:06.0f}_{end:06.0f}", entry.place)
        if path := cut or lookup.find(entry.path, entry.place):
            # Some copies give a cut clip the bare id for a name.
            if cut or 0 < headers[path].seconds < end - start + SLACK:
                entry = replace(entry, start=Time(), end=None)
            name = path.relative_to(root).as_posix()
            found.append(replace(entry, path=name, group=entry.group or entry.path, may_be_frames=False))
        else:
            missing.append(entry.path)
    if not found:
        raise InputError(
            f"None of the {len(entries)} listed videos, such as {missing[0]}, is under {root}. "
            "Use data=csv data.splits=LIST data.root=DIR."
        )
    if missing:
        notes.append(f"{len(found)} of {len(entries)} listed clips are under {root}. Missing: {some(missing)}.")
    return found
