"""The training samples as the SVM sees them: whole kernel matrices, or Nystrom features where those would not fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from actionfuse.kernels.blocks import Block, panels
from actionfuse.kernels.kernel import Kernel, fit_kernel
from actionfuse.kernels.linear_svm import solve_features
from actionfuse.kernels.problem import MKLSolution
from actionfuse.kernels.solve import solve_kernels

MAX_LANDMARKS = 2048
MIN_LANDMARKS = 16
NYSTROM_TOL = 1e-3  # far below the error of the approximation


class BlockSpec(NamedTuple):
    block: Block
    kind: str
    scaling: str


class SolverSettings(NamedTuple):
    p: float
    shared: bool
    solver: str
    lp: str
    tol: float


def count_landmarks(samples: int, blocks: int, memory_gb: float) -> int | None:
    """None if whole kernels fit in the budget. That allows two matrices a block, for reuse, and one to work in."""
    columns = memory_gb * 1e9 / (4 * samples * (2 * blocks + 1))
    if columns >= samples:
        return None
    if columns < MIN_LANDMARKS:
        needed = memory_gb * min(MIN_LANDMARKS, samples) / columns
        raise ValueError(
            f"memory_gb={memory_gb:g} is too little for {samples} samples: they need {needed:.2g} or more."
        )
    # A power of two stays the same over many numbers of blocks, so that their features can be reused.
    return min(2 ** int(np.log2(columns)), MAX_LANDMARKS)


class ExactSpace:
    def __init__(self, specs: list[BlockSpec], rows: np.ndarray) -> None:
        self.specs, self.rows = specs, rows
        self.matrices = np.empty((len(specs), len(rows), len(rows)), np.float32)
        self.kernels: list[Kernel] = []
        self._orders: list[np.ndarray] = []
        for spec, target in zip(specs, self.matrices, strict=True):
            kernel, basis_rows, matrix = self._fitted(spec)
            order = _positions(rows, basis_rows)
            for part in panels(len(rows), len(rows)):
                target[part] = matrix[order[part]].take(order, axis=1)
            self.kernels.append(kernel)
            self._orders.append(order)

    def _fitted(self, spec: BlockSpec) -> tuple[Kernel, np.ndarray, np.ndarray]:
        def compute() -> tuple[Kernel, np.ndarray, np.ndarray]:
            kernel, matrix = fit_kernel(spec.block, self.rows, self.rows, spec.kind, spec.scaling)
            return kernel, self.rows, matrix

        return spec.block.remember(f"fit {spec.kind}", (spec.scaling, np.sort(self.rows).tobytes()), compute)

    def matrices_on(self, samples: np.ndarray) -> np.ndarray:
        if len(samples) == len(self.rows):
            return self.matrices
        return np.stack([matrix[np.ix_(samples, samples)] for matrix in self.matrices])

    def solve(
        self, signs: np.ndarray, costs: np.ndarray, weights: np.ndarray | None, settings: SolverSettings
    ) -> MKLSolution:
        """Learn the weights, or keep the given ones (m,)."""
        if weights is None:
            return solve_kernels(self.matrices, signs, costs, **settings._asdict())
        combined = np.tensordot(weights.astype(np.float32), self.matrices, 1)[None]
        solution = solve_kernels(combined, signs, costs, **settings._replace(shared=False)._asdict())
        return replace(solution, weights=np.tile(weights, (len(signs), 1)))

    def expand(self, solution: MKLSolution) -> tuple[list[np.ndarray], np.ndarray]:
        """The factors of each kernel's features, and the intercepts."""
        coefs = []
        for spec, kernel, order, weights in zip(
            self.specs, self.kernels, self._orders, solution.weights.T, strict=True
        ):
            back = np.argsort(order)
            coefs.append(kernel.coefficients(spec.block.values, self.rows[back], solution.dual_coef.T[back] * weights))
        return coefs, solution.intercept


class NystromMap(NamedTuple):
    """Features are `K(x, landmarks) @ whitening - mean`."""

    kernel: Kernel
    landmarks: np.ndarray
    whitening: np.ndarray
    mean: np.ndarray


class NystromSpace:
    def __init__(self, specs: list[BlockSpec], rows: np.ndarray, landmarks: int, seed: int) -> None:
        self.specs = specs
        self.features = np.empty((len(rows), len(specs), landmarks), np.float32)
        self._maps: list[NystromMap] = []
        ordered = np.sort(rows)
        for at, spec in enumerate(specs):
            mapping, features = self._fitted(spec, ordered, landmarks, seed)
            self.features[np.argsort(rows), at] = features
            self._maps.append(mapping)
        self.kernels = [mapping.kernel for mapping in self._maps]

    @staticmethod
    def _fitted(spec: BlockSpec, rows: np.ndarray, count: int, seed: int) -> tuple[NystromMap, np.ndarray]:
        def compute() -> tuple[NystromMap, np.ndarray]:
            landmarks = np.random.default_rng(seed).choice(rows, count, replace=False)
            kernel, matrix = fit_kernel(spec.block, rows, landmarks, spec.kind, spec.scaling)
            eigenvalues, vectors = eigh(matrix.astype(np.float64), driver="evd")
            kept = eigenvalues > 1e-6 * eigenvalues[-1]  # the rest is float32 rounding
            whitening = (vectors * np.where(kept, eigenvalues, np.inf) ** -0.5).astype(np.float32)
            features = kernel.between(spec.block.values, rows, landmarks)
            for part in panels(len(rows), count):
                features[part] = features[part] @ whitening
            mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
            features -= mean  # coordinate descent crawls on features with a large common part
            return NystromMap(kernel, landmarks, whitening, mean), features

        return spec.block.remember(f"fit {spec.kind}", (spec.scaling, rows.tobytes(), count, seed), compute)

    def matrices_on(self, samples: np.ndarray) -> np.ndarray:
        return np.stack([features @ features.T for features in self.features[samples].swapaxes(0, 1)])

    def solve(
        self, signs: np.ndarray, costs: np.ndarray, weights: np.ndarray | None, settings: SolverSettings
    ) -> MKLSolution:
        """Learn the weights, or keep the given ones (m,)."""
        tol = max(settings.tol, NYSTROM_TOL)
        return solve_features(self.features, signs, costs, weights, p=settings.p, shared=settings.shared, tol=tol)

    def expand(self, solution: MKLSolution) -> tuple[list[np.ndarray], np.ndarray]:
        """The factors of each kernel's features, and the intercepts."""
        coefs, intercept = [], solution.intercept.copy()
        dual_coef = solution.dual_coef.T.astype(np.float32)
        for at, (spec, mapping) in enumerate(zip(self.specs, self._maps, strict=True)):
            primal = self.features[:, at].T @ dual_coef * solution.weights[:, at]
            coefs.append(mapping.kernel.coefficients(spec.block.values, mapping.landmarks, mapping.whitening @ primal))
            intercept -= mapping.mean @ primal
        return coefs, intercept


Space = ExactSpace | NystromSpace


def _positions(rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    order = np.argsort(among)
    return order[np.searchsorted(among, rows, sorter=order)]
