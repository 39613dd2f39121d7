"""A set of described trajectories, and its compact stored form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

STEPS, TIME_CELLS = 15, 3
HISTOGRAM_SIZES = {"hog": 96, "hof": 108, "mbhx": 96, "mbhy": 96}
DESCRIPTOR_SIZES = {"trajectory": 2 * STEPS, **HISTOGRAM_SIZES}
_ROW_SHAPES = {**{name: (size,) for name, size in DESCRIPTOR_SIZES.items()}, "points": (STEPS + 1, 2), "last_frame": ()}


def _empty(count: int) -> dict[str, np.ndarray]:
    kinds = dict.fromkeys(_ROW_SHAPES, np.float32) | {"last_frame": np.int32}
    return {name: np.empty((count, *row), kinds[name]) for name, row in _ROW_SHAPES.items()}


@dataclass(frozen=True, eq=False)
class Trajectories:
    """N trajectories. The descriptors are float32 (N, d), with d as in DESCRIPTOR_SIZES.

    `points` is float32 (N, 16, 2): x and y in the frames from `last_frame - 15` to `last_frame`, which is int32 (N,).
    """

    trajectory: np.ndarray
    hog: np.ndarray
    hof: np.ndarray
    mbhx: np.ndarray
    mbhy: np.ndarray
    points: np.ndarray
    last_frame: np.ndarray

    def __post_init__(self) -> None:
        for name, row in _ROW_SHAPES.items():
            if (shape := getattr(self, name).shape) != (len(self), *row):
                raise ValueError(f"{len(self)} trajectories need {name} of shape {(len(self), *row)}, got {shape}.")

    def __len__(self) -> int:
        return len(self.last_frame)

    def __repr__(self) -> str:
        return f"<{len(self)} trajectories>"

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        """The trajectories picked by a slice, a mask or an array of positions."""
        if isinstance(rows, int | np.integer):
            raise TypeError(f"Trajectories are picked by a slice or an array, such as [{rows}:{rows + 1}].")
        return type(self)(**{name: getattr(self, name)[rows] for name in _ROW_SHAPES})

    @classmethod
    def concatenate(cls, parts: Sequence[Trajectories]) -> Self:
        """All trajectories of `parts` in order; no parts give the empty set."""
        empty = _empty(0)
        return cls(**{name: np.concatenate([empty[name], *(getattr(part, name) for part in parts)]) for name in empty})

    @classmethod
    def pick(cls, parts: Sequence[Trajectories], rows: np.ndarray) -> Self:
        """`concatenate(parts)[rows]` for distinct rows, with one copy of the data."""
        ends = np.cumsum([len(part) for part in parts], dtype=np.int64)
        places = np.full(sum(map(len, parts)), len(rows))  # one spare row takes all that are not picked
        places[rows] = np.arange(len(rows))
        picked = _empty(len(rows) + 1)
        for part, end in zip(parts, ends, strict=True):
            for name, values in picked.items():
                values[places[end - len(part) : end]] = getattr(part, name)
        return cls(**picked)[:-1]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The stored form: one byte per descriptor value, 494 bytes per trajectory. Storing it again loses no more."""
        return {
            # Most steps are a small share of their path, so the root spends the levels where they are.
            "trajectory": np.rint(127 * np.sign(self.trajectory) * np.sqrt(abs(self.trajectory))).astype(np.int8),
            **{name: np.rint(255 * getattr(self, name)).astype(np.uint8) for name in HISTOGRAM_SIZES},
            "points": self.points.astype(np.float16),
            "last_frame": np.ascontiguousarray(self.last_frame),  # safetensors ignores strides.
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Read what `to_arrays` gave, such as an open npz file. Other keys are ignored."""
        if missing := [name for name in _ROW_SHAPES if name not in arrays]:
            raise ValueError(f"These arrays are not stored trajectories: they lack {', '.join(missing)}.")
        root = arrays["trajectory"] / np.float32(127)
        return cls(
            trajectory=root * abs(root),
            **{name: arrays[name] / np.float32(255) for name in HISTOGRAM_SIZES},
            points=arrays["points"].astype(np.float32),
            last_frame=arrays["last_frame"],
        )
