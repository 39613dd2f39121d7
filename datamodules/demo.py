"""The demo set: red and green balls that rise, fall or sway.

The two colours are equally bright, so flow cannot tell them apart; one frame cannot tell the three motions apart.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from actionfuse.datamodules.encoding import write_video
from actionfuse.plumbing.sharing import Rank, share_out

COLOURS = {"red": (250, 90, 70), "green": (50, 190, 80)}
MOTIONS = ("rising", "falling", "swaying")
VIDEOS_PER_CLASS = {"train": 15, "test": 6}
FRAMES, HEIGHT, WIDTH = 24, 96, 128


def render_demo(folder: Path, rank: Rank) -> Path:
    scenes = {
        f"{split}/{colour}_{movement}/{number:02}.mp4": (colour, movement)
        for colour, movement, split in product(COLOURS, MOTIONS, VIDEOS_PER_CLASS)
        for number in range(VIDEOS_PER_CLASS[split])
    }
    share_out(
        "Rendering the demo",
        list(scenes),
        is_done=lambda name: (folder / name).exists(),
        do=lambda name: write_video(
            folder / name, _scene(*scenes[name], np.random.default_rng(list(name.encode()))), 30
        ),
        locks=folder / ".locks",
        rank=rank,
        threads=rank.cores,
    )
    return folder


def _texture(rng: np.random.Generator, grain: int) -> np.ndarray:
    coarse = rng.random((HEIGHT // grain, WIDTH // grain), np.float32)
    return cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)[..., None]


def _scene(colour: str, movement: str, rng: np.random.Generator) -> Iterator[np.ndarray]:
    background = (40 + 50 * _texture(rng, 8) + rng.uniform(0, 50)) * rng.uniform(0.9, 1.1, 3)
    ball = (0.55 + 0.5 * _texture(rng, 4)) * np.array(COLOURS[colour])
    rows, columns = np.ogrid[:HEIGHT, :WIDTH]
    mask = (rng.uniform(16, 22) - np.hypot(rows - HEIGHT / 2, columns - WIDTH / 2)).clip(0, 1)[..., None]
    layer = np.dstack([ball, mask]).astype(np.float32)
    x, y, speed, phase = rng.uniform((-20, 0, 1.2, 0), (20, HEIGHT, 2.2, 2 * np.pi))
    for time in range(FRAMES):
        dx = 5 * speed * np.sin(phase + time / 3) if movement == "swaying" else 0
        dy = {"rising": -speed, "falling": speed, "swaying": 0}[movement] * time
        # The ball wraps around the frame, so that its height says nothing of its direction.
        shift = np.array([[1, 0, x + dx], [0, 1, y + dy]])
        moved = cv2.warpAffine(layer, shift, (WIDTH, HEIGHT), borderMode=cv2.BORDER_WRAP)
        yield (background + moved[..., 3:] * (moved[..., :3] - background)).clip(0, 255).astype(np.uint8)
