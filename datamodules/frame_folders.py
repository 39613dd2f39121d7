"""The numbered images of a folder, as the frames of one video."""

import re
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

IMAGES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
FLOW_IMAGE = re.compile(r"(flow_)?[xy]_\d+\.")  # denseflow writes these beside the frames


def numbered_images(folder: Path) -> list[str]:
    """Their names in the order of their numbers: 2 comes before 10."""
    return _in_order(tuple(path.name for path in folder.iterdir()))


@lru_cache(4)
def _in_order(names: tuple[str, ...]) -> list[str]:
    images = [name for name in names if name[0] != "." and Path(name).suffix.lower() in IMAGES]
    numbered = [name for name in images if re.search(r"\d", name)]
    frames = [name for name in numbered if not FLOW_IMAGE.match(name)] or numbered
    return sorted(frames, key=lambda name: (_words_and_numbers(name), name))


def _words_and_numbers(name: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.lower()))]


def read_image(path: Path) -> np.ndarray | None:
    """uint8 RGB, upright by its EXIF tag, or None if it is damaged."""
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except (OSError, cv2.error):
        return None
    return None if image is None else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
