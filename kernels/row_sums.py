"""Weighted sums of kernel rows for many SVMs, in one pass over the kernels."""

import numpy as np

from actionfuse.plumbing.compiled import compiled

BUNDLE = 8  # rows that are read side by side, so that their waits for memory overlap


def add_products(kernels: np.ndarray, factors: np.ndarray, into: np.ndarray) -> None:
    """`into[s, k] += factors[s] @ kernels[k]` in float64, for mostly zero factors (svms, n) and kernels (m, n, n)."""
    _add_bundles(kernels, *_bundled(factors), into)


@compiled
def _bundled(factors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bundle's SVM (count,), rows and factors (count, BUNDLE). An SVM's last bundle is filled up with zeros.

    They are in the order of their first rows, so each finds in the cache what those of other SVMs have just read.
    """
    svms, n = factors.shape
    most = np.count_nonzero(factors) // BUNDLE + svms
    owners, rows, values = np.zeros(most, np.int64), np.zeros((most, BUNDLE), np.int64), np.zeros((most, BUNDLE))
    latest, taken = np.zeros(svms, np.int64), np.zeros(svms, np.int64)
    count = 0
    for row in range(n):
        for svm in range(svms):
            if factors[svm, row] != 0:
                place = taken[svm] % BUNDLE
                if place == 0:
                    latest[svm], owners[count] = count, svm
                    count += 1
                rows[latest[svm], place], values[latest[svm], place] = row, factors[svm, row]
                taken[svm] += 1
    return owners[:count], rows[:count], values[:count]


@compiled
def _add_bundles(
    kernels: np.ndarray, owners: np.ndarray, rows: np.ndarray, factors: np.ndarray, into: np.ndarray
) -> None:
    for k in range(len(kernels)):
        kernel = kernels[k]
        for at in range(len(owners)):
            # Spelt out, because the compiler would not vectorise across an inner loop.
            r0, r1, r2, r3, r4, r5, r6, r7 = rows[at]
            f0, f1, f2, f3, f4, f5, f6, f7 = factors[at]
            total = into[owners[at], k]
            for t in range(len(total)):
                half = f0 * kernel[r0, t] + f1 * kernel[r1, t] + f2 * kernel[r2, t] + f3 * kernel[r3, t]
                total[t] += half + f4 * kernel[r4, t] + f5 * kernel[r5, t] + f6 * kernel[r6, t] + f7 * kernel[r7, t]
