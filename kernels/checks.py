"""Early, named errors for bad settings and bad input."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from actionfuse.kernels.linear_programs import LP_SOLVERS, check_mosek
from actionfuse.plumbing.compiled import compiled


def check_solver(solver: str, lp: str, p: float) -> None:
    """Raise a ValueError unless these settings can solve a problem on this machine."""
    check_choice("solver", solver, ("smo", "silp"))
    check_choice("lp", lp, tuple(LP_SOLVERS))
    if not isinstance(p, Real) or not 1 <= p < np.inf:
        raise ValueError(f"p must be a finite number of at least 1, not {p!r}.")
    if solver == "silp" and p not in (1, 2):
        raise ValueError(f"solver='silp' takes p=1 or p=2, not p={p}; solver='smo' takes any p >= 1.")
    if lp == "mosek":
        if solver != "silp":
            raise ValueError("lp='mosek' needs solver='silp' and a Mosek licence: 'smo' solves no linear program.")
        check_mosek()


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def check_positive(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


def check_costs(costs: Mapping[str, float], names: Sequence[str]) -> np.ndarray:
    """The cost of each of the named blocks. Other entries are ignored."""
    if missing := [name for name in names if name not in costs]:
        raise ValueError(f"costs lacks the blocks {missing}.")
    for name in names:
        if not isinstance(costs[name], Real) or not 0 <= costs[name] < np.inf:
            raise ValueError(f"The cost of block {name!r} must be a number of at least 0, not {costs[name]!r}.")
    return np.array([costs[name] for name in names], np.float64)


def per_sample(name: str, values: ArrayLike, count: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != (count,):
        raise ValueError(f"{name} must have one entry for each of the {count} samples, but has shape {array.shape}.")
    return array


def encode_labels(y: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each sample's position among them."""
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    y = per_sample("y", column_or_1d(y, warn=True), count)
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError("y contains NaN or infinity.")
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"At least two classes are needed, but y holds only one class: {classes.tolist()}.")
    return classes, labels


def check_sample_weight(sample_weight: ArrayLike | None, classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if sample_weight is None:
        return np.ones(len(labels))
    weights = per_sample("sample_weight", sample_weight, len(labels)).astype(np.float64)
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError("Sample and class weights must be finite and not negative.")
    empty = np.bincount(labels, weights) == 0
    if empty.any():
        raise ValueError(f"Every sample's weight is zero in class {', '.join(map(str, classes[empty]))}.")
    return weights


def check_kernel(name: str, matrix: np.ndarray) -> None:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be a square kernel matrix, but has shape {matrix.shape}.")
    # K v = K' v for a random v reads the matrix once and in order; comparing it with its transpose does not.
    difference = np.zeros(len(matrix))
    _add_asymmetry(matrix, np.random.default_rng(0).uniform(0.5, 1.5, len(matrix)), difference)
    if not np.isfinite(difference).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    size = max(np.abs(matrix.diagonal()).max(), np.abs(matrix[0]).max())
    if np.abs(difference).max() > 1e-5 * np.sqrt(len(matrix)) * size:
        raise ValueError(f"{name} is not symmetric, so it is not a kernel matrix.")
    if matrix.diagonal().min() < -1e-5 * size or (size > 0 and not matrix.diagonal().any()):
        raise ValueError(f"{name} has a negative or all-zero diagonal. A kernel holds similarities, not distances.")


@partial(compiled, fastmath={"reassoc", "contract"})  # the other flags would assume away NaN
def _add_asymmetry(matrix: np.ndarray, probe: np.ndarray, difference: np.ndarray) -> None:
    for i in range(len(matrix)):
        row, factor, total = matrix[i], probe[i], 0.0
        for j in range(len(row)):
            total += row[j] * probe[j]
            difference[j] -= row[j] * factor
        difference[i] += total
