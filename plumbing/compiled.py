"""The one way in which loops are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any], fastmath: bool | set[str] = True) -> Any:
    """Compile on first use, and keep the result on disk if numba finds a folder that it may write to."""
    # NumPy's error model drops the test for division by zero, which would keep loops from being vectorised.
    jit = partial(njit, nogil=True, no_cfunc_wrapper=True, fastmath=fastmath, error_model="numpy")
    try:
        return jit(cache=True)(function)
    except RuntimeError:  # a read-only install and no home, as under `docker run --user`
        return jit()(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A part of compiled functions that Python never calls. It is kept on disk with them."""
    # Without wrappers it compiles sooner. Without the runtime it counts no references, and cannot allocate.
    bare: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return njit(forceinline=True, fastmath=True, error_model="numpy", **bare)(function)
