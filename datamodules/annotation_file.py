"""What the reader of each annotation tool is given: its file, and the way to the videos that it names."""

import json
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from actionfuse.configs import DataConfig
from actionfuse.datamodules.catalog import find_videos
from actionfuse.datamodules.csv_files import read_text
from actionfuse.datamodules.entries import Entry, Headers
from actionfuse.datamodules.lookup import Lookup
from actionfuse.plumbing.errors import InputError


@dataclass(frozen=True)
class AnnotationFile:
    path: Path
    data: DataConfig
    lookups: list[Lookup]  # where its videos may be, likeliest first
    headers: Headers
    notes: list[str]

    def note(self, text: str) -> None:
        self.notes.append(f"{self.path.name}: {text}")

    def json(self) -> Any:
        try:
            return json.loads(read_text(self.path))
        except json.JSONDecodeError as error:
            raise InputError(f"{self.path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from error

    def find(self, entry: Entry) -> Path | None:
        """Where the path leads, or else by name."""
        names = [name.replace("\\", "/") for name in (entry.path, *entry.aliases) if name]
        names += [unquote(name) for name in names if "%" in name]  # some tools escape their URLs, and some do not
        for name in names:
            for lookup in self.lookups:
                path = lookup.folder / Path(name).expanduser()
                if path.is_file() or (path.is_dir() and find_videos(path) == [path]):
                    return path
        found = (lookup.find(name, entry.place) for name in names for lookup in self.lookups)
        return next(filter(None, found), None)

    def missing(self, entry: Entry) -> InputError:
        name = PurePosixPath(entry.path.replace("\\", "/")).name
        return InputError(
            f"{entry.place}: there is no video {name} under {self.lookups[0].folder}. Put it there, or say where the "
            "videos are: data=csv data.splits=ANNOTATIONS data.root=DIR."
        )

    def seconds(self, entry: Entry) -> float:
        if not (path := self.find(entry)):
            raise self.missing(entry)
        if not self.headers[path].seconds:
            raise InputError(f"{entry.place}: the length of {path} is needed, and cannot be read.")
        return self.headers[path].seconds


def url_path(url: str) -> str:
    """The path in a file's URL. Nothing is ever fetched."""
    return re.sub(r"^file:(//(?=/))?(/(?=[A-Za-z]:))?", "", url)
