"""Jobs that behave like a decoder on a file that it cannot survive."""

import os
import time
from pathlib import Path

from actionfuse.datamodules.decoding import read_header
from actionfuse.datamodules.isolation import still_working


def read(path):
    if path.name == "crash":
        os._exit(139)
    if path.name == "hang":
        still_working(0.2)
        time.sleep(60)
    return path.name


def computed_or_crash(source, recording, parts):
    read(Path(source))
    return recording.header, recording.compute(parts).entries


def header_or_crash(source, fps):
    if source == b"crash":
        os._exit(139)
    return read_header(source, fps)
