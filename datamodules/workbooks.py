"""The cells of an Excel workbook, as text."""

import warnings
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from actionfuse.plumbing.errors import InputError


def read_sheets(file: Path) -> dict[str, list[tuple[str, list[str]]]]:
    """The place and cells of each row of each visible sheet."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and validation, which we do not read
            book = openpyxl.load_workbook(file, data_only=True)
    except FileNotFoundError as error:
        raise InputError(f"There is no file {file}") from error
    except (BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise InputError(f"{file} cannot be read as an Excel workbook. Save it again, or as 'CSV UTF-8'.") from error
    return {
        sheet.title: [
            (f"{file}, sheet {sheet.title}, line {number}", [_text(cell) for cell in cells])
            for number, cells in enumerate(sheet.iter_rows(), 1)
        ]
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, time):
        value = datetime.combine(datetime.min, value) - datetime.min
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        shown = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        # Excel stores a typed 1:30 as an hour and a half. What it shows is what was meant.
        return f"{shown}:{seconds:06.3f}" if seconds or "s" in cell.number_format.lower() else shown
    return f"{value:.15g}" if isinstance(value, float) else "" if value is None else str(value)
