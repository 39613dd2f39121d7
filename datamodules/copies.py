"""Which videos are re-encoded, rescaled or trimmed copies of others."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from actionfuse.datamodules.sketch import MOMENTS, Sketches, unit

CANDIDATES = 12
BLOCK = 512
# A match must be this much closer than the RIVAL-th best, since under a fixed camera all videos match roughly.
RIVAL, LEAD, CAREFUL_LEAD = 5, 0.4, 0.25
IN_STEP, IN_EXACT_STEP = 0.65, 0.98  # correlations of how two videos change
CODEC_NOISE = 0.04  # between thumbnails of length 1


def find_copies(sketches: Sketches, among: Sketches) -> dict[str, str]:
    """For each video that is a copy or a part of one in `among`, or the other way round, that one's id."""
    found: dict[str, str] = {}
    for copy, original in _pairs(sketches, among, LEAD, skip_self=False):
        found.setdefault(copy, original)
    return found


def copy_pairs(sketches: Sketches, *, careful: bool = False) -> Iterator[tuple[str, str]]:
    return _pairs(sketches, sketches, CAREFUL_LEAD if careful else LEAD, skip_self=True)


def _pairs(sketches: Sketches, among: Sketches, lead: float, *, skip_self: bool) -> Iterator[tuple[str, str]]:
    """Each video's matches, the closest first."""
    names, others = sorted(sketches), sorted(among)
    count = min(CANDIDATES, len(others) - skip_self)
    if not names or count < 1:
        return
    stored = np.array([among[name]["thumbnails"] for name in others])
    averages = unit(np.array([_frames(thumbnails).mean(0) for thumbnails in stored]))
    for first in range(0, len(names), BLOCK):
        block = names[first : first + BLOCK]
        videos = _frames(np.array([sketches[name]["thumbnails"] for name in block]))
        likeness = videos.mean(1) @ averages.T
        if skip_self:
            np.fill_diagonal(likeness[:, first:], -np.inf)
        for name, video, row in zip(block, videos, likeness, strict=True):
            nearest = np.argpartition(row, -count)[-count:]
            yield from ((name, others[index]) for index in nearest[_matches(video, _frames(stored[nearest]), lead)])


def _frames(thumbnails: np.ndarray) -> np.ndarray:
    """(..., MOMENTS, pixels), the same whatever the brightness and contrast."""
    pixels = thumbnails.reshape(*thumbnails.shape[:-2], -1).astype(np.float32)
    return unit(pixels - pixels.mean(-1, keepdims=True))


def _matches(video: np.ndarray, candidates: np.ndarray, lead: float) -> np.ndarray:
    both_ways = np.array([_compare(video[None], candidates), _compare(candidates, video[None])])
    distance, in_step, offset = both_ways[both_ways[:, 0].argmin(0), :, np.arange(len(candidates))].T
    order = distance.argsort(kind="stable")
    rank = min(RIVAL, len(order)) - 1
    nearest = distance < lead * (distance[order[rank]] if rank else 1)
    # A still video has no changes to compare, and a blank one nothing at all.
    alike = ((in_step > IN_STEP) & (offset < 1)) | ((distance < CODEC_NOISE) & video.any())
    # Where only something small moves, the codec's noise hides a copy's nearness, but not its timing.
    best_timed = (1 - in_step < lead / 2 * np.sort(1 - in_step)[rank]) & (offset < 0.5)
    exact = (in_step > IN_EXACT_STEP) & (offset < 0.3)  # however many copies there are
    return order[((nearest & alike) | best_timed | exact)[order]]


def _compare(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Lay each part over the stretch of the whole that changes most like it.

    Returns (3, pairs): the distance, the correlation of the changes, and the distance between the average pictures
    as a multiple of how much the part changes.
    """
    stretches, spreads = _stretches()
    changes, others = (frames - frames.mean(1, keepdims=True) for frames in (part, whole))
    shared = (changes @ others.mT).reshape(-1, MOMENTS**2) @ stretches.reshape(-1, MOMENTS**2).T
    own = np.square(changes).sum((1, 2)) + 1e-9
    theirs = ((others @ others.mT).reshape(-1, MOMENTS**2) @ spreads).clip(1e-9)
    correlations = shared / np.sqrt(own[:, None] * theirs)
    errors = stretches[correlations.argmax(1)] @ whole - part
    distance = np.sqrt(np.square(errors).sum(2).mean(1))
    return np.array([distance, correlations.max(1), np.linalg.norm(errors.mean(1), axis=1) / np.sqrt(own / MOMENTS)])


@cache
def _stretches() -> tuple[np.ndarray, np.ndarray]:
    """Matrices that blend a video's moments into those of each stretch of at least a quarter of it, and the quadratic
    forms that give each stretch's variance."""
    moments, cuts = np.arange(MOMENTS), np.linspace(0, MOMENTS, 2 * MOMENTS + 1)
    spans = [(start, end - start) for start in cuts for end in cuts if end - start >= MOMENTS / 4]
    times = np.array([start + length * (moments + 0.5) / MOMENTS - 0.5 for start, length in spans])
    blends = (1 - np.abs(times.clip(0, MOMENTS - 1)[..., None] - moments)).clip(0).astype(np.float32)
    centred = blends - blends.mean(1, keepdims=True)
    return blends, (centred.mT @ centred).reshape(len(blends), -1).T
