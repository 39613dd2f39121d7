"""Checks and pixel coordinates of grey frames."""

from functools import lru_cache

import numpy as np


def check_grey(grey: np.ndarray, axes: str) -> None:
    """Refuse anything but a uint8 array with the given axes, such as "THW", and at least one pixel per frame."""
    expected = f"Expected grey pixels as a uint8 array of shape ({', '.join(axes)})"
    if not isinstance(grey, np.ndarray):
        raise TypeError(f"{expected}, got {type(grey).__name__}.")
    if grey.dtype != np.uint8 or grey.ndim != len(axes) or 0 in grey.shape[-2:]:
        colour = grey.ndim == len(axes) + 1 and grey.shape[-1] == 3
        hint = " Convert colour frames with cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)." if colour else ""
        raise ValueError(f"{expected}, got {grey.dtype} of shape {grey.shape}.{hint}")


@lru_cache(maxsize=16)
def pixel_grid(height: int, width: int) -> np.ndarray:
    """Each pixel's x and y: float32 (2, H, W), read-only."""
    grid = np.indices((height, width), np.float32)[::-1].copy()
    grid.flags.writeable = False
    return grid
