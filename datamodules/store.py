"""The parts that can be kept of a video, and the settings that they depend on.

| part | what it is |
|---|---|
| `rgb`, `flow` | every frame, and the motion between neighbours |
| `tracks` | a sample of dense trajectories |
| `stills-N` | N evenly spaced frames |
| `speeds` | histograms of coarse flow |
| `sketch` | a few KB on looks and motion, and a small moving preview |
"""

from dataclasses import dataclass

import cv2
import numpy as np

from actionfuse.configs import DataConfig

REFERENCE_SIDE = 256
FLOW_BOUND = 20  # pixels at the reference side
DENSE_PARTS = ("rgb", "flow")


@dataclass(frozen=True)
class StoreSettings:
    decoder: str
    fps: float
    frame_size: int
    flow_size: int
    trajectories: int
    track_size: int = REFERENCE_SIDE
    tracked_frames: int | None = None
    brighten: bool = False
    loop_short: bool = True
    still_size: int = REFERENCE_SIDE

    @classmethod
    def of(cls, data: DataConfig, fps: float, still_size: int) -> StoreSettings:
        tracking = data.trajectories, data.track_size, data.tracked_frames
        side = max(REFERENCE_SIDE, still_size)
        return cls(data.decoder, fps, data.frame_size, data.flow_size, *tracking, data.brighten, still_size=side)

    def decoded_side(self, part: str) -> int:
        if part in DENSE_PARTS:
            return max(REFERENCE_SIDE, self.frame_size, self.flow_size)
        return max(self.still_size, self.track_size)

    def key(self, part: str) -> list[object]:
        """All that one part depends on."""
        own: dict[str, object] = {
            "rgb": self.frame_size,
            "flow": self.flow_size,
            "tracks": [self.trajectories, self.track_size, self.tracked_frames, self.brighten, self.loop_short],
            "speeds": self.brighten,
        }
        return [part, own.get(part), self.decoder, self.fps, self.decoded_side(part)]


def stills_part(count: int) -> str:
    return f"stills-{count}"


def with_short_side(image: np.ndarray, side: int) -> np.ndarray:
    scale = side / min(image.shape[:2])
    size = round(image.shape[1] * scale), round(image.shape[0] * scale)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def grey(image: np.ndarray, side: int) -> np.ndarray:
    return with_short_side(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), side)
