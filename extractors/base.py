"""What every extractor promises, and the register of their kinds."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote

import numpy as np
from threadpoolctl import threadpool_limits

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.store import StoreSettings
from actionfuse.plumbing.errors import InputError
from actionfuse.plumbing.files import naming_damage, read_arrays, value_digest, write_arrays
from actionfuse.plumbing.plugins import Registry, code_digest
from actionfuse.plumbing.streams import STREAMS

FEATURES, LOGITS = "features.", "logits."
Outputs = dict[str, np.ndarray]  # by "features.<block>" and "logits.<block>"

REGISTRY: Registry[type[Extractor]] = Registry("extractor")
# Each kind's module, which is imported when a run needs it.
BUILT_IN = {
    "streams": "streams",
    "timm": "timm_model",
    "hf": "hf_model",
    "idt": "trajectories",
    "speeds": "speeds",
    "table": "table",
    "motion_steps": "steps",
    "layout_steps": "layout_steps",
    "hf_steps": "hf_steps",
}
TAKEN_NAMES = (*STREAMS, "xclip", "dinov2", "siglip")
LONGEST_FILE_NAME = 120


class Extractor:
    """One source of blocks. `class Pose(Extractor, name="pose")` with a `describe` method becomes the block `pose`.

    A run lists its extractors by kind and `settings()`, builds them again from those, and calls `load`.
    """

    kind: ClassVar[str]
    parts: tuple[str, ...] = ()
    """What to compute ahead on all cores, such as "stills-8", "rgb", "flow" or "tracks". The rest comes on demand."""
    kernel = "rbf"
    scaling = "auto"
    """Both as in `MKLClassifier`."""
    prior = 1.0
    """Its weight in the fusion until held-out videos show a better one. It matters with few videos."""
    cached = True
    """False if a row depends on more than the video's content and this class's file, such as a file beside it."""
    arrays: dict[str, np.ndarray]
    """What `fit` has learnt. The run stores it."""
    parallel = False
    """Whether several threads may call `extract` at once."""
    still_size = 0
    """The short side that stills should have at least."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name is None:
            return
        if not cls.__module__.startswith("actionfuse.extractors.") and (
            name in (*BUILT_IN, *TAKEN_NAMES) or not name.isidentifier()
        ):
            raise ValueError(
                f"{cls.__name__} needs a name of letters, digits and _ that is not built in, not {name!r}."
            )
        REGISTRY.add(name, cls)
        cls.kind = name

    def describe(self, recording: Recording) -> np.ndarray:
        """One vector (d,) for the recording, with the same d for all."""
        raise NotImplementedError(f"{type(self).__name__} must define describe(recording).")

    def fit(self, recordings: Sequence[Recording], labels: Sequence[str]) -> None:
        """Learn from the training videos, and leave the result in `arrays`. Most extractors need not."""

    @property
    def blocks(self) -> list[str]:
        """The names of the vectors that it gives."""
        return [self.kind]

    @property
    def title(self) -> str:
        """What its files are named after."""
        return self.blocks[0]

    @property
    def needs_fit(self) -> bool:
        """Whether its class defines `fit`."""
        return type(self).fit is not Extractor.fit

    def saw_training(self, block: str) -> bool:
        """If so, only validation videos can show what the block is worth."""
        return self.needs_fit

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON holds them."""
        return {}

    def notes(self, recordings: Mapping[str, Recording]) -> list[str]:
        """What the user should know of this extractor's blocks, given the cached recordings by id."""
        return []

    def check(self, videos: Sequence[Video]) -> None:
        """Refuse videos that cannot be described, before any is decoded."""

    def is_signed(self, videos: Sequence[Video]) -> bool:
        """Whether it is known beforehand that there will be negative values, which the chi2 kernel refuses."""
        return False

    def allow_mirror(self, keeps_class: bool) -> None:
        """Told before training whether a mirrored video keeps its class."""

    def keep_only(self, blocks: Collection[str]) -> None:
        """Called before `load`: the other blocks will not be used, so their work may be skipped."""

    def fingerprint(self, settings: StoreSettings) -> Any:
        """All that a row depends on, beside the recording's content and `parts`."""
        return [self.kind, self.settings(), code_digest(type(self)), asdict(settings), self._learnt_digest()]

    def extract(self, recording: Recording) -> Outputs:
        """One vector (d,) for each block, under the key "features.<block>"."""
        row = np.asarray(self.describe(recording))
        if row.ndim != 1 or not row.size or row.dtype.kind not in "biuf":
            raise InputError(
                f"{type(self).__name__}.describe must return one vector of numbers, not {row.dtype} {row.shape}."
            )
        return {FEATURES + self.blocks[0]: row if row.dtype == np.float16 else row.astype(np.float32)}

    def shared_by(self, threads: int) -> AbstractContextManager[Any]:
        """Entered while that many threads call `extract`, which should then keep to one core each."""
        return threadpool_limits(1 if threads > 1 else None, "blas")

    def picture(self, recordings: Sequence[Recording]) -> np.ndarray | None:
        """uint8 RGB that shows in the report what this extractor sees."""
        return None

    def file(self, folder: Path) -> Path | None:
        """Where in a run's `models` folder `save` writes, if it does."""
        return folder / f"{file_name(self.title)}.npz" if self.needs_fit else None

    def save(self, file: Path, shared: Path) -> None:
        """`shared` is the folder in which weights that many runs have in common are stored once."""
        write_arrays(file, self.arrays)

    def load(self, file: Path, device: str | None) -> None:
        """Read what `save` wrote. A `device` of None is a GPU if there is one."""
        self.arrays = read_arrays(file)

    def export(self, models: Path, target: Path, names: Mapping[str, str]) -> Extractor:
        """Put into the folder `target` what prediction needs of a run's `models`, and return the extractor for it.

        It follows `keep_only`, with no `load`. `names` gives each block's name without the folder that it may name.
        """
        if file := self.file(models):
            with naming_damage(file):
                shutil.copyfile(file, target / file.name)
        return self

    def _learnt_digest(self) -> str:
        learnt = getattr(self, "arrays", {})
        return value_digest({name: np.asarray(values).tobytes().hex() for name, values in learnt.items()})


def extractor_class(kind: str) -> type[Extractor] | None:
    if kind in BUILT_IN:
        import_module(f"actionfuse.extractors.{BUILT_IN[kind]}")
    return REGISTRY.get(kind)


def file_name(block: str) -> str:
    name = quote(block, safe="")
    return name if len(name) <= LONGEST_FILE_NAME else f"{value_digest(block)}-{name[-LONGEST_FILE_NAME // 2 :]}"
