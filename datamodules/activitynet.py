"""ActivityNet's JSON, in which many other sets are published too."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from actionfuse.datamodules.annotation_file import AnnotationFile
from actionfuse.datamodules.catalog import SPLIT_NAMES, some
from actionfuse.datamodules.entries import Entry, Time
from actionfuse.plumbing.errors import InputError


def is_database(file: Path, text: str) -> bool:
    return '"annotations"' in text and '"segment"' in text


def read(file: AnnotationFile) -> Iterator[Entry]:
    content = file.json()
    withheld = []
    for name, item in content.get("database", content).items():
        place, subset = f"{file.path}, video {name!r}", item.get("subset", "")
        if subset and subset.lower() not in SPLIT_NAMES:
            raise InputError(f"{place}: the subset is {subset!r}, not training, validation or testing.")
        if subset == "testing" and not item.get("annotations"):
            withheld.append(name)
            continue
        alias = name.removeprefix("v_") if name.startswith("v_") else f"v_{name}"
        yield (video := Entry(place, name, split=SPLIT_NAMES.get(subset.lower()), aliases=(alias,)))
        for number, annotation in enumerate(item.get("annotations", []), 1):
            start, end = (Time(float(time)) for time in annotation["segment"])
            label = str(annotation["label"] if annotation["label"] is not None else "")
            yield replace(video, place=f"{place}, annotation {number}", label=label, start=start, end=end)
    if withheld:
        file.note(f"these test videos have no published labels and are left out: {some(withheld)}.")
