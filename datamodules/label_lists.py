"""A list of videos, or parts of videos, with their labels."""

from dataclasses import replace
from pathlib import Path

from actionfuse.configs import DataConfig
from actionfuse.datamodules import columns, kinetics
from actionfuse.datamodules.catalog import EXTENSIONS, SPLIT_NAMES, UNREAD, Video, bare, normalised, some
from actionfuse.datamodules.csv_files import Row, find_rows, is_workbook, unguarded, with_decimal_mark
from actionfuse.datamodules.entries import Entry, Headers, Time, overruns
from actionfuse.datamodules.lookup import Lookup
from actionfuse.datamodules.plain_lists import read_plain_list
from actionfuse.datamodules.times import read_time
from actionfuse.plumbing.errors import InputError

NO_TIME = ("", "-", "na", "n/a", "nan", "none", "null")


def list_labelled(file: Path, root: Path, data: DataConfig, notes: list[str]) -> list[Video]:
    """Relative paths start at `root`."""
    headers = Headers(data.fps)
    entries = read_entries(file, root, data, headers, notes)
    for entry in entries:
        if not entry.label:
            hint = " For background, add task=timeline." if entry.end else ""
            raise InputError(f"{entry.place}: the label is empty.{hint}")
    videos: dict[str, Video] = {}
    too_long = []
    for entry in _located(entries, root):
        path = root / Path(entry.path).expanduser()
        header = headers[path] if any(entry.start) or entry.end else UNREAD
        video = entry.video(Path(entry.path).expanduser().as_posix(), path, header)
        if videos.setdefault(video.id, video) != video:
            hint = "" if video.span else " If rows are parts of a file, add data.columns.start=NAME and .end=NAME."
            raise InputError(f"{entry.place}: {video.id} is listed above with another label, split or group.{hint}")
        if overruns(video, header):
            too_long.append(f"{entry.place.rpartition(', ')[2]} ({video.id} of {header.seconds:.1f} s)")
    if too_long:
        notes.append(f"In {file.name}, these run past the end of their video and are cut there: {some(too_long)}.")
    return sorted(videos.values(), key=lambda video: video.id)


def read_entries(file: Path, root: Path, data: DataConfig, headers: Headers, notes: list[str]) -> list[Entry]:
    """One for each row. Labels may be empty."""
    if file.suffix.lower() in EXTENSIONS and file.exists():
        raise InputError(f"{file} is a video. Give a folder of classes, or a file that lists videos and labels.")
    rows = find_rows(file, lambda header: columns.is_header(header, data))
    if rows is None:
        if is_workbook(file) or not (entries := read_plain_list(file, root)):
            raise InputError(
                f"{file} has no header line with the columns path and label. If they have other names, add "
                "data.columns.path=NAME and data.columns.label=NAME."
            )
        return _spelt_alike(entries)
    if not rows:
        raise InputError(f"{file} lists no videos.")
    names = columns.choose_columns(file, rows, data, notes)
    units = _units(file, [names[role] for role in columns.TIMES if role in names], data.time_unit)
    if "split" in names and not any(row.cells[names["split"]] for row in rows):
        del names["split"]
    entries = _spelt_alike([_entry(row, names, units) for row in with_decimal_mark(rows, units)])
    return kinetics.downloaded(entries, root, headers, notes) if names["path"] == "youtube_id" else entries


def _units(file: Path, names: list[str], setting: str | None) -> dict[str, str | None]:
    """The setting is for the columns whose name states no unit."""
    units = {name: columns.unit_of(name) or setting for name in names}
    stated = {unit: name for name, unit in units.items() if unit}
    if setting and units and setting not in stated:
        raise InputError(f"{file}: the column {names[0]!r} is in {units[names[0]]}, but data.time_unit is {setting}.")
    if None in units.values() and (other := min(set(stated) - {"seconds"}, default=None)):
        plain = next(name for name in names if not units[name])
        raise InputError(
            f"{file}: the column {stated[other]!r} is in {other}. Say what {plain!r} is in: "
            "data.time_unit=seconds, frames or ms."
        )
    return units


def _entry(row: Row, names: dict[str, str], units: dict[str, str | None]) -> Entry:
    def text(role: str) -> str:
        return row.text(names[role]) if role in names and row.cells[names[role]] else ""

    path = row.text(names["path"]).replace("\\", "/")
    # Beside a time, "n/a" is a time that is not known, and not the video's own start or end.
    timed = any(text(role).lower() not in NO_TIME for role in columns.TIMES)
    written = {role: names[role] for role in columns.TIMES if timed and text(role)}
    if "end" in written:
        written.pop("duration", None)
    times = {role: read_time(row, name, units[name]) for role, name in written.items()}
    start = times.get("start", Time())
    end = start.plus(times["duration"]) if "duration" in times else times.get("end")
    split = SPLIT_NAMES.get(row.text(names["split"]).lower()) if "split" in names else None
    if "split" in names and split is None:
        raise InputError(f"{row.place}: the split is {text('split')!r}, not train, val or test.")
    may_be_frames = all(
        not units[name] and ":" not in row.cells[name] and times[role].seconds % 1 == 0
        for role, name in written.items()
    )
    label = unguarded(text("label"))
    return Entry(row.place, path, label, start, end, text("group"), split, may_be_frames, has_start="start" in times)


def _spelt_alike(entries: list[Entry]) -> list[Entry]:
    spellings: dict[str, str] = {}
    for entry in entries:
        label = normalised(entry.label)
        if (other := spellings.setdefault(" ".join(label.casefold().split()), label)) != label:
            raise InputError(f"{entry.place}: the label {label!r} is spelt {other!r} above. Use one spelling.")
    return entries


def _located(entries: list[Entry], root: Path) -> list[Entry]:
    """Lists often leave out the extension or the top folders. One missing file among others is just missing."""
    lookup = Lookup(root)
    missing = {path for path in {entry.path for entry in entries} if not (root / Path(path).expanduser()).exists()}
    all_missing = all(entry.path in missing for entry in entries)

    def located(entry: Entry) -> Entry:
        search = entry.path in missing and (all_missing or bare(entry.path) == entry.path)
        path = lookup.find(entry.path, entry.place, whole=True) if search else None
        return replace(entry, path=path.relative_to(root).as_posix()) if path else entry

    return [located(entry) for entry in entries]
