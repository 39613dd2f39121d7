"""Which column of a label list holds what."""

import re
from dataclasses import asdict
from itertools import product
from pathlib import Path

from actionfuse.configs import DataConfig
from actionfuse.datamodules.catalog import SPLIT_NAMES
from actionfuse.datamodules.csv_files import Row
from actionfuse.plumbing.errors import InputError, unknown

UNITS = {
    "seconds": "seconds?|secs?|s",
    "ms": "milliseconds?|millis|msecs?|ms",
    "frames": "frames?|f",
    "minutes": "minutes?|mins?",
}
CLOCK = "(?:h?h?m?mss|ss)(?:msec|ms|s+|f+)?"
FILLER = "timestamp|timecode|time|ts|t|clip|segment|seg|action|event|at|in|index|idx|id|number|num|no|point|position"


def _time(words: str) -> str:
    unit = "|".join([CLOCK, *UNITS.values()])
    return f"(?:{FILLER}|frames?|secs?|seconds?|ms)*(?:{words})(?:{FILLER})*(?:{unit})?(?:{FILLER})?"


# The usual names without spaces or marks. An earlier pattern wins over a later one.
NAMES = {
    "path": (
        "path",
        "(video|clip|media|file|rel|relative|full)+path|(video|clip|media)?file(name)?|fname|framedir",
        "videos?|clip|recording|movie|media|(video|clip|recording)name",
        "(video|clip|youtube|yt)id",
    ),
    "label": (
        "label",
        "labels|(label|class|action|activity)(name|label)|(action)?class",
        "action|activity|behaviou?r|gesture|exercise|gloss",
        "category|annotation|event|target|tag",
        "(label|class|action|category)(id|index|idx)",
    ),
    "split": ("split", "subset|set|partition|(data|dataset|traintest)(split)?|fold|phase|stage|mode|usage"),
    "group": ("group", "group(id|name)"),
    "start": (_time("start|starts|starting|begin|beginning|onset"), _time("from|in|first")),
    "end": (_time("end|ends|ending|stop|finish"), _time("offset|to|until|out|last")),
    "duration": (_time("duration|dur"), _time("length|len")),
}
TIMES = ("start", "end", "duration")
PEOPLE = "(subject|participant|person|actor|performer|signer|patient|animal|session|source)(id|name)?"
NOT_TIMES = r".*(id|index|idx|fps|width|height|age|year|probability|confidence|score|unnamed\d*|iscc)"
NUMBER = r"[\d.,:]+ ?(?:s|secs?|ms)?"
RANGE = rf"{NUMBER} ?(?:-+>?|\u2013|to) ?{NUMBER}"


def is_header(header: list[str], data: DataConfig) -> bool:
    return all(
        _given(data).get(role) in header or any(re.fullmatch("|".join(NAMES[role]), squashed(name)) for name in header)
        for role in ("path", "label")
    )


def squashed(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def unit_of(name: str) -> str | None:
    """The unit that a column's name states."""
    if "frame" in name:
        return "frames"
    if re.search(r"ss[:.]|:ss|mmss", name):  # hh:mm:ss.ms
        return "seconds"
    words = re.sub(r"starts?|ends?|stop|begin|onset|offset|duration|length|timestamp|time", " ", name)
    return next((unit for unit, names in UNITS.items() if re.search(f"(?<![a-z])({names})(?![a-z])", words)), None)


def choose_columns(file: Path, rows: list[Row], data: DataConfig, notes: list[str]) -> dict[str, str]:
    """The header's name for each role that the list has a column for."""
    chosen = _given(data)
    for role, name in chosen.items():
        if name not in rows[0].cells:
            raise InputError(f"{file}: {unknown(f'data.columns.{role}', name, rows[0].cells)}")
    for role in NAMES:
        free = [name for name in rows[0].cells if name not in chosen.values()]
        # With no start, a duration is the whole video's. A named duration is not overruled by an unnamed end.
        skip = (role == "duration" and "start" not in chosen) or (role == "end" and "duration" in chosen)
        if role not in chosen and not skip and (found := _usual(file, role, free, rows, data.time_unit)):
            chosen[role] = found
    for role in ("path", "label"):
        if role not in chosen:
            raise InputError(f"{file} has no column for the {role}. Name it: data.columns.{role}=NAME.")
    for name in (chosen[role] for role in TIMES if role in chosen):
        if re.search(r"m\.s|min\.sec", name) and any(re.fullmatch(r"\d+[.,]\d+", row.cells[name]) for row in rows):
            raise InputError(f"{file}: the column {name!r} would be read as seconds. Write 1:05 for 1.05.")
    notes += _unused(file, rows, chosen, data)
    return chosen


def _given(data: DataConfig) -> dict[str, str]:
    return {role: name.strip().lower() for role, name in asdict(data.columns).items() if name}


def _usual(file: Path, role: str, free: list[str], rows: list[Row], unit: str | None) -> str | None:
    for rank, pattern in enumerate(NAMES[role]):
        names = [name for name in free if re.fullmatch(pattern, squashed(name))]
        if role == "split" and rank:
            names = [name for name in names if any(row.cells[name].lower() in SPLIT_NAMES for row in rows)]
        if role in TIMES:
            sign = r"\d" if rank else "."  # "from" may as well hold a town
            names = [name for name in names if any(re.search(sign, row.cells[name]) for row in rows)]
            # The same moments in several units: frames are the least exact.
            order = [unit, "seconds", "ms", "minutes", "frames"]
            ranks = {name: order.index(unit_of(name) or unit or "seconds") for name in names}
            names = [name for name in names if ranks[name] == min(ranks.values())]
            _check_whole(file, role, names, [name for name in ranks if name not in names], rows)
        if any(len({row.cells[name] for name in names}) > 1 for row in rows):
            raise InputError(
                f"{file}: the {role} could be the column {' or '.join(map(repr, names))}. "
                f"Choose one: data.columns.{role}=NAME."
            )
        if names:
            return names[0]
    return None


def _check_whole(file: Path, role: str, best: list[str], others: list[str], rows: list[Row]) -> None:
    """Columns in other units are passed over only if they add nothing to the best."""
    for name, other in product(best, others):
        if unit_of(other) == "minutes" or any(row.cells[other] and not row.cells[name] for row in rows):
            raise InputError(
                f"{file}: the {role} is spread over the columns {name!r} and {other!r}. Put it in one, "
                f"or choose one: data.columns.{role}=NAME."
            )


def _unused(file: Path, rows: list[Row], chosen: dict[str, str], data: DataConfig) -> list[str]:
    """Stops for a column that must be a time, and notes those that may be a time or a group."""
    filled = [name for name in rows[0].cells if name not in chosen.values() and any(row.cells[name] for row in rows)]
    numeric = [name for name in filled if all(re.fullmatch(f"({NUMBER})?", row.cells[name]) for row in rows)]
    missing = {"start", "end"} - {"end" if role == "duration" else role for role in chosen}
    for name in filled if len(missing) == 2 else ():
        is_time = re.search("time|frame|sec|segment|span|range|interval|start", name)
        if is_time and any(re.fullmatch(RANGE, row.cells[name]) for row in rows):
            raise InputError(
                f"{file}: the column {name!r} holds ranges. Make it two columns, start and end, or else rename it."
            )
    doubtful = [
        (role, name)
        for role, words in (("start", "[a-z]*(start|begin|onset)(time|frame)?"), ("end", "end|stop|finish"))
        for name in numeric
        if role in missing and re.search(f"(?<![a-z])({words})(?![a-z])", name)
    ]
    if missing == {"start"} and not data.columns.end and "offset" in chosen.get("end", ""):
        doubtful.append(("start", chosen["end"]))
    for role, name in doubtful:
        raise InputError(
            f"{file}: is the column {name!r} the {role} of each part? "
            f"If so, add 'data.columns.{role}={name}'. If not, rename it."
        )
    notes = []
    if missing and (maybe := [name for name in numeric if not re.fullmatch(f"{NOT_TIMES}|{PEOPLE}", squashed(name))]):
        notes.append(
            f"{file.name} has no {' or '.join(sorted(missing, reverse=True))} column, and these are not read: "
            f"{', '.join(maybe)}. If they are times, add data.columns.start=NAME and data.columns.end=NAME."
        )
    people = [name for name in filled if re.fullmatch(PEOPLE, squashed(name))]
    if people and not {"group", "split"} & set(chosen) and not data.group_pattern:
        notes.append(f"To keep each {people[0]} on one side of the split, add 'data.columns.group={people[0]}'.")
    return notes
