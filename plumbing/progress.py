"""How a command says what it is doing, on stderr."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

listener: ContextVar[Callable[[float], object]] = ContextVar("listener", default=lambda share: None)


def show_log(level: int = logging.INFO) -> None:
    log = logging.getLogger("actionfuse")
    if not log.hasHandlers():
        log.addHandler(logging.StreamHandler())
    log.setLevel(level)


def progress_bar(title: str, total: float, *, shown: bool = True, **options: Any) -> tqdm:
    layout = "{desc:<18}{percentage:4.0f}% |{bar:24}| {elapsed}, {remaining} left{postfix}"
    interval = 0.2 if sys.stderr.isatty() else 30  # a log file keeps every update
    pace = {"mininterval": interval, "miniters": 0, "smoothing": 0.05}
    return tqdm(desc=title, total=total, bar_format=layout, disable=not shown, **pace, **options)


def reached(share: float) -> None:
    """Say how much of its present item this thread has done, from 0 to 1."""
    listener.get()(share)


@contextmanager
def one_item(bar: tqdm) -> Iterator[None]:
    """Move the bar by one, and meanwhile as far as this thread says it has `reached`."""
    done = 0.0

    def move(share: float) -> None:
        nonlocal done
        step = round(64 * min(share, 1)) / 64 - done  # exact in binary, so that the steps add up to the total
        if step > 0:
            done += step
            bar.update(step)

    token = listener.set(move)
    try:
        yield
    finally:
        listener.reset(token)
    move(1)
