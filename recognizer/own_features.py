"""A user's own per-video features, such as audio or pose, from a CSV or npz file."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile

import numpy as np

from actionfuse.configs import InputError
from actionfuse.datamodules.catalog import EXTENSIONS, Video, normalised
from actionfuse.datamodules.csv_files import read_rows
from actionfuse.plumbing.files import read_arrays

# A numeric label among the features would leak the answer.
NOT_FEATURES = {"path", "label", "class", "split", "group", "start", "end"}


class OwnFeatures:
    """A row belongs to the video whose path ends with the row's `path`, extension aside. The longest match wins."""

    def __init__(self, file: str | Path) -> None:
        self.file = Path(file).expanduser()
        if self.file.suffix.lower() not in (".csv", ".tsv", ".txt", ".npz"):
            raise InputError(f"{self.file}: features come in a .csv file, or an .npz file with `path` and `features`.")
        self.columns: list[str] = []  # a CSV's, in the order of the values
        paths, self.values = self._from_npz() if self.file.suffix.lower() == ".npz" else self._from_csv()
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
            return [str(path) for path in arrays["path"]], arrays["features"].astype(np.float32)
        except (KeyError, ValueError, EOFError, BadZipFile, FileNotFoundError) as error:
            raise InputError(f"{self.file} must hold the arrays `path` (text) and `features`: {error}") from error

    def _from_csv(self) -> tuple[list[str], np.ndarray]:
        rows = read_rows(self.file, ["path"])
        self.columns = sorted({column for row in rows for column in row.cells} - NOT_FEATURES)
        values = [[row.number(column) for column in self.columns] for row in rows]
        return [row.path() for row in rows], np.array(values, np.float32)


def _key(path: str, span: str = "") -> tuple[str, ...]:
    *folders, name = PurePosixPath(normalised(path).replace("\\", "/")).parts or ("",)
    base, mark, tail = name.rpartition("#")
    if not span and mark and PurePosixPath(base).suffix.lower() in EXTENSIONS:
        name, span = base, mark + tail
    file = PurePosixPath(name)
    return (*folders, (file.stem if file.suffix.lower() in EXTENSIONS else name) + span)
