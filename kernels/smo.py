"""Sequential minimal optimisation on a weighted sum of kernels that is never formed."""

from collections.abc import Sequence

import numba
import numpy as np

from actionfuse.kernels.problem import Progress, svm_gap
from actionfuse.kernels.row_sums import add_products
from actionfuse.kernels.threads import in_threads, thread_count
from actionfuse.plumbing.compiled import compiled

# The compiler vectorises a maximum of integers but not an argmax, so a score and its position share one integer.
POSITION = (1 << 20) - 1
NOTHING = -(1 << 63)


class KernelSvm:
    """One two-class SVM on kernels (m, n, n). It keeps each kernel's outputs, so new weights cost no restart."""

    def __init__(self, kernels: np.ndarray, diagonals: np.ndarray, signs: np.ndarray, costs: np.ndarray) -> None:
        self.kernels, self.diagonals, self.signs, self.costs = kernels, diagonals, signs, costs
        self.coef = np.zeros(len(signs))
        self.outputs = np.zeros(diagonals.shape)
        self.decision = np.zeros(len(signs))
        self.intercept = 0.0

    def improve(self, weights: np.ndarray, violation: float) -> Progress:
        _optimise(self.kernels, self.diagonals, weights, self.signs, self.costs, self.coef, self.outputs, violation)
        return self.measure(weights)

    def measure(self, weights: np.ndarray) -> Progress:
        """Bring `decision` and `intercept` up to date."""
        squares = np.zeros(len(weights))
        self.intercept, linear, square = _decide(
            weights, self.signs, self.costs, self.coef, self.outputs, self.decision, squares
        )
        return Progress(linear, squares, svm_gap(self.decision, self.signs, self.costs, linear, square))

    def rows_in_play(self, slack: float) -> np.ndarray:
        """The support vectors, and the samples that are less than `slack` away from becoming one."""
        return np.flatnonzero((self.coef != 0) | ((self.signs * self.decision < 1 + slack) & (self.costs > 0)))

    def restricted(self, rows: np.ndarray) -> KernelSvm:
        """The same SVM on a compact copy of `rows`, which must ascend and include the support vectors."""
        kernels = self.kernels
        if len(rows) < len(self.signs):
            kernels = np.empty((len(kernels), len(rows), len(rows)), kernels.dtype)
            _gather(self.kernels, rows.astype(np.uint32), kernels)
        part = KernelSvm(kernels, self.diagonals.take(rows, axis=1), self.signs[rows], self.costs[rows])
        part.coef, part.outputs = self.coef[rows], self.outputs.take(rows, axis=1)
        return part


def assign(svms: Sequence[KernelSvm], coefs: Sequence[np.ndarray]) -> None:
    """Give SVMs on the same kernels new coefficients (n,). They share the reading of the kernels."""

    def assign_part(part: np.ndarray) -> None:
        outputs = np.array([svms[at].outputs for at in part])
        add_products(svms[0].kernels, np.array([coefs[at] - svms[at].coef for at in part]), outputs)
        for at, own in zip(part, outputs, strict=True):
            svms[at].coef, svms[at].outputs[:] = coefs[at], own

    in_threads(assign_part, np.array_split(np.arange(len(svms)), min(thread_count(), len(svms))))


def diagonals_of(kernels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(kernels.diagonal(axis1=1, axis2=2), np.float64)


@numba.njit(inline="always")
def _bits(value: float) -> int:
    """An integer that sorts as the value does, if that is not negative."""
    return np.float64(value).view(np.int64)  # type: ignore[return-value]


@numba.njit(inline="always")
def _ordered(value: float) -> int:
    bits = _bits(value)
    return bits ^ ((bits >> 63) & ~NOTHING)


@compiled
def _optimise(
    kernels: np.ndarray,
    diagonals: np.ndarray,
    weights: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    coef: np.ndarray,
    outputs: np.ndarray,
    violation: float,
) -> None:
    """A bounded burst of steps on pairs chosen by second-order gain (Fan, Chen and Lin 2005)."""
    m, n = outputs.shape
    gradient, diagonal, curvature = np.empty(n), np.empty(n), np.empty(n)
    can_rise, can_fall = np.empty(n, np.bool_), np.empty(n)  # the second is a factor, and quicker as a float
    for t in range(n):
        gradient[t], diagonal[t] = signs[t], 0.0
        can_rise[t] = coef[t] < max(signs[t] * costs[t], 0.0)
        can_fall[t] = coef[t] > min(signs[t] * costs[t], 0.0)
    for k in range(m):
        weight = weights[k]
        for t in range(n):
            gradient[t] -= weight * outputs[k, t]
            diagonal[t] += weight * diagonals[k, t]

    for _ in range(10_000 + 10 * n):
        best = NOTHING
        for t in range(n):
            key = (_ordered(gradient[t]) & ~POSITION) | t
            best = max(best, key if can_rise[t] else NOTHING)
        if best == NOTHING:
            return
        i = best & POSITION
        top, own = gradient[i], diagonal[i]
        weight, row = 2 * weights[0], kernels[0, i]
        for t in range(n):
            curvature[t] = own + diagonal[t] - weight * row[t]
        for k in range(1, m):
            weight, row = 2 * weights[k], kernels[k, i]
            for t in range(n):
                curvature[t] -= weight * row[t]

        best = widest = NOTHING
        for t in range(n):
            slope = max(top - gradient[t], 0.0) * can_fall[t]
            best = max(best, (_bits(slope * slope / max(curvature[t], 1e-12)) & ~POSITION) | t)
            widest = max(widest, _bits(slope))
        if widest <= _bits(violation):
            return
        j = best & POSITION

        ceiling, floor = max(signs[i] * costs[i], 0.0), min(signs[j] * costs[j], 0.0)
        room_i, room_j = ceiling - coef[i], coef[j] - floor
        step = min((top - gradient[j]) / max(curvature[j], 1e-12), min(room_i, room_j))
        coef[i] = ceiling if step == room_i else coef[i] + step
        coef[j] = floor if step == room_j else coef[j] - step
        can_rise[i], can_fall[i] = coef[i] < ceiling, True
        can_rise[j], can_fall[j] = True, coef[j] > floor
        for k in range(m):
            weight, row, other, output = weights[k], kernels[k, i], kernels[k, j], outputs[k]
            for t in range(n):
                change = step * (np.float64(row[t]) - np.float64(other[t]))
                output[t] += change
                gradient[t] -= weight * change


@compiled
def _decide(
    weights: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    coef: np.ndarray,
    outputs: np.ndarray,
    decision: np.ndarray,
    squares: np.ndarray,
) -> tuple[float, float, float]:
    """Fill `decision` and `squares`; return the intercept (by libsvm's rule), sum(alpha) and weights @ squares."""
    m, n = outputs.shape
    for t in range(n):
        decision[t] = 0.0
    square = 0.0
    for k in range(m):
        weight, total = weights[k], 0.0
        for t in range(n):
            decision[t] += weight * outputs[k, t]
            total += coef[t] * outputs[k, t]
        squares[k] = total
        square += weight * total
    linear, free_sum, free_count, lowest, highest = 0.0, 0.0, 0, -1e300, 1e300
    for t in range(n):
        linear += abs(coef[t])
        on_margin = signs[t] - decision[t]
        can_rise, can_fall = coef[t] < max(signs[t] * costs[t], 0.0), coef[t] > min(signs[t] * costs[t], 0.0)
        if can_rise and can_fall:
            free_sum += on_margin
            free_count += 1
        elif can_rise:
            lowest = max(lowest, on_margin)
        elif can_fall:
            highest = min(highest, on_margin)
    intercept = free_sum / free_count if free_count else (lowest + highest) / 2
    for t in range(n):
        decision[t] += intercept
    return intercept, linear, square


# This loop waits on memory. Reading four rows at a time lets the waits overlap.
@compiled
def _gather(kernels: np.ndarray, rows: np.ndarray, into: np.ndarray) -> None:
    last = len(rows) - 1
    for k in range(len(kernels)):
        for a in range(0, len(rows), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            i, j, u, v = rows[a], rows[b], rows[c], rows[d]
            for t in range(len(rows)):
                column = rows[t]
                into[k, a, t], into[k, b, t] = kernels[k, i, column], kernels[k, j, column]
                into[k, c, t], into[k, d, t] = kernels[k, u, column], kernels[k, v, column]
