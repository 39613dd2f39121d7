"""One block's kernel, with its scaling and width fixed on training rows."""

from dataclasses import dataclass, field

import numpy as np
from sklearn.metrics.pairwise import additive_chi2_kernel

from actionfuse.kernels.blocks import Block, panels
from actionfuse.kernels.checks import check_kernel

KINDS = ("rbf", "linear", "chi2", "precomputed")
SCALINGS = ("auto", "l2", "standard", "none")
EMBEDDING_WIDTH = 256  # narrower blocks are taken for tables, whose columns have units of their own
REMEMBERED_ENTRIES = 1 << 27  # larger test kernels are streamed, never held
FLOAT16_VALUES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)  # a look-up beats astype


@dataclass(eq=False)
class Kernel:
    """A decision function on a block is `features(values) @ coef`.

    The features are the kernel's values against the training rows in `basis`. A linear kernel needs no basis: its
    features are the scaled columns themselves.
    """

    kind: str
    columns: int
    unit_rows: bool = False
    width: float = 1.0
    spread: float = 1.0  # mean(diag K) - mean(K); dividing by it puts all kernels on one scale (Kloft et al. 2011)
    centre: np.ndarray = field(default_factory=lambda: np.zeros(0))
    factor: np.ndarray = field(default_factory=lambda: np.zeros(0))
    basis: np.ndarray = field(default_factory=lambda: np.zeros(0))  # scaled rows; if precomputed, their positions

    def check(self, block: Block) -> None:
        if block.values.shape[1] != self.columns:
            unit = "columns, one per training sample" if self.kind == "precomputed" else "columns"
            raise ValueError(f"Block {block.name!r} must have {self.columns} {unit}, not {block.values.shape[1]}.")
        if self.kind == "chi2" and block.values.min() < 0:
            raise ValueError(f"Block {block.name!r} has negative values, but the chi2 kernel compares histograms.")

    def features(self, values: np.ndarray) -> np.ndarray:
        if self.kind == "precomputed":
            return values[:, self.basis].astype(np.float64) / self.spread
        scaled = self.scaled(values)
        return scaled if self.kind == "linear" else self.similarity(self.distances(scaled))

    def evaluate(self, block: Block, coef: np.ndarray) -> np.ndarray:
        """(n, problems) decision values."""
        values = block.values
        if self.kind != "linear" and len(values) * len(coef) <= REMEMBERED_ENTRIES:
            return block.remember(f"predict {self.kind}", self, lambda: self.features(values)) @ coef
        return np.vstack(
            [self.features(values[rows]) @ coef for rows in panels(len(values), max(coef.shape[0], self.columns))]
        )

    def between(self, values: np.ndarray, rows: np.ndarray, basis_rows: np.ndarray) -> np.ndarray:
        """The float32 kernel between training rows and those that the kernel was fitted on."""
        matrix = np.empty((len(rows), len(basis_rows)), np.float32)
        slices = list(panels(len(rows), max(self.columns, len(basis_rows))))
        for part in slices:
            features = self.features(values[rows[part]])
            if self.kind != "linear":
                matrix[part] = features
            elif rows is basis_rows:
                matrix[part, part] = features @ features.T
                for other in slices[: slices.index(part)]:
                    matrix[part, other] = features @ self.scaled(values[rows[other]]).T
                    matrix[other, part] = matrix[part, other].T
            else:
                for other in panels(len(basis_rows), self.columns):
                    matrix[part, other] = features @ self.scaled(values[basis_rows[other]]).T
        return matrix

    def coefficients(self, values: np.ndarray, basis_rows: np.ndarray, dual_coef: np.ndarray) -> np.ndarray:
        """Turn (basis rows, problems) factors of kernel values into factors of `features`."""
        if self.kind != "linear":
            return dual_coef
        dual_coef = dual_coef.astype(self.centre.dtype)
        parts = panels(len(basis_rows), self.columns)
        return sum(self.scaled(values[basis_rows[part]]).T @ dual_coef[part] for part in parts)  # type: ignore[return-value]

    def scaled(self, values: np.ndarray) -> np.ndarray:
        rows = normalised(values, self.centre.dtype, self.unit_rows)
        rows -= self.centre
        rows *= self.factor
        return rows

    def distances(self, scaled: np.ndarray) -> np.ndarray:
        if self.kind == "chi2":
            return -additive_chi2_kernel(scaled, np.require(self.basis, requirements="W"))
        squared = scaled @ self.basis.T
        squared *= -2
        squared += np.einsum("ij,ij->i", scaled, scaled)[:, None]
        squared += np.einsum("ij,ij->i", self.basis, self.basis)
        return np.maximum(squared, 0, out=squared)

    def similarity(self, distances: np.ndarray) -> np.ndarray:
        """Overwrites `distances`."""
        distances *= -1 / self.width
        np.exp(distances, out=distances)
        distances /= self.spread
        return distances


def fit_kernel(
    block: Block, training_rows: np.ndarray, rows: np.ndarray, kind: str, scaling: str
) -> tuple[Kernel, np.ndarray]:
    """The kernel whose basis is `rows`, some or all of the training rows, and its float32 matrix on them."""
    values = block.values
    kernel = Kernel(kind, values.shape[1])
    kernel.check(block)
    if kind == "precomputed":
        check_kernel(f"Block {block.name!r}", np.ascontiguousarray(values, np.result_type(values, np.float32)))
        kernel.basis = rows
        matrix = values[np.ix_(rows, rows)]
        kernel.spread = _spread(matrix)
        return kernel, np.divide(matrix, kernel.spread, dtype=np.result_type(matrix, np.float32)).astype(np.float32)

    fit_scaling(kernel, values, training_rows, scaling)
    if kind == "linear":  # centred rows of total variance 1 have a spread of 1 already
        return kernel, kernel.between(values, rows, rows)
    kernel.basis = kernel.scaled(values[rows])
    matrix = np.empty((len(rows), len(rows)), np.float32)
    for part in panels(len(rows), len(rows)):
        matrix[part] = kernel.distances(kernel.basis[part])
    kernel.width = float(matrix.sum(dtype=np.float64)) / (matrix.size - len(matrix)) or 1.0
    kernel.spread = _spread(kernel.similarity(matrix))
    matrix /= kernel.spread
    return kernel, matrix


def resolve_scaling(scaling: str, kind: str, columns: int) -> str:
    if scaling != "auto":
        return scaling
    return "none" if kind == "chi2" else "l2" if columns >= EMBEDDING_WIDTH else "standard"


def fit_scaling(kernel: Kernel, values: np.ndarray, rows: np.ndarray, scaling: str) -> None:
    scaling = resolve_scaling(scaling, kernel.kind, kernel.columns)
    kernel.unit_rows = scaling == "l2"
    dtype = np.result_type(values, np.float32)
    # Moments about a real row lose nothing to a large offset, and are exactly zero for a constant column.
    origin = normalised(values[rows[:1]], dtype, kernel.unit_rows)[0]
    mean, square = np.zeros(kernel.columns), np.zeros(kernel.columns)
    for part in panels(len(rows), kernel.columns):
        offsets = normalised(values[rows[part]], dtype, kernel.unit_rows)
        offsets -= origin
        mean += offsets.sum(axis=0, dtype=np.float64) / len(rows)
        square += np.einsum("ij,ij->j", offsets, offsets, dtype=np.float64) / len(rows)
    variance, mean = square - mean**2, mean + origin
    varies = variance > (8 * np.finfo(dtype).eps * mean) ** 2
    factor = np.zeros(kernel.columns)
    factor[varies] = (
        variance[varies] * varies.sum() if scaling == "standard" else variance[varies].sum() or 1.0
    ) ** -0.5
    kernel.factor = factor.astype(dtype)
    kernel.centre = (np.zeros_like(mean) if kernel.kind == "chi2" else mean).astype(dtype)


def normalised(values: np.ndarray, dtype: np.dtype, unit_rows: bool) -> np.ndarray:
    if values.dtype == np.float16:
        rows = FLOAT16_VALUES[values.view(np.uint16)].astype(dtype, order="C", copy=False)
    else:
        rows = values.astype(dtype, order="C")
    if unit_rows:
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
        rows /= np.where(lengths > 0, lengths, 1.0).astype(dtype)[:, None]
    return rows


def _spread(matrix: np.ndarray) -> float:
    diagonal = float(matrix.diagonal().mean(dtype=np.float64))
    spread = diagonal - float(matrix.mean(dtype=np.float64))
    return spread if spread > 1e-6 * diagonal else diagonal or 1.0
