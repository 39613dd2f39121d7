"""An SVM whose steps read one summed kernel in place of all m."""

import numpy as np

from actionfuse.kernels.problem import Progress
from actionfuse.kernels.smo import KernelSvm, diagonals_of


class SummedKernel:
    """`sum_k weights[k] * kernels[k]`, which SVMs with weights near these can share."""

    def __init__(self, kernels: np.ndarray, weights: np.ndarray) -> None:
        self.weights = weights
        self._kernels = np.tensordot(weights.astype(kernels.dtype), kernels, 1)[None]
        self._diagonals = diagonals_of(self._kernels)

    def svm_like(self, svm: KernelSvm) -> KernelSvm:
        """An unsolved SVM on the sum, with the same signs and costs."""
        return KernelSvm(self._kernels, self._diagonals, svm.signs, svm.costs)


class StandIn:
    """`svm` on `rows`, with each kernel taken for a multiple of the sum, but only where it meets the step from here.

    It starts from the true outputs, so its error shrinks with the step, and both have the same optimum.
    """

    def __init__(self, svm: KernelSvm, rows: np.ndarray, summed: SummedKernel) -> None:
        self._start, self._outputs = svm.coef[rows], svm.outputs.take(rows, axis=1)
        self._squares = self._outputs @ self._start
        sizes = np.maximum(self._squares, 1e-100)  # constant kernels give zero
        self._multiples = sizes / (summed.weights @ sizes)
        self._plain = summed.svm_like(svm).restricted(rows)
        self.coef = self._plain.coef = self._start.copy()
        self._change = np.zeros(len(rows))  # the sum times the step

    def improve(self, weights: np.ndarray, violation: float) -> Progress:
        multiple = weights @ self._multiples
        before = weights @ self._outputs / multiple
        self._plain.outputs[0] = before + self._change
        progress = self._plain.improve(np.array([multiple]), violation)
        step, self._change = self.coef - self._start, self._plain.outputs[0] - before
        growth = 2 * self._outputs @ step + self._multiples * (step @ self._change)
        return progress._replace(squares=self._squares + growth)
