"""Fisher vectors of improved dense trajectories: the block `idt`."""

import logging
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.groups import some
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.store import StoreSettings, with_short_side
from actionfuse.extractors.base import Extractor
from actionfuse.motion import FisherEncoder, draw_trajectories
from actionfuse.plumbing.files import naming_damage, write_arrays
from actionfuse.plumbing.progress import progress_bar

PICTURE_CANDIDATES = 10

log = logging.getLogger(__name__)


class TrajectoryExtractor(Extractor, name="idt"):
    """`fitted` learns the vocabulary from the training videos; otherwise it is the one that ships with the package."""

    parts = ("tracks",)
    kernel = "linear"
    prior = 1.25
    parallel = True

    def __init__(self, components: int, mirror: bool, fitted: bool, seed: int) -> None:
        self.components, self.mirror, self.fitted, self.seed = components, mirror, fitted, seed

    def settings(self) -> dict[str, Any]:
        return {"components": self.components, "mirror": self.mirror, "fitted": self.fitted, "seed": self.seed}

    @property
    def needs_fit(self) -> bool:
        return self.fitted

    def allow_mirror(self, keeps_class: bool) -> None:
        self.mirror = keeps_class

    def notes(self, recordings: Mapping[str, Recording]) -> list[str]:
        notes = {name: recording.part("tracks").note for name, recording in recordings.items()}
        if not (empty := [name for name, note in notes.items() if note["bursts"] > 1 and not note["count"]]):
            return []
        return [
            f"Long videos are tracked only at some moments, and nothing moved at those in {some(empty)}. If the action "
            "in them is brief, give its start and end, or add data.tracked_frames=null."
        ]

    def fit(self, recordings: Sequence[Recording], labels: Sequence[str]) -> None:
        log.info("Fitting the Fisher vocabulary")
        tracks = (each.trajectories() for each in progress_bar("Sampling tracks", len(labels), iterable=recordings))
        self.arrays = FisherEncoder.fit(
            tracks, videos=len(labels), components=self.components, seed=self.seed, mirror=self.mirror
        ).to_arrays()

    def is_signed(self, videos: Sequence[Video]) -> bool:
        return True

    def fingerprint(self, settings: StoreSettings) -> Any:
        return [self.kind, self._learnt_digest()]

    def describe(self, recording: Recording) -> np.ndarray:
        return self._encoder.encode(recording.trajectories()).astype(np.float16)

    def picture(self, recordings: Sequence[Recording]) -> np.ndarray | None:
        recording = max(recordings[:PICTURE_CANDIDATES], key=lambda each: len(each.trajectories()))
        if not len(tracks := recording.trajectories()):
            return None
        index = int(np.bincount(tracks.last_frame).argmax())
        for frame in islice(recording.decoded(), index + 1):
            last = frame
        side = min(recording.settings.track_size, *last.image().shape[:2])
        return draw_trajectories(with_short_side(last.image(), side), tracks, index)

    def file(self, folder: Path) -> Path:
        return folder / "fisher.npz"

    def save(self, file: Path, shared: Path) -> None:
        """The run keeps even the package's vocabulary, which a later release may replace."""
        arrays = self.arrays if self.fitted else FisherEncoder.shipped(self.components, mirror=self.mirror).to_arrays()
        write_arrays(file, arrays)

    def load(self, file: Path, device: str | None) -> None:
        super().load(file, device)
        with naming_damage(file):
            self._encoder = FisherEncoder.from_arrays(self.arrays)
