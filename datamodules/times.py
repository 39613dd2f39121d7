"""Times as they are written in tables."""

import re
from dataclasses import replace

from actionfuse.datamodules.columns import UNITS
from actionfuse.datamodules.csv_files import Row
from actionfuse.datamodules.entries import Time
from actionfuse.plumbing.errors import InputError

SECONDS = {"seconds": 1, "ms": 0.001, "minutes": 60}


def clock(text: str) -> float | None:
    """The seconds in mm:ss or hh:mm:ss, with any fraction."""
    if match := re.fullmatch(r"(?:(\d+):([0-5]?\d)|(\d+)):([0-5]?\d(?:[.,]\d+)?)", text):
        return 3600 * int(match[1] or 0) + 60 * int(match[2] or match[3]) + float(match[4].replace(",", "."))
    return None


def read_time(row: Row, column: str, unit: str | None = None) -> Time:
    """A clock time, or a number in the unit that follows it or else in `unit`."""
    text = row.text(column)
    if (seconds := clock(text)) is not None:
        return Time(seconds)
    if ":" in text:
        raise InputError(f"{row.place}: {column} is {text!r}, not a time such as 62.5, 1:02.5 or 0:01:02.5.")
    for own_unit, names in UNITS.items() if text[-1].isalpha() else ():
        if match := re.fullmatch(rf"([\d.,]+) ?({names})", text.lower()):
            row, unit = replace(row, cells={column: match[1]}), own_unit
    number = row.number(column)
    if unit != "frames":
        return Time(number * SECONDS[unit or "seconds"])
    if not number.is_integer():
        raise InputError(f"{row.place}: {column} is {text!r}, but frames are counted in whole numbers.")
    return Time(frames=number)
