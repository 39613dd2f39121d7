"""The one way in which this package compiles its loops."""

from numba import njit

# NumPy's error model drops the test for division by zero, which would keep loops from being vectorised.
compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
