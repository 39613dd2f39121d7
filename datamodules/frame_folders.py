"""The numbered images of a folder, as the frames of one video."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

IMAGES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
FLOW_IMAGE = re.compile(r"(flow_)?[xy]_\d+\.")  # denseflow writes these beside the frames
STRAYS = 0.1  # as a share of the frames


def numbered_images(folder: Path) -> list[str]:
    """Their names in the order of their numbers: 2 comes before 10."""
    return _in_order(tuple(path.name for path in folder.iterdir()))


@lru_cache(4)
def _in_order(names: tuple[str, ...]) -> list[str]:
    images = [name for name in names if name[0] != "." and Path(name).suffix.lower() in IMAGES]
    numbered = [name for name in images if re.search(r"\d", name)]
    frames = [name for name in numbered if not FLOW_IMAGE.match(name)] or numbered
    return sorted(_one_series(frames), key=lambda name: (_words_and_numbers(name), name))


def _one_series(names: list[str]) -> list[str]:
    """Without strays, such as preview1.jpg, that repeat a frame's number. Colour beside depth is refused."""
    series: dict[tuple, dict[tuple, str]] = defaultdict(dict)  # by words and then by numbers
    for name in sorted(names):
        parts = _words_and_numbers(name)
        series[tuple(parts[::2])][tuple(parts[1::2])] = name
    longest = max(series.values(), key=len, default={})
    others = (item for each in series.values() if each is not longest for item in each.items())
    strays = {name: longest[numbers] for numbers, name in others if numbers in longest}
    if len(strays) > max(1, STRAYS * len(longest)):
        pair = " and ".join(sorted(min(strays.items())))
        raise ValueError(f"it holds several series of images, such as {pair}; keep one in the folder")
    return [name for name in names if name not in strays]


def _words_and_numbers(name: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.lower()))]


def read_image(path: Path) -> np.ndarray | None:
    """uint8 RGB, upright by its EXIF tag, or None if it is damaged."""
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except OSError, cv2.error:
        return None
    return None if image is None else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
