"""Sketches of small videos with known content."""

import cv2
import numpy as np

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.sketch import GAP, MOMENTS, sketch_of


def sketched(frames):
    starts = ((np.arange(MOMENTS) + 0.5) * len(frames) / MOMENTS).astype(int)
    return sketch_of([(frames[start], frames[min(start + GAP, len(frames) - 1)]) for start in starts])


def listed(sketches):
    """Videos without groups, from ids of the form class/name."""
    return [Video(name, "", name.split("/")[0], name) for name in sorted(sketches)]


def filmed(path, *, scene, seed=0):
    """A noisy film of a small object before a numbered background."""
    coarse = np.random.default_rng(scene).uniform(20, 170, (9, 12, 1))
    background = cv2.resize(coarse, (96, 72), interpolation=cv2.INTER_CUBIC)[..., None] * (1, 0.9, 0.8)
    frames = background + np.random.default_rng(seed).integers(-4, 5, (32, 72, 96, 1))
    return with_object(frames.clip(0, 255).astype(np.uint8), path, seed)


def with_object(frames, path, seed=0):
    """`path` gives its (x, y) at each time, all from 0 to 1."""
    frames, (height, width) = frames.copy(), frames.shape[1:3]
    side = height // 6
    patch = cv2.resize(np.random.default_rng(seed).uniform(120, 255, (4, 4)), (side, side))[..., None] * (1, 0.6, 0.5)
    for frame, time in zip(frames, np.linspace(0, 1, len(frames)), strict=True):
        x, y = np.multiply(path(time), (width - side, height - side)).astype(int)
        frame[y : y + side, x : x + side] = patch
    return frames
