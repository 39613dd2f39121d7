"""Groups from the pictures: videos that would flatter a score if they fell on both sides of a split."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.copies import copy_pairs
from actionfuse.datamodules.scenes import find_scenes
from actionfuse.datamodules.sketch import Sketches

FEW_SCENES = 4
NEARLY_ALL = 0.9  # a class with more than this in one group leaves too little to learn from or to score on


def infer_groups(videos: Sequence[Video], sketches: Sketches) -> tuple[list[Video], list[str]]:
    """Join copies, and videos of one scene that have no given group. Returns the videos in order, and notes.

    Each side of a given split is grouped alone, so the test videos have no say in the training videos' groups.
    """
    groups: dict[str, str] = {}
    notes: list[str] = []
    for side in gathered(sorted(videos, key=lambda video: video.id), lambda video: video.split):
        if side[0].split in (None, "train"):
            names, notes = _regroup(side, sketches)
        else:
            names, _ = _regroup([replace(video, label="") for video in side], sketches)
        groups |= {video.id: names[video.group] for video in side}
    return [replace(video, group=groups[video.id]) for video in videos], notes


def file_of(video: Video) -> str:
    return video.id.removesuffix(video.span)


def gathered(videos: Iterable[Video], key: Callable[[Video], object]) -> list[list[Video]]:
    groups = defaultdict(list)
    for video in videos:
        groups[key(video)].append(video)
    return list(groups.values())


def merged(groups: Iterable[str], links: Iterable[Sequence[str]]) -> dict[str, str]:
    """Each group's new name, once the groups of each link are one."""
    sets = DisjointSet(groups)
    for first, *others in links:
        for other in others:
            sets.merge(first, other)
    return {group: name for subset in sets.subsets() for name in [min(subset, key=_in_order)] for group in subset}


def some(names: Sequence[str], limit: int = 5) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def _in_order(name: str) -> tuple[str, str]:
    """Clip 9 comes before clip 10, so that a group keeps its name, and with it its side, as clips are added."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name), name


def _regroup(videos: Sequence[Video], sketches: Sketches) -> tuple[dict[str, str], list[str]]:
    """A class is grouped by scene if it can still be split then, else by copies if so, else as it was."""
    by_id = {video.id: video for video in videos}
    careful = len({video.group for video in videos}) < len(videos) / 2  # one false alarm would join whole groups
    pairs = copy_pairs({name: sketches[name] for name in by_id}, careful=careful)
    copies = [[by_id[name] for name in pair] for pair in pairs]

    def names_after(links: Iterable[Sequence[Video]]) -> dict[str, str]:
        return merged((video.group for video in videos), ([video.group for video in link] for link in links if link))

    def without(labels: set[str], links: Iterable[Sequence[Video]]) -> list[list[Video]]:
        return [[video for video in link if video.label not in labels] for link in links]

    copies = without(_unsplittable(videos, names_after(copies)), copies)
    by_copy = names_after(copies)
    sources = gathered(videos, lambda video: by_copy[video.group])
    standards = [
        {video.group: str(number) for source, number in zip(sources, numbers, strict=True) for video in source}
        for numbers in find_scenes([[sketches[video.id] for video in source] for source in sources])
    ]
    scene_of = min(standards, key=lambda scene_of: len(_unsplittable(videos, scene_of)))
    scenes = gathered((v for v in videos if v.group == file_of(v)), lambda video: scene_of[video.group])
    rests = without(_unsplittable(videos, names_after(copies + scenes)), scenes)
    # Holding out the rest of a scene that one class has left would teach the model that the scene means that class.
    names = names_after(
        copies + [r for r, scene in zip(rests, scenes, strict=True) if len(r) > NEARLY_ALL * len(scene)]
    )
    return names, _notes(videos, names, scene_of)


def _unsplittable(videos: Sequence[Video], names: dict[str, str]) -> set[str]:
    return {
        clips[0].label
        for clips in gathered(videos, lambda video: video.label)
        if max(Counter(names[video.group] for video in clips).values()) > NEARLY_ALL * len(clips)
    }


def _notes(videos: Sequence[Video], names: dict[str, str], scene_of: dict[str, str]) -> list[str]:
    notes = []
    if (count := len(set(names.values()))) < len(names):
        notes.append(
            f"Videos that look like copies or like one scene are kept together when some are set aside for scoring: "
            f"the {len(videos)} videos form {count} groups."
        )
    one_scene = _unsplittable(videos, scene_of)
    single, few = [], []
    for clips in sorted(gathered(videos, lambda video: video.label), key=lambda clips: clips[0].label):
        label, scenes = clips[0].label, len({scene_of[video.group] for video in clips})
        if label in one_scene and len(clips) > 1:
            single.append(label)
        elif scenes <= min(FEW_SCENES, len(clips) / 2):
            few.append(f"{label} ({scenes})")
    if single:
        notes.append(
            f"All or nearly all videos of these classes seem to show one scene: {some(single, 10)}. That is normal "
            "with a fixed camera, but a score on that scene does not say how the model does in another place or view."
        )
    if few:
        notes.append(
            f"These classes seem to come from only a few scenes: {some(few, 10)}. The model may learn the scene "
            "instead of the action; videos from more places would help."
        )
    return notes
