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
        parts = self._points(block, np.arange(len(block.values)) if rows is None else rows)
        return np.vstack([_squares(points)[:, None] - 2 * points @ means.T for _, points in parts]) + _squares(means)

    def _points(self, block: Block, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for part in panels(len(rows), block.values.shape[1]):
            values = block.values[rows[part]]
            if self.factor.size:
                points, blank = (values - self.centre) * self.factor, np.zeros(len(values), bool)
            else:  # a row of zeros gets a direction of its own, so it is near only to classes that have such rows
                points = normalised(values, np.dtype(np.float32), unit_rows=True)
                blank = _squares(points) == 0
            yield part, np.column_stack([points.astype(np.float32, copy=False), blank])

    def _sums(self, block: Block, rows: np.ndarray, members: np.ndarray) -> np.ndarray:
        return sum(members[part].T @ points for part, points in self._points(block, rows))  # type: ignore[return-value]

    def _with(self, sums: np.ndarray, counts: np.ndarray) -> "ClassMeans":
        sizes = counts if self.factor.size else np.sqrt(_squares(sums)).clip(1e-12)
        return replace(self, means=(sums / sizes[:, None]).astype(np.float16))


def fit_class_means(
    spec: BlockSpec, rows: np.ndarray, labels: np.ndarray, folds: list[np.ndarray]
) -> tuple[ClassMeans, np.ndarray]:
    """The means of `rows` (n,), and fold after fold the distances (held out, classes) to the other rows' means."""
    block, scaler = spec.block, Kernel("linear", spec.block.values.shape[1])
    if (scaling := resolve_scaling(spec.scaling, spec.kind, scaler.columns)) != "l2":
        fit_scaling(scaler, block.values, rows, scaling)
    empty = ClassMeans(scaler.centre, scaler.factor, np.zeros(0))
    members = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    sums, distances = empty._sums(block, rows, members), []
    for fold in folds:
        others = empty._with(sums - empty._sums(block, rows[fold], members[fold]), members[~fold].sum(axis=0))
        distances.append(others.distances(block, rows[fold]))
    return empty._with(sums, members.sum(axis=0)), np.vstack(distances)


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
