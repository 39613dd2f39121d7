"""A user's own per-video features, such as audio or pose, from a CSV or npz file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from statistics import mode
from textwrap import shorten
from typing import Any, Self

import numpy as np

from actionfuse.configs import InputError
from actionfuse.datamodules.catalog import EXTENSIONS, Video, normalised
from actionfuse.datamodules.csv_files import read_rows
from actionfuse.datamodules.recording import Recording
from actionfuse.extractors.base import Extractor
from actionfuse.plumbing.files import read_arrays

NOT_FEATURES = re.compile(r"path|label|class|split|group|start|end|(.*[ _])?(id|idx)|index|row|no\.?|#|unnamed: \d+")
RESTATED = 0.9  # not 1, since some labels may have been corrected after the table was made
FEWEST_TO_JUDGE = 8  # among fewer videos, a measurement may look like a row number or a label by chance


class Table:
    """A row belongs to the video whose path ends with the row's `path`, extension aside. The longest match wins.

    `columns` are the ones to read from a CSV file, by default all that may be features. An npz file names none.
    """

    def __init__(self, file: str | Path, columns: Sequence[str] = ()) -> None:
        self.file, self.columns = Path(file).expanduser(), list(columns)
        if self.file.suffix.lower() not in (".csv", ".tsv", ".txt", ".xlsx", ".npz"):
            raise InputError(f"{self.file}: features come in a .csv file, or an .npz file with `path` and `features`.")
        self.is_named = self.file.suffix.lower() != ".npz"
        paths, self.values = self._from_csv() if self.is_named else self._from_npz()
        if self.values.ndim != 2 or len(self.values) != len(paths) or not self.values.size:
            raise InputError(f"{self.file} must hold one row of numbers for each path.")
        if not np.isfinite(self.values).all():
            raise InputError(f"{self.file} holds NaN or infinity.")
        self._rows: dict[tuple[str, ...], int] = {}
        for row, path in enumerate(paths):
            if self._rows.setdefault(_key(path), row) != row:
                raise InputError(f"{self.file} has two rows for {path}")

    def of(self, videos: Sequence[Video]) -> np.ndarray:
        owners: dict[int, Video] = {}
        for video in videos:
            key = _key(Path(video.path).absolute().as_posix(), video.span)
            row = next((self._rows[key[n:]] for n in range(len(key)) if key[n:] in self._rows), None)
            if row is None:
                raise InputError(f"{self.file} has no row for {video.id}")
            if owners.setdefault(row, video) is not video:
                raise InputError(
                    f"One row of {self.file} fits both {owners[row].id} and {video.id}. Give longer paths."
                )
        return self.values[list(owners)]

    def _from_npz(self) -> tuple[list[str], np.ndarray]:
        try:
            arrays = read_arrays(self.file)
            return [str(path) for path in arrays["path"]], arrays["features"].astype(np.float64)
        except (KeyError, ValueError) as error:
            raise InputError(f"{self.file} must hold the arrays `path` (text) and `features`.") from error

    def _from_csv(self) -> tuple[list[str], np.ndarray]:
        rows = read_rows(self.file, ["path"])
        present = sorted({column for row in rows for column in row.cells} - {"path"})
        if not set(self.columns) <= set(present):
            raise InputError(f"{self.file} has the columns {present}, but the run was trained on {self.columns}.")
        self.columns = self.columns or [column for column in present if not NOT_FEATURES.fullmatch(column)]
        values = [[row.number(column) for column in self.columns] for row in rows]
        return [row.path() for row in rows], np.array(values)


class TableExtractor(Extractor, name="table"):
    """`columns` are the names in use, if there are names; `unused` says why each of the others is not, by its name or
    its position in an npz file. The run stores no rows: `read` must be given a file for the videos at hand.
    """

    cached = False

    def __init__(self, block: str, columns: Sequence[str], unused: dict[str, str]) -> None:
        self.block, self.columns, self.unused = block, list(columns), unused

    @classmethod
    def chosen(cls, block: str, file: str | Path, videos: Sequence[Video]) -> Self:
        """With the columns that neither number the rows nor restate the labels of the videos not set aside as tests."""
        table, learnt = Table(file), [video for video in videos if video.split != "test"]
        names = table.columns or list(map(str, range(table.values.shape[1])))
        labels = np.unique([video.label for video in learnt], return_inverse=True)[1]
        columns = zip(names, table.values.T, table.of(learnt).T, strict=True)
        unused = {name: reason for name, whole, part in columns if (reason := _leak(whole, part, labels))}
        if len(unused) == len(names):
            raise InputError(f"{table.file} holds no features: {_reasons(unused)}.")
        extractor = cls(block, [name for name in table.columns if name not in unused], unused)
        extractor.read(file)
        return extractor

    @property
    def blocks(self) -> list[str]:
        return [self.block]

    def settings(self) -> dict[str, Any]:
        return {"block": self.block, "columns": self.columns, "unused": self.unused}

    def notes(self, recordings: Mapping[str, Recording]) -> list[str]:
        used = f"the columns {shorten(', '.join(self.columns), 300)}" if self.columns else "the array `features`"
        return [
            f"The block {self.block} uses {used}." + ((self.unused and f" Not used: {_reasons(self.unused)}.") or "")
        ]

    def read(self, file: str | Path) -> None:
        self.table = Table(file, self.columns)
        if not self.columns:
            self.table.values = np.delete(self.table.values, list(map(int, self.unused)), axis=1)

    def check(self, videos: Sequence[Video]) -> None:
        self.table.of(videos)

    def is_signed(self, videos: Sequence[Video]) -> bool:
        return bool(self.table.of(videos).min() < 0)

    def describe(self, recording: Recording) -> np.ndarray:
        if not isinstance(recording.source, Path):
            raise InputError(f"This run finds your {self.block} features by the video's path, so it needs one.")
        return self.table.of([Video.unlabelled(recording.source, recording.start, recording.end)])[0]


def _leak(column: np.ndarray, learnt: np.ndarray, labels: np.ndarray) -> str | None:
    """`column` is in the file's order, and `learnt` is its part that has `labels`."""
    if len(labels) < FEWEST_TO_JUDGE:
        return None
    is_whole, steps, distinct = not (column % 1).any(), np.diff(column), np.unique(column)
    if len(distinct) == len(column):
        counts_on = is_whole and np.ptp(column) < 1.25 * len(column)
        if counts_on or (is_whole and abs(np.sign(steps).sum()) == len(steps)):
            return "only numbers the rows"
    classes = labels.max() + 1
    if len(labels) >= 3 * classes and len(set(learnt)) <= classes:
        usual = np.array([mode(learnt[labels == label].tolist()) for label in range(classes)])
        if np.ptp(usual) and np.mean(learnt == usual[labels]) >= RESTATED:
            return "restates the label"
    return None


def _reasons(unused: dict[str, str]) -> str:
    return "; ".join(f"column {name} {reason}" for name, reason in unused.items())


def _key(path: str, span: str = "") -> tuple[str, ...]:
    *folders, name = PurePosixPath(normalised(path).replace("\\", "/")).parts or ("",)
    base, mark, tail = name.rpartition("#")
    if not span and mark and PurePosixPath(base).suffix.lower() in EXTENSIONS:
        name, span = base, mark + tail
    file = PurePosixPath(name)
    return (*folders, (file.stem if file.suffix.lower() in EXTENSIONS else name) + span)
