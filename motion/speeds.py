"""How much of a picture moves, how fast and which way. Trajectories leave out speed and slow motion on purpose."""

import numpy as np

OCTAVES, DIRECTIONS = 8, 8
SLOWEST = 2.0**-4  # pixels
STILL = 0.1  # in SLOWEST steps over the whole picture; less motion than this fades towards a vector of zeros


def speed_histogram(flow: np.ndarray) -> np.ndarray:
    """The share of the pixels of `flow` (..., 2) at each speed and direction: (OCTAVES, DIRECTIONS).

    Speeds double from SLOWEST, and directions turn from right to down. A pixel is shared between its nearest bins.
    """
    dx, dy = flow.reshape(-1, 2).T
    octave = np.log2(np.hypot(dx, dy) / SLOWEST + 1e-6).clip(max=OCTAVES - 1)
    turn = np.arctan2(dy, dx) * (DIRECTIONS / (2 * np.pi)) - np.arange(DIRECTIONS, dtype=np.float32)[:, None]
    by_speed = (1 - abs(octave - np.arange(OCTAVES, dtype=np.float32)[:, None])).clip(0)
    by_direction = (1 - np.minimum(abs(turn), abs(turn + DIRECTIONS))).clip(0)
    return by_speed @ by_direction.T / len(dx)


def speed_vector(histogram: np.ndarray, *, mirror: bool) -> np.ndarray:
    """The root of each bin's share of all motion. With `mirror`, left and right count alike."""
    if mirror:
        histogram = (histogram + histogram[:, (DIRECTIONS // 2 - np.arange(DIRECTIONS)) % DIRECTIONS]) / 2
    travelled = histogram * 2.0 ** np.arange(OCTAVES)[:, None]
    return np.sqrt(travelled / (travelled.sum() + STILL)).ravel()
