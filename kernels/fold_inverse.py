"""The parts of a symmetric matrix's inverse H that held-out predictions need, for less work than all of H."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import get_lapack_funcs, solve_triangular


def invert_for(matrix: np.ndarray, folds: Sequence[np.ndarray]) -> FoldInverse | WholeInverse:
    try:
        return FoldInverse(matrix, folds)
    except np.linalg.LinAlgError:  # a user's own kernel may be indefinite
        return WholeInverse(matrix, folds)


class FoldInverse:
    """For a positive definite matrix (n, n) and disjoint folds, each an array of rows.

    With the matrix as L L', H = W'W for W = L^-1. The folds' rows are put last, where W has least to compute.
    """

    def __init__(self, matrix: np.ndarray, folds: Sequence[np.ndarray]) -> None:
        held = np.concatenate(folds)
        self._order = np.r_[np.setdiff1d(np.arange(len(matrix)), held), held]
        factorise, invert = get_lapack_funcs(("potrf", "trtri"), (matrix,))
        ordered = matrix[self._order].take(self._order, axis=1)
        self._factor, failed = factorise(ordered.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        tail = invert(self._factor[-len(held) :, -len(held) :], lower=True)[0]
        ends = np.cumsum([len(fold) for fold in folds])
        self._columns = [tail[end - len(fold) :, end - len(fold) : end] for fold, end in zip(folds, ends, strict=True)]

    def corners(self) -> list[np.ndarray]:
        """`H[fold][:, fold]` for each fold."""
        return [columns.T @ columns for columns in self._columns]

    def times(self, values: np.ndarray) -> np.ndarray:
        """`H @ values`."""
        return self._back(solve_triangular(self._factor, values[self._order], lower=True, check_finite=False))

    def columns_times(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """`H[:, fold] @ values` for each fold and its values (len(fold), width), side by side."""
        halves = [columns @ part for columns, part in zip(self._columns, values, strict=True)]
        return self._back(np.hstack([np.pad(half, ((len(self._order) - len(half), 0), (0, 0))) for half in halves]))

    def _back(self, half: np.ndarray) -> np.ndarray:
        solved = solve_triangular(self._factor, half, trans="T", lower=True, check_finite=False)
        return solved[np.argsort(self._order)]


class WholeInverse:
    """The same for an indefinite matrix."""

    def __init__(self, matrix: np.ndarray, folds: Sequence[np.ndarray]) -> None:
        self._inverse, self._folds = np.linalg.inv(matrix), folds

    def corners(self) -> list[np.ndarray]:
        return [self._inverse[np.ix_(fold, fold)] for fold in self._folds]

    def times(self, values: np.ndarray) -> np.ndarray:
        return self._inverse @ values

    def columns_times(self, values: Sequence[np.ndarray]) -> np.ndarray:
        return np.hstack([self._inverse[:, fold] @ part for fold, part in zip(self._folds, values, strict=True)])
