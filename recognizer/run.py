"""The files of a run folder. They are JSON, arrays and tensors: opening a run executes nothing from it."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock, Timeout

from actionfuse.configs import Config, InputError, to_config
from actionfuse.configs.schema import STREAMS
from actionfuse.datamodules.store import StoreSettings
from actionfuse.plumbing.files import atomic, read_json, write_json

FORMAT = 1


@dataclass(frozen=True)
class Record:
    """run.json: all that is settled before the first epoch."""

    config: dict[str, Any]
    inputs: dict[str, str]  # digests of the plugins, feature files and starting weights
    contents: dict[str, str]  # by id, a digest of each listed video with its label and given split
    videos: dict[str, dict[str, str]]  # by id, the content, split and group of each video in use
    left_out: dict[str, str]
    classes: list[str]
    blocks: list[str]
    fps: float
    notes: list[str]
    parts: list[str]  # what is stored of a video
    streams: list[str]  # those that the network has, whether or not they are fused
    fine_tuned: list[str]  # the streams whose own classifiers are trained on these classes
    columns: dict[str, list[str]]  # of each CSV file of features
    inherited: list[str]  # the content of the videos that the starting weights were trained on
    format: int = FORMAT


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.record_file = self.folder / "run.json"
        self.checkpoints = self.folder / "checkpoints"
        self.models = self.folder / "models"
        self.network_file = self.models / "network.safetensors"
        self.fisher_file = self.models / "fisher.npz"
        self.features = self.folder / "features"
        self.history_file = self.folder / "history.json"
        self.pictures_file = self.folder / "pictures.json"
        self.classifier_file = self.folder / "classifier.safetensors"
        self.scores_file = self.folder / "scores.npz"
        self.metrics_file = self.folder / "metrics.json"
        self.report_file = self.folder / "report.html"
        self.locks = self.folder / ".locks"

    @classmethod
    def open(cls, folder: str | Path) -> "Run":
        """A run that has its classifier."""
        run = cls(folder)
        if not run.record_file.is_file():
            raise InputError(f"{run.folder} is not a run folder: it has no run.json.")
        if (run.record.streams and not run.network_file.exists()) or not run.metrics_file.exists():
            raise InputError(f"The run in {run.folder} is not finished. Give its training command again to resume it.")
        return run

    @cached_property
    def record(self) -> Record:
        try:
            stored = read_json(self.record_file)
            if stored["format"] <= FORMAT:
                return Record(**stored)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.record_file} is damaged, or was not written by actionfuse.") from error
        raise InputError(
            f"{self.folder} has format {stored['format']}; this actionfuse reads up to {FORMAT}. Upgrade it."
        )

    def start(self, record: Record) -> None:
        write_json(self.record_file, asdict(record))

    @cached_property
    def config(self) -> Config:
        return to_config(self.record.config)

    @property
    def metrics(self) -> dict[str, Any]:
        return read_json(self.metrics_file)

    @property
    def finished(self) -> bool:
        return self.metrics_file.exists() and self.report_file.exists()

    @property
    def store_settings(self) -> StoreSettings:
        return StoreSettings.of(self.config.data, self.record.fps)

    @property
    def streams(self) -> list[str]:
        return [block for block in self.record.blocks if block in STREAMS]

    @property
    def image_models(self) -> list[str]:
        return image_models(self.record.blocks, self.config.features)

    def learnt_from(self) -> set[str]:
        """The content of every video that the network or the classifier was fitted to."""
        videos = self.record.videos.values()
        own = {video["content"] for video in videos if video["split"] != "test" or self.config.mkl.fit_all}
        return own | set(self.record.inherited)

    def image_model_file(self, block: str) -> Path:
        return self.models / f"{file_name(block)}.safetensors"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep a second command from writing to this folder at the same time."""
        self.locks.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.locks / "run", timeout=2).acquire()
        except Timeout as error:
            raise InputError(f"Another process is working on {self.folder}. Wait for it, or stop it.") from error
        with lock:
            yield

    def check_vacant(self) -> None:
        """A new run never mixes with files that it did not write."""
        if self.folder.is_file():
            raise InputError(f"output_dir: {self.folder} is a file.")
        ours = (self.checkpoints, self.models, self.features, self.metrics_file, self.report_file, self.classifier_file)
        taken = [path for path in (*ours, self.history_file, self.pictures_file, self.scores_file) if path.exists()]
        if taken and not self.record_file.exists():
            raise InputError(
                f"{self.folder} is not a run folder, yet it holds {taken[0].name}. Choose another output_dir."
            )


def image_models(blocks: list[str], own_features: Mapping[str, str]) -> list[str]:
    return [block for block in blocks if block not in (*STREAMS, "idt", *own_features)]


def file_name(block: str) -> str:
    return quote(block, safe="")


def share_file(source: Path, target: Path) -> None:
    """A hard link where the file system allows one. Files of a run are replaced, never changed, so that is safe."""
    with atomic(target) as partial:
        try:
            os.link(source, partial)
        except OSError:
            shutil.copyfile(source, partial)
