"""The files of a run folder."""

import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from actionfuse.configs import Config, InputError, to_config
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.base import Extractor, extractor_class
from actionfuse.plumbing.files import naming_damage, read_json, write_json
from actionfuse.run_folder.formats import FORMAT, Record, upgraded

MOST_NESTED_VIDEOS = 300


class Run:
    """The files of the run in `folder`, which need not exist yet. `open` insists on a finished one."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.record_file = self.folder / "run.json"
        self.checkpoints = self.folder / "checkpoints"
        self.models = self.folder / "models"
        self.network_file = self.models / "network.safetensors"
        self.features = self.folder / "features"
        self.history_file = self.folder / "history.json"
        self.pictures_file = self.folder / "pictures.json"
        self.previews_file = self.folder / "previews.zip"
        self.sketches_file = self.folder / "sketches.npz"
        self.classifier_file = self.folder / "classifier.safetensors"
        self.scores_file = self.folder / "scores.npz"
        self.timelines_file = self.folder / "timelines.json"
        self.metrics_file = self.folder / "metrics.json"
        self.report_file = self.folder / "report.html"
        self.locks = self.folder / ".locks"

    @classmethod
    def open(cls, folder: str | Path) -> Run:
        """A run that has its classifier."""
        run = cls(folder)
        if not run.record_file.is_file():
            raise InputError(f"{run.folder} is not a run folder: it has no run.json.")
        has_network = not run.settings_of("streams") or run.network_file.exists() or run.report_file.exists()
        if not (has_network and run.metrics_file.exists()):
            raise InputError(f"The run in {run.folder} is not finished. Give its training command again to resume it.")
        return run

    @cached_property
    def record(self) -> Record:
        """What run.json holds, upgraded to the present format."""
        with naming_damage(self.record_file):
            stored = read_json(self.record_file)
            if stored["format"] <= FORMAT:
                return Record(**upgraded(stored))
        raise InputError(
            f"{self.folder} has format {stored['format']}; this actionfuse reads up to {FORMAT}. Upgrade it."
        )

    def start(self, record: Record) -> None:
        """Write run.json, which makes the folder a run."""
        write_json(self.record_file, asdict(record))

    @cached_property
    def config(self) -> Config:
        """The settings that it was trained with."""
        return to_config(self.record.config)

    @property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds; docs/architecture.md lists the keys."""
        return read_json(self.metrics_file)

    @property
    def finished(self) -> bool:
        """Whether it has its scores and its report."""
        return self.metrics_file.exists() and self.report_file.exists()

    def check_whole(self) -> None:
        """Refuse an export, for work that needs its videos' features or scores."""
        if self.metrics_file.exists() and self.metrics.get("exported"):
            raise InputError(
                f"{self.folder} is an export, which keeps nothing of the training videos. "
                "For this, use the run that it was exported from."
            )

    @property
    def is_timeline(self) -> bool:
        """Whether it was trained on long recordings rather than clips."""
        return self.record_file.exists() and self.record.config.get("task") == "timeline"

    def check_clips(self, what: str, advice: str) -> None:
        """Refuse `what`, the name of a job, for a timeline run. `advice` ends the message."""
        if self.is_timeline:
            raise InputError(f"{what} is for runs on clips, and {self.folder} labels timelines. {advice}")

    @property
    def store_settings(self) -> StoreSettings:
        return StoreSettings(**self.record.store)

    def extractors(self, blocks: Collection[str] | None = None) -> list[Extractor]:
        """Those that give any of `blocks`, by default all, not yet loaded. The run names plugins, but imports none."""
        found = []
        for entry in self.record.extractors:
            if blocks is None or set(entry["blocks"]) & set(blocks):
                if not (cls := extractor_class(entry["kind"])):
                    raise self.needs_plugin(f"block {entry['kind']}")
                with naming_damage(self.record_file):
                    found.append(cls(**entry["settings"]))
        return found

    def settings_of(self, kind: str) -> dict[str, Any]:
        """Of the run's extractor of that kind, or none."""
        return next((entry["settings"] for entry in self.record.extractors if entry["kind"] == kind), {})

    def needs_plugin(self, what: str) -> InputError:
        options = shlex.join(word for path in self.config.plugins for word in ("--plugin", path)) or "--plugin FILE"
        return InputError(f"This run's {what} is not built in. If you trust its file, add {options}")

    @property
    def may_score_all(self) -> bool:
        """Whether the split is ours and its test side so small that all videos are better scored, by nested folds."""
        return self.record_file.exists() and self.record.own_split and len(self.record.videos) <= MOST_NESTED_VIDEOS

    def learnt_from(self) -> set[str]:
        """The content of every video that the network or the classifier was fitted to."""
        everything = self.metrics.get("fitted_on_all", self.config.mkl.fit_all)
        own = {video["content"] for video in self.record.videos.values() if video["split"] != "test" or everything}
        return own | set(self.record.inherited)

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
        files = [path for name, path in vars(self).items() if name.endswith("_file")]
        taken = [path for path in (self.checkpoints, self.models, self.features, *files) if path.exists()]
        if taken and not self.record_file.exists():
            raise InputError(
                f"{self.folder} is not a run folder, yet it holds {taken[0].name}. Choose another output_dir."
            )
