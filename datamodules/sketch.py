"""A few kilobytes of how a video looks and moves, made without any model."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

Sketch = dict[str, np.ndarray]
Sketches = Mapping[str, Sketch]

SKETCH = "(sketch)"  # a block that only helps to tell when a video is unlike the training videos
MOMENTS = 16
GAP = 2  # frames

SIDE = 64  # every frame is squashed to this square, so that size and shape do not matter
THUMBNAIL = 16
BRIGHTNESS_BINS, HUE_BINS = 6, 9
EDGE_GRID, EDGE_ANGLES = 6, 8
MOTION_GRID = 4


def sketch_of(moments: Sequence[tuple[np.ndarray, np.ndarray]]) -> Sketch:
    """From MOMENTS evenly spaced pairs of uint8 RGB frames, GAP frames apart.

    thumbnails  (MOMENTS, 16, 16)   grey, with the exposure evened out
    colours     (2, 486)            for the left and the right half, the share of the pixels in each bin
    edges       (36, 8)             strength by cell and angle
    levels      (11,)               logarithms of brightness, colour and contrast
    pan         (MOMENTS, 2)        the whole picture's (dx, dy), in 64ths of it
    motion      (MOMENTS, 4, 4, 4)  by row and column, how much else moves right, down, left and up
    """
    pairs = np.array([[_shrunk(frame, SIDE) for frame in pair] for pair in moments])
    # Night scenes use a few grey levels, so the exposure is evened out.
    grey = pairs.astype(np.float32) @ np.full(3, 1 / 3, np.float32)
    white = np.percentile(grey[:, 0, ::2, ::2], 95) + 2
    even = np.sqrt(grey / white, dtype=np.float32)
    pan, motion = zip(*map(_motion, even), strict=True)
    return {
        "thumbnails": np.array([_shrunk(image, THUMBNAIL) * 160 for image in even[:, 0]]).clip(0, 255).astype(np.uint8),
        "colours": np.array([_colours(half) for half in np.split(pairs[:, 0, ::2, ::2], 2, axis=2)], np.float16),
        "levels": _levels(pairs[:, 0], grey[:, 0]),
        "edges": _edges(even[:, 0]).astype(np.float16),
        "pan": np.array(pan, np.float16),
        "motion": np.array(motion, np.float16),
    }


def sketch_vector(sketch: Sketch) -> np.ndarray:
    """The kind of picture, whatever it shows: (12,) float32."""
    levels = sketch["levels"]
    # Contrast grows with distance in any scene, and not in noise.
    return np.append(levels, np.mean(levels[[8, 10]] - levels[[7, 9]]))


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-6)


def _shrunk(image: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)


def _colours(frames: np.ndarray) -> np.ndarray:
    pixels = frames.reshape(-1, 3)
    red, green, blue = np.sqrt(pixels[pixels.max(1) > 2].T / 256)  # black bars are no part of the scene
    # The bins are narrowest around grey, where most pixels are.
    hues = (np.tanh(np.array([red - green, blue - (red + green) / 2]) / 0.13) + 1) / 2 * (HUE_BINS - 1)
    bins = ((red + green + blue) / 3 * BRIGHTNESS_BINS).astype(int), *hues.round().astype(int)
    shape = BRIGHTNESS_BINS, HUE_BINS, HUE_BINS
    return np.bincount(np.ravel_multi_index(bins, shape), minlength=np.prod(shape)) / max(1, len(red))


def _levels(frames: np.ndarray, grey: np.ndarray) -> np.ndarray:
    brightness = np.percentile(grey[:, ::2, ::2], [10, 50, 90, 99]) + 2
    red, green, blue = frames.mean((0, 1, 2)) + 1
    colour = np.ptp(frames[:, ::2, ::2], axis=-1).mean() + 0.5, red / green, blue / green
    contrast = [abs(x[:, gap:] - x[:, :-gap]).mean() + 0.1 for x in (grey, grey.swapaxes(1, 2)) for gap in (1, 8)]
    return np.log([*brightness, *colour, *contrast], dtype=np.float32)


def _edges(grey: np.ndarray) -> np.ndarray:
    down, across = np.gradient(grey, axis=(1, 2))
    angles = (np.arctan2(down, across) / np.pi * EDGE_ANGLES).round().astype(int) % EDGE_ANGLES
    steps = np.arange(SIDE) * EDGE_GRID // SIDE
    bins = (steps[:, None] * EDGE_GRID + steps) * EDGE_ANGLES + angles
    strength = np.sqrt(np.hypot(down, across))
    return np.bincount(bins.ravel(), strength.ravel(), EDGE_GRID**2 * EDGE_ANGLES).reshape(-1, EDGE_ANGLES) / grey.size


def _motion(pair: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    before, after = (pair * 200).astype(np.float32)
    flow = cv2.calcOpticalFlowFarneback(before, after, np.empty(0), 0.5, 2, 7, 2, 5, 1.1, 0)
    pan = np.median(flow[::2, ::2], axis=(0, 1))
    # Flow is guesswork where nothing changes.
    own = np.tanh(flow - pan) * (np.abs(after - before) > 4)[..., None]
    return pan, _shrunk(np.dstack([own, -own]).clip(0, None), MOTION_GRID)
