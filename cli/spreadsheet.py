"""`predict --csv`."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from actionfuse.datamodules import UnreadableVideo
from actionfuse.datamodules.csv_files import csv_line
from actionfuse.recognizer import Recognizer


def print_table(recognizer: Recognizer, videos: Sequence[Path], complain: Callable[[object], None]) -> int:
    """Every video has its row, also one that cannot be read. The exit status then is 1."""
    classes, status = recognizer.classes, 0
    _write(["video", "label", "probability", "unsure", "error", *(f"p({name})" for name in classes)], first=True)
    for video, answer in zip(videos, recognizer.predict_many(videos), strict=True):
        name = os.fsencode(video).decode(errors="replace")
        if isinstance(answer, UnreadableVideo):
            complain(answer)
            _write([name, "", "", "", answer.reason, *[""] * len(classes)])
            status = 1
        else:
            shares = {label: round(share, 4) for label, share in answer.probabilities.items()}
            _write([name, answer.label, shares[answer.label], answer.unsure, "", *shares.values()])
    return status


def _write(cells: Sequence[object], *, first: bool = False) -> None:
    sys.stdout.buffer.write(csv_line(cells, first=first).encode())  # UTF-8, whatever the terminal's encoding
    sys.stdout.buffer.flush()
