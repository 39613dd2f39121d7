"""The type and meaning of every setting."""

from dataclasses import asdict, dataclass, field
from typing import Any

from actionfuse.plumbing.errors import InputError, unknown
from actionfuse.plumbing.streams import STREAMS

UNSUPPORTED_PREFIXES = {
    "precision": ("64", "16-true", "bf16-true"),
    "strategy": ("ddp_spawn", "ddp_fork", "ddp_notebook", "fsdp", "deepspeed"),
}


def listed(given: Any) -> list[Any]:
    """The entries of a `trainer` setting that may hold none, one or a list."""
    return list(given) if isinstance(given, list | tuple) else [given] if given else []


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)


def _one_of(key: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise unknown(key, value, choices)


def _positive(group: str, settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        _require(value is None or value > 0, f"{group}.{name} must be above 0, not {value}.")


@dataclass
class ColumnsConfig:
    """The header of each column of a label list, where it has none of the usual names."""

    path: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None
    start: str | None = None
    end: str | None = None
    duration: str | None = None


@dataclass
class DataConfig:
    """The settings `data.*`: where the videos are, and how they are split, decoded and cached."""

    name: str = "folder"
    root: str | None = None
    splits: str | None = None
    split: int = 1
    group_pattern: str | None = None
    val_fraction: float = 0.2
    test_fraction: float = 0.2
    flip: bool | None = None
    cache: str | None = None
    decoder: str = "pyav"
    fps: float | None = None
    frame_size: int = 256
    flow_size: int = 256
    trajectories: int = 3000
    track_size: int = 128
    tracked_frames: int | None = 96
    brighten: bool = True
    workers: int | None = None
    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    time_unit: str | None = None
    gaps: str = "background"

    def __post_init__(self) -> None:
        _one_of("data.gaps", self.gaps, "background", "ignore")
        _one_of("data.time_unit", self.time_unit or "seconds", "seconds", "frames", "ms")
        _one_of("data.name", self.name, "demo", "folder", "csv", "hmdb51", "ucf101")
        _one_of("data.decoder", self.decoder, "pyav", "decord")
        _positive("data", self, "fps", "trajectories", "tracked_frames")
        _require(self.split in (1, 2, 3), f"data.split must be 1, 2 or 3, not {self.split}.")
        is_benchmark = self.name in ("hmdb51", "ucf101")
        _require(is_benchmark or self.split == 1, "data.split is a benchmark's: add data=hmdb51 or data=ucf101.")
        _require(
            is_benchmark or self.name == "csv" or not self.splits,
            f"data={self.name} does not read data.splits: add data=hmdb51, data=ucf101 or data=csv.",
        )
        _require(self.workers is None or self.workers >= 0, "data.workers cannot be negative.")
        for name in ("val_fraction", "test_fraction"):
            _require(0 <= getattr(self, name) < 1, f"data.{name} must be at least 0 and below 1.")
        _require((self.tracked_frames or 16) >= 16, "data.tracked_frames must be at least 16, or null for all.")
        for name in ("frame_size", "flow_size", "track_size"):
            _require(32 <= getattr(self, name) <= 1080, f"data.{name} must be between 32 and 1080.")


@dataclass
class StageConfig:
    """One stage of fine-tuning. A chunk is one frame with the flow around it; a clip is a sequence of chunks."""

    epochs: int = 30
    optimizer: str = "sgd"
    lr: float = 0.01
    rgb_lr_factor: float = 1.0
    classifier_lr_factor: float = 1.0
    temporal_reach: float = 0.0
    lr_drops: list[int] | None = None
    weight_decay: float = 5e-4
    batch_size: int = 16
    device_batch: int = 16
    dropout: dict[str, float] = field(default_factory=lambda: {"rgb": 0.0, "flow": 0.0})
    label_smoothing: float = 0.0
    sum_positions: bool = False
    size: int = 224
    chunks: int = 8
    stride: list[int] = field(default_factory=lambda: [5, 15])
    mirror_short: bool = False
    crop: str = "anywhere"
    streams: list[str] | None = None
    backbone: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _one_of("train.optimizer", self.optimizer, "sgd", "adamw")
        _one_of("train.crop", self.crop, "anywhere", "border", "corners")
        _positive("train", self, "lr", "batch_size", "device_batch", "chunks")
        _require(isinstance(self.epochs, int) and self.epochs >= 0, "train.epochs must be a whole number from 0 up.")
        rates = self.weight_decay, self.rgb_lr_factor, self.classifier_lr_factor, self.temporal_reach
        _require(min(rates) >= 0, "train.weight_decay and rates cannot be negative.")
        for stream in (*(self.streams or ()), *self.dropout):
            _one_of("stream", stream, *STREAMS)
        _require(
            all(0 <= rate < 1 for rate in (self.label_smoothing, *self.dropout.values())),
            "train.dropout and train.label_smoothing must be at least 0 and below 1.",
        )
        _require(self.size >= 32, "train.size must be at least 32.")
        _require(
            len(self.stride) == 2 and 0 < self.stride[0] <= self.stride[1],
            f"train.stride must be [shortest,longest], not {self.stride}.",
        )


@dataclass
class ViewsConfig:
    """The fixed clips of a video whose mean output is its feature vector."""

    size: int = 224
    chunks: int = 8
    max_stride: int | None = 15
    clips: int = 4
    flip: bool = True

    def __post_init__(self) -> None:
        _positive("test", self, "chunks", "max_stride", "clips")
        _require(self.size >= 32, "test.size must be at least 32.")


@dataclass
class MKLConfig:
    """The settings `mkl.*`: how the blocks are fused."""

    C: Any = field(default_factory=lambda: [1.0, 10.0, 100.0])
    p: float = 2.0
    shared: bool = False
    solver: str = "smo"
    lp: str = "highs"
    weighting: str = "held_out"
    kernels: dict[str, str] = field(default_factory=dict)
    prune: bool = True
    calibration: str = "per_class"
    balanced: bool = False
    memory_gb: float = 8.0
    fit_all: bool = False

    def __post_init__(self) -> None:
        _one_of("mkl.weighting", self.weighting, "held_out", "margin", "uniform")
        _one_of("mkl.calibration", self.calibration, "per_class", "shared")
        for block, kernel in self.kernels.items():
            _one_of(f"mkl.kernels.{block}", kernel, "rbf", "linear", "chi2")
        _positive("mkl", self, "memory_gb")
        _require(self.p >= 1, f"mkl.p must be at least 1, not {self.p}.")
        candidates = self.C if isinstance(self.C, list) else [self.C]
        _require(
            bool(candidates) and all(isinstance(C, int | float) and C > 0 for C in candidates),
            f"mkl.C must be a number above 0, or a list of them to choose from, not {self.C!r}.",
        )

    @property
    def keeps_only_what_helps(self) -> bool:
        return self.prune and self.weighting == "held_out"


@dataclass
class Config:
    """Every setting of a run; docs/configuration.md explains each. `configure` or `compose` applies a recipe."""

    recipe: str = "cpu"
    task: str | None = None
    backbone: dict[str, Any] = field(default_factory=dict)
    blocks: list[str] = field(default_factory=lambda: ["rgb", "flow", "idt"])
    features: dict[str, str] = field(default_factory=dict)
    folders: dict[str, str] = field(default_factory=dict)
    data: DataConfig = field(default_factory=DataConfig)
    train: StageConfig = field(default_factory=StageConfig)
    stages: dict[str, Any] = field(default_factory=dict)
    test: ViewsConfig = field(default_factory=ViewsConfig)
    frozen: ViewsConfig = field(default_factory=ViewsConfig)
    fisher_components: int = 128
    fisher_vocabulary: str = "shipped"
    mkl: MKLConfig = field(default_factory=MKLConfig)
    trainer: dict[str, Any] = field(default_factory=dict)
    plugins: list[str] = field(default_factory=list)
    init_from: str | None = None
    reuse_stages: str | None = None
    output_dir: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        _one_of("task", self.task or "clips", "clips", "timeline")
        _require(bool(self.blocks or self.features), "blocks is empty: there is nothing to classify by.")
        _require(len(set(self.blocks)) == len(self.blocks), f"blocks names a block twice: {self.blocks}.")
        _require(self.fisher_components > 0, "fisher_components must be above 0.")
        _one_of("fisher_vocabulary", self.fisher_vocabulary, "shipped", "fitted")
        _require(0 <= self.seed < 2**31, "seed must be between 0 and 2147483647.")
        for name in self.features:
            _require(
                name.isidentifier() and name not in (*STREAMS, "idt", "network"),
                f"features.{name}: choose a name of letters, digits and _ that no built-in block has.",
            )
        for key, value in self.trainer.items():
            _require(
                not (key in ("max_steps", "max_epochs", "limit_train_batches") and value == 0),
                f"trainer.{key}=0 allows no training step. For no fine-tuning, choose recipe=frozen.",
            )
            _require(
                not str(value).startswith(UNSUPPORTED_PREFIXES.get(key, ()))
                and not (key == "overfit_batches" and value),
                f"trainer.{key}={value} is not supported. docs/configuration.md lists what is fixed, and why.",
            )
        self.schedule()

    def all_blocks(self) -> list[str]:
        """Those of `blocks`, then the user's own features."""
        return list(dict.fromkeys([*self.blocks, *self.features]))

    def schedule(self) -> dict[str, StageConfig]:
        """The stages to train, in order. Each is `train` with its own entry of `stages` laid over it."""
        base = asdict(self.train)
        stages = {
            name: StageConfig(**base | changes | {"dropout": base["dropout"] | changes.get("dropout", {})})
            for name, changes in (self.stages or {"main": {}}).items()
        }
        return {name: stage for name, stage in stages.items() if stage.epochs}
