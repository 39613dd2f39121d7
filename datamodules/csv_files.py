"""CSV files as spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from actionfuse.datamodules.catalog import SPLIT_NAMES, Video, normalised
from actionfuse.plumbing.errors import InputError


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
    decimal_comma: bool

    def text(self, column: str) -> str:
        if not self.cells[column]:
            raise InputError(f"{self.place}: the {column} is empty.")
        return self.cells[column]

    def path(self) -> str:
        return self.text("path").replace("\\", "/")

    def number(self, column: str) -> float:
        text = self.text(column)
        if self.decimal_comma and "." in text:
            raise InputError(
                f"{self.place}: {column} is {text!r}, but other numbers have a decimal comma. Use one mark."
            )
        try:
            value = float(text.replace(",", ".") if self.decimal_comma else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.place}: {column} is {text!r}, not a plain number such as 12.5.")
        return value


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from error
    except (FileNotFoundError, IsADirectoryError) as error:
        raise InputError(f"There is no file {file}") from error


def read_rows(file: Path, required: Sequence[str]) -> list[Row]:
    """The rows under the first line that names the `required` columns, in any case and with any usual separator."""
    text = read_text(file)
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error:
            continue
        for index, (_, cells) in enumerate(lines):
            header = [cell.lower() for cell in cells]
            if set(required) <= set(header):
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise InputError(f"{file} has two columns named {twice[0]}.")
                body = [line for line in lines[index + 1 :] if any(line[1]) and line[1] != cells]
                commas = separator != "," and any(re.fullmatch(r"-?\d+,\d+", c) for _, cells in body for c in cells)
                return [Row(f"{file}, line {n}", _named(f"{file}, line {n}", header, c), commas) for n, c in body]
    raise InputError(f"{file} has no header line with the column{'s' * (len(required) > 1)} {' and '.join(required)}.")


def list_csv(file: Path, root: Path) -> list[Video]:
    """Columns path and label, and optionally split, group, start and end. Relative paths start at `root`."""
    rows = read_rows(file, ("path", "label"))
    if not rows:
        raise InputError(f"{file} lists no videos.")
    has_splits = any(row.cells.get("split") for row in rows)
    videos: dict[str, Video] = {}
    spellings: dict[str, str] = {}
    for row in rows:
        video = _video(row, root, has_splits)
        if spellings.setdefault(video.label.casefold(), video.label) != video.label:
            other = spellings[video.label.casefold()]
            raise InputError(f"{row.place}: the label {video.label!r} is spelt {other!r} above. Use one spelling.")
        if videos.setdefault(video.id, video) != video:
            raise InputError(f"{row.place}: {video.id} is listed above with another label, split or group.")
    return sorted(videos.values(), key=lambda video: video.id)


def _named(place: str, header: list[str], cells: list[str]) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise InputError(f"{place}: more cells than the header has. Put quotes around text that holds the separator.")
    if any("\n" in cell for name, cell in zip(header, cells, strict=False) if name in ("path", "label", "group")):
        raise InputError(f"{place}: a cell runs over several lines. Is a closing quote missing?")
    padded = cells + [""] * len(header)
    return {name: cell for name, cell in zip(header, padded, strict=False) if name}


def _video(row: Row, root: Path, has_splits: bool) -> Video:
    path = Path(row.path()).expanduser()
    start = row.number("start") if row.cells.get("start") else 0.0
    end = row.number("end") if row.cells.get("end") else None
    if start < 0 or (end is not None and end <= start):
        raise InputError(f"{row.place}: start must be at least 0 and end after it, not {start:g} and {end}.")
    split = SPLIT_NAMES.get(row.text("split").lower()) if has_splits else None
    if has_splits and split is None:
        raise InputError(f"{row.place}: the split is {row.cells['split']!r}, not train, val or test.")
    name = normalised(path.as_posix())
    group = normalised(row.cells.get("group") or name)
    video = Video(name, str(root / path), normalised(row.text("label")), group, split, start, end)
    return replace(video, id=name + video.span)
