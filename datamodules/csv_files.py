"""Tables as people and spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from actionfuse.datamodules.catalog import bare
from actionfuse.datamodules.workbooks import read_sheets
from actionfuse.plumbing.errors import InputError

SEPARATORS = ",;\t| "
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
FORMULA = "(?='*[-=+@])"
Line = tuple[str, list[str]]  # its place and its cells


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]  # by the header's names, in lower case
    decimal_comma: bool = False

    def text(self, column: str) -> str:
        if not self.cells[column]:
            raise InputError(f"{self.place}: the {column} is empty.")
        if "\n" in self.cells[column]:
            raise InputError(f"{self.place}: the {column} runs over several lines. Is a closing quote missing?")
        return self.cells[column]

    def path(self) -> str:
        return self.text("path").replace("\\", "/")

    def number(self, column: str) -> float:
        text = self.text(column)
        if self.decimal_comma and "." in text:
            raise InputError(
                f"{self.place}: {column} is {text!r}, but other numbers have a decimal comma. Use one mark."
            )
        if not self.decimal_comma and THOUSANDS.fullmatch(text):
            raise InputError(
                f"{self.place}: {column} is {text!r}, which could be {text.replace(',', '')} or "
                f"{text.replace(',', '.')}. Write it as one of these."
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


def opening(file: Path) -> str:
    """Enough of a file to tell what kind it is, or nothing if it cannot be opened. JSON may show that anywhere."""
    try:
        if is_workbook(file):
            return "\n".join("\t".join(cells) for lines in read_sheets(file).values() for _, cells in lines[:200])
        with file.open(encoding="utf-8-sig", errors="replace") as text:
            return text.read(-1 if file.suffix.lower() == ".json" else 20_000)
    except InputError, OSError:
        return ""


def read_rows(file: Path, required: Sequence[str]) -> list[Row]:
    """The rows under the first line that names the `required` columns, in any case and with any usual separator."""
    rows = find_rows(file, lambda header: set(required) <= set(header))
    if rows is None:
        columns = f"column{'s' * (len(required) > 1)} {' and '.join(required)}"
        raise InputError(f"{file} has no header line with the {columns}.")
    return with_decimal_mark(rows, rows[0].cells if rows else ())


def find_rows(file: Path, is_header: Callable[[list[str]], bool]) -> list[Row] | None:
    """The rows under the first line that `is_header`, or None if no line is."""
    if is_workbook(file):
        tables = {name: _below(iter(lines), is_header) for name, lines in read_sheets(file).items()}
        if len(names := [name for name, rows in tables.items() if rows]) > 1:
            raise InputError(f"{file} has a table on the sheets {' and '.join(names)}. Put all rows on one sheet.")
        return tables[names[0]] if names else None
    lines = io.StringIO(read_text(file) + "\n\n").readlines()  # an open quote on the last line then spans lines too
    for separator in SEPARATORS:
        for skipped, line in enumerate(lines[:200]):
            if is_header([cell.strip().lower() for cell in split_line(line, separator)]):
                return _below(_records(file, lines, skipped, separator), is_header)
    return None


def is_workbook(file: Path) -> bool:
    return file.suffix.lower() in (".xlsx", ".xlsm")


def split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def guarded(text: str) -> str:
    """With the apostrophe that keeps a spreadsheet from running it as a formula."""
    return re.sub(f"^{FORMULA}", "'", text)


def csv_line(cells: Iterable[object], *, first: bool = False) -> str:
    """For a spreadsheet: text stays text, and the `first` line has the mark without which Excel garbles accents."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(guarded(cell) if isinstance(cell, str) else cell for cell in cells)
    return "\ufeff" * first + line.getvalue()


def unguarded(text: str) -> str:
    return re.sub(f"^'{FORMULA}", "", text)


def with_decimal_mark(rows: list[Row], columns: Collection[str]) -> list[Row]:
    """A comma is the decimal mark if some number in `columns` shows that it cannot be a mark of thousands."""
    cells = (row.cells[column] for row in rows for column in columns)
    if any(re.fullmatch(r"-?\d+,\d+", cell) and not THOUSANDS.fullmatch(cell) for cell in cells):
        return [replace(row, decimal_comma=True) for row in rows]
    return rows


def _records(file: Path, lines: list[str], done: int, separator: str) -> Iterator[Line]:
    reader = csv.reader(lines[done:], delimiter=separator, skipinitialspace=True)
    skipped, width = done, 0
    try:
        for cells in reader:
            width = width or len(cells)
            if len(own := lines[done : skipped + reader.line_num]) > 1:
                list(csv.reader(own, delimiter=separator, skipinitialspace=True, strict=True))
                if any(_is_like_a_row(line.split(separator), cells, width) for line in own[1:]):
                    raise csv.Error
            yield f"{file}, line {done + 1}", cells
            done += len(own)
    except csv.Error as error:
        raise InputError(
            f'{file}, line {done + 1}: a quote (") opens here and swallows the lines below. Close or remove it.'
        ) from error


def _is_like_a_row(pieces: list[str], row: list[str], width: int) -> bool:
    """Tells the rows between two stray quotes from the later lines of a comment."""
    for index, cell in enumerate(row):
        if "\n" not in cell and bare(cell) != cell:
            return len(pieces) > max(1, index) and bare(pieces[index].strip()) != pieces[index].strip()
    return len(pieces) >= width


def _below(lines: Iterator[Line], is_header: Callable[[list[str]], bool]) -> list[Row] | None:
    header: list[str] = []
    rows = []
    for place, raw in lines:
        cells = [cell.strip() for cell in raw]
        names = [cell.lower() for cell in cells]
        if not header and is_header(names):
            header = names
            if twice := [name for name in header if name and header.count(name) > 1]:
                raise InputError(f"{place}: two columns are named {twice[0]}.")
        elif header and any(cells) and names != header:
            if any(cells[len(header) :]):
                raise InputError(
                    f"{place}: more cells than the header has. Put quotes around text that holds the separator."
                )
            padded = cells + [""] * len(header)
            rows.append(Row(place, {name: cell for name, cell in zip(header, padded, strict=False) if name}))
    return rows if header else None
