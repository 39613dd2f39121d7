"""Named blocks of features: reading them from the caller's X, and remembering what was computed from them."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

PANEL_ENTRIES = 1 << 25


class Block:
    """One block's checked rows (n, d)."""

    def __init__(self, name: str, values: ArrayLike) -> None:
        self.name, self.values = name, _as_features(name, values)

    def remember(self, purpose: str, key: Hashable, compute: Callable[[], Any]) -> Any:
        """A plain block serves one call, so it keeps nothing."""
        return compute()


class ReusedBlock(Block):
    """A block that keeps its last result for each purpose."""

    def __init__(self, name: str, values: ArrayLike) -> None:
        super().__init__(name, values)
        self._results: dict[str, dict[Hashable, Any]] = {}

    def remember(self, purpose: str, key: Hashable, compute: Callable[[], Any]) -> Any:
        results = self._results.setdefault(purpose, {})
        if key not in results:
            results.clear()  # frees the old matrix before the new one is made
            results[key] = compute()
        return results[key]


def reuse_kernels(X: Mapping[str, ArrayLike]) -> dict[str, Block]:
    """Wrap named arrays so that all fits, or all predictions, on any subset of them compute each kernel once.

    Each wrapper holds on to its kernel for as long as it lives. The arrays must not change meanwhile.
    """
    return {name: ReusedBlock(name, values) for name, values in X.items()}


def as_blocks(X: Mapping[str, Any]) -> dict[str, Block]:
    if not X:
        raise ValueError("X holds no blocks.")
    blocks = {name: values if isinstance(values, Block) else Block(name, values) for name, values in X.items()}
    lengths = {name: len(block.values) for name, block in blocks.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"All blocks must have the same number of rows, but have {lengths}.")
    return blocks


def column_positions(name: str, columns: Any, count: int, names: np.ndarray | None) -> np.ndarray:
    """Resolve a slice, positions, a mask or a data frame's column names."""
    try:
        if not isinstance(columns, slice):
            columns = np.atleast_1d(columns)
            if columns.dtype.kind in "UO":
                columns = [([] if names is None else list(names)).index(column) for column in columns]
        elif columns.stop is not None and columns.stop > count:
            raise IndexError(f"{columns} ends after the last column")
        return np.arange(count)[columns]
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"Block {name!r} asks for columns that are not among the {count} of X: {error}") from error


def panels(count: int, width: int) -> Iterator[slice]:
    """Slices of rows that keep temporary arrays small."""
    height = max(PANEL_ENTRIES // width, 1)
    return (slice(start, start + height) for start in range(0, count, height))


def distinct_samples(
    blocks: list[np.ndarray], tags: list[np.ndarray], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows to fit on, sorted by content; their weights; and each given row's place among them, or -1.

    Zero weights go, and copies with equal tags merge. So a copy cannot be held out from its original, and a weight
    of 2 means just what a repeated row means.
    """
    keys = np.column_stack(tags + [values[:, :: max(values.shape[1] // 16, 1)] for values in blocks])
    order = np.lexsort(keys.T[::-1])
    order = order[weights[order] > 0]
    is_new = np.r_[True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)]
    for at in np.flatnonzero(~is_new):
        is_new[at] = not all(np.array_equal(values[order[at]], values[order[at - 1]]) for values in blocks)
    places = np.full(len(weights), -1)
    places[order] = np.cumsum(is_new) - 1
    return order[is_new], np.add.reduceat(weights[order], np.flatnonzero(is_new)), places


def _as_features(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(values)
        if array.dtype not in (np.float16, np.float32, np.float64):
            array = array.astype(np.float64, casting="unsafe" if array.dtype == object else "same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"Block {name!r} must be a dense array of real numbers: {error}") from error
    if array.ndim != 2 or not array.size:
        raise ValueError(f"Block {name!r} must have the shape (samples, features), not {array.shape}.")
    finite = np.concatenate([np.isfinite(array[rows]).all(axis=1) for rows in panels(*array.shape)])
    if not finite.all():
        raise ValueError(f"Block {name!r} contains NaN or infinity, first in row {finite.argmin()}.")
    return array
