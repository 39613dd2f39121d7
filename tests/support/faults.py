"""Jobs that behave like a decoder on a file that it cannot survive."""

import os
import time

from actionfuse.datamodules.isolation import still_working


def read(path):
    if path.name == "crash":
        os._exit(139)
    if path.name == "hang":
        still_working(0.2)
        time.sleep(60)
    return path.name
