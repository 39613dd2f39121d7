"""Whether a mirrored video still belongs to its class.

A class may well prefer one side. Mirroring harms only if another class is its opposite: the two differ clearly in some
cue, and mirroring one of them would undo most of that difference.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.groups import gathered
from actionfuse.datamodules.sketch import MOMENTS, MOTION_GRID, Sketch, Sketches

APART = 2  # standard deviations; many videos would otherwise make a mere habit look decisive
PRIOR = 2  # how many videos a cue's usual spread counts for
# False alarms are shared among the pairs of classes, within these bounds: many classes must not hide a true pair.
PAIRS = 15, 45

TIME = np.linspace(-1, 1, MOMENTS)
PLACE = np.linspace(-1, 1, MOTION_GRID)
CROSSINGS = np.array([np.linspace(*ends, MOMENTS).round() for ends in combinations(range(MOTION_GRID), 2)], int)


class Cue(NamedTuple):
    measure: Callable[[Sketch], np.ndarray | np.floating]
    spread: float  # the usual one within a class, which few videos cannot show
    alarms: float  # how often chance alone may set it off
    of_scene: bool = False  # the clips of one scene share it, whatever they show


def mirror_keeps_class(videos: Sequence[Video], sketches: Sketches) -> tuple[bool, str]:
    """The decision, and when it is no, a sentence that says why."""
    classes = sorted(gathered(videos, lambda video: video.label), key=lambda clips: clips[0].label)
    # A group's clips count once for a cue of the scene, unless it has every class and so favours none.
    neutral = set.intersection(*({video.group for video in clips} for clips in classes))
    by_scene = [gathered(clips, lambda v: (v.group, v.id if v.group in neutral else "")) for clips in classes]
    by_clip = [[[video] for video in clips] for clips in classes]
    found = [
        (cue.of_scene, *pair)  # motion is the surer sign
        for cue in CUES
        for pair in _opposites([_summary(cue, s, sketches) for s in (by_scene if cue.of_scene else by_clip)], cue)
    ]
    if not found:
        return True, ""
    one, other = (classes[index][0].label for index in min(found)[2:])
    return False, f"Videos are not mirrored, because {one!r} and {other!r} seem to differ by left and right."


def _summary(cue: Cue, samples: Sequence[Sequence[Video]], sketches: Sketches) -> np.ndarray:
    """(4, values): the count, the mean and variance of what mirroring reverses, and the mean of what it keeps."""
    both = np.array([np.mean([_both_ways(cue, sketches[video.id]) for video in sample], 0) for sample in samples])
    plain, mirrored = both.reshape(len(samples), 2, -1).swapaxes(0, 1)
    sided = plain - mirrored
    return np.array(np.broadcast_arrays(len(samples), sided.mean(0), sided.var(0), (plain + mirrored).mean(0)))


def _both_ways(cue: Cue, sketch: Sketch) -> list[np.ndarray]:
    plain = {part: values.astype(np.float32) for part, values in sketch.items()}
    mirrored = {
        "thumbnails": plain["thumbnails"][..., ::-1],
        "colours": plain["colours"][::-1],
        "pan": plain["pan"] * (-1, 1),
        "motion": plain["motion"][:, :, ::-1, [2, 1, 0, 3]],
    }
    # A signed cue counts one way only, so that a class without any of it is nobody's opposite.
    return [np.maximum(cue.measure(sketch), 0) for sketch in (plain, mirrored)]


def _opposites(summaries: Sequence[np.ndarray], cue: Cue) -> Iterator[tuple[float, int, int]]:
    """The pairs of classes that a t-test tells apart by side, each after how likely that is by chance."""
    count, sided, variance, kept = np.stack(summaries, 1)
    tests = sided.shape[1] * np.clip(len(count) * (len(count) - 1) / 2, *PAIRS)
    for one in range(1, len(count)):
        gap = np.abs(sided[one] - sided[:one])
        freedom = count[one] + count[:one] - 2 + PRIOR
        squares = count[one] * variance[one] + count[:one] * variance[:one] + PRIOR * cue.spread**2
        spread = np.sqrt(squares / freedom)
        chance = 2 * stdtr(freedom, -gap / spread / np.sqrt(1 / count[one] + 1 / count[:one]))
        clear = (chance * tests < cue.alarms) & (gap > APART * np.maximum(spread, cue.spread))
        for other, value in np.argwhere(clear & (np.abs(kept[one] - kept[:one]) < gap / 2)):
            yield chance[other, value] * tests, other, one


def _rightward(sketch: Sketch) -> np.ndarray:
    """(moments, rows, columns), from -1 to 1 however small the thing that moves."""
    motion = sketch["motion"]
    return (motion[..., 0] - motion[..., 2]) / (motion.sum(-1) + 0.02)


def _pan(sketch: Sketch) -> np.floating:
    return np.tanh(2 * sketch["pan"][:, 0]).mean()


def _crossing(sketch: Sketch) -> np.ndarray:
    """Rightward motion along the path that has most, so that a busy background does not drown a small object."""
    return _rightward(sketch)[np.arange(MOMENTS), :, CROSSINGS].mean(1).max()


def _out_and_back(sketch: Sketch) -> np.ndarray:
    return np.tensordot(-np.sign(TIME), _rightward(sketch), 1).max() / MOMENTS


def _turning(sketch: Sketch) -> np.ndarray:
    """About the motion's own centre: rising at the right edge is no turn."""
    motion = sketch["motion"].sum(0)
    right, down, left, up = np.moveaxis(motion / (motion.sum() + 0.1), -1, 0)
    weights = right + down + left + up
    x, y = (PLACE - weights.sum(axis) @ PLACE / (weights.sum() + 1e-9) for axis in (0, 1))
    return (down - up).sum(0) @ x - (right - left).sum(1) @ y


def _busy_side(sketch: Sketch) -> np.ndarray:
    columns = sketch["motion"].sum((1, 3))
    return (columns @ PLACE / (columns.sum(1) + 0.01)).mean()


def _progress(sketch: Sketch) -> np.ndarray:
    """How far the changing part of the picture travels, which shows motion too slow or too fast for flow."""
    changes = np.abs(sketch["thumbnails"] - np.median(sketch["thumbnails"], 0))
    columns = np.square((changes - 3).clip(0)).sum(1)
    return columns @ np.linspace(-1, 1, columns.shape[1]) / (columns.sum(1) + 20) @ TIME / (TIME @ TIME)


def _shapes_on_the_left(sketch: Sketch) -> np.ndarray:
    picture = sketch["thumbnails"].mean(0) / 255
    return np.split((picture - picture.mean() + 1).reshape(-1, 2, len(picture) // 2, 2).mean((1, 3)), 2, axis=1)[0]


def _colours_on_the_left(sketch: Sketch) -> np.ndarray:
    return np.sqrt(sketch["colours"][0])


CUES = (
    Cue(_crossing, 0.12, 0.15),
    Cue(_pan, 0.06, 0.02),
    Cue(_progress, 0.12, 0.02),
    Cue(_out_and_back, 0.12, 0.02),
    Cue(_turning, 0.06, 0.02),
    Cue(_busy_side, 0.15, 0.02, of_scene=True),
    Cue(_shapes_on_the_left, 0.04, 0.005, of_scene=True),
    Cue(_colours_on_the_left, 0.015, 0.1, of_scene=True),
)
