"""Lists with no header, as mmaction2 and SlowFast have them: `path label`, or `folder count label` for frames."""

import re
from pathlib import Path

from actionfuse.datamodules.catalog import EXTENSIONS
from actionfuse.datamodules.csv_files import read_text
from actionfuse.datamodules.entries import Entry
from actionfuse.plumbing.errors import InputError

VIDEO = rf"\"?(.+?(?:{'|'.join(map(re.escape, EXTENSIONS))}))\"?"
FILE_LINE = re.compile(rf"{VIDEO}\s*([\s,;|])\s*(.+)", re.IGNORECASE)
COUNTED_LINE = re.compile(r"(.+?)\s+\d+\s+(\S+)")
OTHER_LINE = re.compile(r"(.+?)[\s,;|]+([^\s,;|]+)")


def read_plain_list(file: Path, root: Path) -> list[Entry] | None:
    """None if the first line is not of this form."""
    lines = {
        f"{file}, line {number}": line.strip(" \t,;").replace("\\", "/")
        for number, line in enumerate(read_text(file).split("\n"), 1)
        if line.strip(" \t,;") and not line.startswith("# ")
    }
    first = next(iter(lines.values()), "")
    # A folder's name may end in a number too.
    short = [match[1] for line in lines.values() if (match := OTHER_LINE.fullmatch(line))]
    counted = all(map(COUNTED_LINE.fullmatch, lines.values())) and not any((root / path).exists() for path in short)
    pattern = COUNTED_LINE if counted else OTHER_LINE
    match = pattern.fullmatch(first)
    if not FILE_LINE.fullmatch(first) and not (match and (match[2].isdigit() or (root / match[1]).exists())):
        return None
    return [_entry(place, line, pattern) for place, line in lines.items()]


def _entry(place: str, line: str, pattern: re.Pattern[str]) -> Entry:
    if match := FILE_LINE.fullmatch(line):
        words = match[3].split()
        numbers = match[2] == " " and len(words) > 1 and any(re.fullmatch(r"[\d.:]+", word) for word in words)
        if numbers or re.search(r"[\t,;|]", match[3]):
            raise InputError(
                f"{place}: {match[3]!r} is more than one label. If there are more columns, name them in a first "
                "line such as path,label,start,end."
            )
        return Entry(place, match[1], match[3].strip('"'))
    if re.fullmatch(VIDEO, line, re.IGNORECASE) or not (match := pattern.fullmatch(line)):
        raise InputError(f"{place}: expected a path and then a label, not {line!r}.")
    return Entry(place, match[1], match[2])
