"""How far samples lie from the mean of each class, in one block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from actionfuse.kernels.blocks import Block, panels
from actionfuse.kernels.kernel import Kernel, fit_scaling, normalised, resolve_scaling
from actionfuse.kernels.spaces import BlockSpec


@dataclass(frozen=True, eq=False)
class ClassMeans:
    """Rows are compared by direction if `centre` and `factor` are empty, or else after scaling by them (d,)."""

    centre: np.ndarray
    factor: np.ndarray
    means: np.ndarray  # float16 (classes, d + 1)

    def distances(self, block: Block, rows: np.ndarray | None = None) -> np.ndarray:
        """(rows, classes), squared."""
        Kernel("linear", self.means.shape[1] - 1).check(block)
        means = self.means.astype(np.float32)
        parts = self.points(block, np.arange(len(block.values)) if rows is None else rows)
        return np.vstack([_squares(points)[:, None] - 2 * points @ means.T for _, points in parts]) + _squares(means)

    def points(self, block: Block, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Slices of `rows`, and those rows (k, d + 1) as they are compared."""
        for part in panels(len(rows), block.values.shape[1]):
            values = block.values[rows[part]]
            if self.factor.size:
                points, blank = (values - self.centre) * self.factor, np.zeros(len(values), bool)
            else:  # a row of zeros gets a direction of its own, so it is near only to classes that have such rows
                points = normalised(values, np.dtype(np.float32), unit_rows=True)
                blank = _squares(points) == 0
            yield part, np.column_stack([points.astype(np.float32, copy=False), blank])


def fit_class_means(spec: BlockSpec, rows: np.ndarray, labels: np.ndarray) -> ClassMeans:
    """The scaling and the means of the block's `rows` (n,), whose class positions are `labels` (n,)."""
    scaler = Kernel("linear", spec.block.values.shape[1])
    if (scaling := resolve_scaling(spec.scaling, spec.kind, scaler.columns)) != "l2":
        fit_scaling(scaler, spec.block.values, rows, scaling)
    empty = ClassMeans(scaler.centre, scaler.factor, np.zeros(0))
    shares = (np.eye(labels.max() + 1) / np.bincount(labels)).astype(np.float32)
    means = np.zeros((len(shares), scaler.columns + 1), np.float32)
    for part, points in empty.points(spec.block, rows):
        means += shares[labels[part]].T @ points
    if scaling == "l2":
        means = normalised(means, means.dtype, unit_rows=True)
    return replace(empty, means=means.astype(np.float16))


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
