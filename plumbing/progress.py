"""How a command says what it is doing, on stderr."""

import logging
import sys
from typing import Any

from tqdm import tqdm


def show_log(level: int = logging.INFO) -> None:
    log = logging.getLogger("actionfuse")
    if not log.hasHandlers():
        log.addHandler(logging.StreamHandler())
    log.setLevel(level)


def progress_bar(title: str, total: float, *, shown: bool = True, **options: Any) -> tqdm:
    layout = "{desc:<18}{percentage:4.0f}% |{bar:24}| {elapsed}, {remaining} left{postfix}"
    interval = 0.2 if sys.stderr.isatty() else 30  # a log file keeps every update
    return tqdm(
        desc=title, total=total, bar_format=layout, mininterval=interval, smoothing=0.05, disable=not shown, **options
    )
