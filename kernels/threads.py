"""How many threads the solvers use."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import numba
from threadpoolctl import threadpool_limits

MAX_THREADS = 8  # more would only wait for memory and for the interpreter
FEWEST_SAMPLES_FOR_THREADS = 800  # with fewer, a solver's step is shorter than the handing over of the interpreter
FEWEST_SAMPLES_FOR_BLAS_THREADS = 2500  # with fewer, NumPy's and SciPy's idle pools spin on each other's cores

_most_threads = ContextVar("most_threads", default=MAX_THREADS)


@contextmanager
def threads_for(samples: int) -> Iterator[None]:
    """Only those threads that pay in the many solves of a fit."""
    with (
        _most_threads.set(MAX_THREADS if samples >= FEWEST_SAMPLES_FOR_THREADS else 1),
        nullcontext() if samples >= FEWEST_SAMPLES_FOR_BLAS_THREADS else threadpool_limits(1, "blas"),
    ):
        yield


def thread_count() -> int:
    return min(_most_threads.get(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    threads = min(len(items), thread_count())
    if threads <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
