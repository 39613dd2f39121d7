"""Stored videos to the uint8 (T, C, H, W) clips that networks take."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from actionfuse.configs import StageConfig, ViewsConfig
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.sampling import Box, central_box, fixed_positions, random_box, random_positions
from actionfuse.plumbing.streams import NO_MOTION

Clip = dict[str, np.ndarray]
WIDEST_VIEW = 2
WIDEST_SQUEEZE = 4 / 3


@dataclass(frozen=True)
class ClipFormat:
    """What a backbone takes. Where it fixes the length or the size, that goes before the recipe's."""

    streams: tuple[str, ...]
    flow_fields: int = 10
    clip_length: int | None = None
    input_size: int | None = None
    any_shape: bool = False


def random_clip(video: Recording, form: ClipFormat, stage: StageConfig, flip: bool, rng: np.random.Generator) -> Clip:
    """One crop and one flip serve all chunks of both streams."""
    positions = random_positions(video.frames.count, replace(stage, chunks=form.clip_length or stage.chunks), rng)
    box = random_box(video.frames.width / video.frames.height, stage.crop, rng)
    side = form.input_size or stage.size
    clip = load_clip(video, form, positions, box, (side, side))
    return mirrored(clip) if flip and rng.random() < 0.5 else clip


def view_layout(video: Recording, form: ClipFormat, views: ViewsConfig) -> tuple[np.ndarray, Box, tuple[int, int]]:
    """The positions (clips, chunks), the box and the (width, height) of a video's fixed views."""
    positions = fixed_positions(video.frames.count, replace(views, chunks=form.clip_length or views.chunks))
    aspect, side = video.frames.width / video.frames.height, form.input_size or views.size
    if form.input_size or not form.any_shape:
        return positions, central_box(aspect, WIDEST_SQUEEZE), (side, side)
    # Few distinct shapes, because convolution libraries plan anew for each.
    long = max(side, 16 * round(side * min(WIDEST_VIEW, max(aspect, 1 / aspect)) / 16))
    return positions, central_box(aspect, WIDEST_VIEW), (long, side) if aspect >= 1 else (side, long)


def fixed_views(video: Recording, form: ClipFormat, views: ViewsConfig) -> Clip:
    """(views, T, C, H, W) per stream, the same at export and at prediction."""
    positions, box, size = view_layout(video, form, views)
    clips = [load_clip(video, form, row, box, size) for row in positions]
    return stacked(clips + [mirrored(clip) for clip in clips if views.flip])


def stacked(clips: list[Clip]) -> Clip:
    return {stream: np.stack([clip[stream] for clip in clips]) for stream in clips[0]}


def load_clip(video: Recording, form: ClipFormat, positions: np.ndarray, box: Box, size: tuple[int, int]) -> Clip:
    clip = {}
    if "rgb" in form.streams:
        clip["rgb"] = np.empty((len(positions), 3, size[1], size[0]), np.uint8)
        for planes, image in zip(clip["rgb"], video.frames.read(positions), strict=True):
            cv2.split(cv2.resize(box.cut(image), size), list(planes))
    if "flow" in form.streams:
        # A stack is centred on its frame and slides to stay inside the video, or repeats the last field.
        fields, depth = video.flow.count, form.flow_fields
        first = np.clip(positions - depth // 2, 0, max(0, fields - depth))
        wanted = np.minimum(first[:, None] + np.arange(depth), fields - 1).ravel()
        distinct, first_use, which = np.unique(wanted, return_index=True, return_inverse=True)
        stack = np.empty((len(wanted), 2, size[1], size[0]), np.uint8)
        half = video.flow.height // 2
        for slot, image in zip(first_use, video.flow.read(distinct), strict=True):
            cv2.resize(box.cut(image[:half]), size, stack[slot, 0])
            cv2.resize(box.cut(image[half:]), size, stack[slot, 1])
        for slot, source in enumerate(first_use[which]):
            if slot != source:
                stack[slot] = stack[source]
        clip["flow"] = stack.reshape(len(positions), 2 * depth, size[1], size[0])
    return clip


def mirrored(clip: Clip) -> Clip:
    """The clip of the mirrored video: dx changes sign, and no motion stays no motion."""
    result = {name: cv2.flip(a.reshape(-1, a.shape[-1]), 1).reshape(a.shape) for name, a in clip.items()}
    if "flow" in result:
        for dx in result["flow"].reshape(-1, *result["flow"].shape[-2:])[::2]:
            cv2.convertScaleAbs(dx, dx, alpha=-1, beta=2 * NO_MOTION)
    return result
