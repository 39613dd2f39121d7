"""Which videos show one scene, or were cut from one source."""

from collections.abc import Sequence

import numpy as np

from actionfuse.datamodules.sketch import Sketch, unit

SAME_SCENE = 0.62  # average likeness; two unrelated videos have about 0.4
RICH_PALETTE = 25  # colours
COLOUR_SHARE = 0.8
TIE = 0.005
BLOCK = 1024


def find_scenes(sources: Sequence[Sequence[Sketch]]) -> np.ndarray:
    """A scene number for each source, by average linkage in memory that grows only with their number.

    The average likeness of two clusters is the product of their mean vectors. Clusters that are each other's nearest
    can all be joined at once, and one with no near neighbour will never gain any.
    """
    means = np.array([np.mean([_looks(sketch) for sketch in source], 0) for source in sources])
    sizes = np.array([len(source) for source in sources])
    scenes, active = np.arange(len(sources)), np.arange(len(sources))
    nearest, likeness = np.zeros_like(scenes), np.zeros(len(sources))
    stale = active
    while len(active) > 1:
        others = means[active].T
        for rows in np.split(stale, range(BLOCK, len(stale), BLOCK)):
            products = means[rows] @ others
            products[np.arange(len(rows)), active.searchsorted(rows)] = -1
            nearest[rows], likeness[rows] = active[products.argmax(1)], products.max(1)
        active = active[likeness[active] > SAME_SCENE]
        # Near ties count as mutual, or a fixed camera would take a round for every video.
        joined = np.arange(len(sources))
        for one in active[likeness[active] > likeness[nearest[active]] - TIE]:
            kept, gone = sorted((_root(joined, one), _root(joined, nearest[one])))
            if kept != gone:
                means[kept] = np.average(means[[kept, gone]], 0, sizes[[kept, gone]])
                sizes[kept] += sizes[gone]
                joined[gone] = kept
        while (joined != joined[joined]).any():
            joined = joined[joined]
        scenes, changed = joined[scenes], np.bincount(joined)[joined] > 1
        active = active[joined[active] == active]
        stale = active[changed[active] | changed[nearest[active]]]
    return scenes


def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        node = parents[node]
    return node


def _looks(sketch: Sketch) -> np.ndarray:
    """Cuts of one source share their colours. Dark and grey videos all do, so there the edges must agree instead."""
    colours, edges = sketch["colours"].mean(0, np.float32), np.sqrt(sketch["edges"].astype(np.float32))
    palette = np.exp(-colours @ np.log(colours + 1e-9))
    share = min(palette / RICH_PALETTE, COLOUR_SHARE)
    directions = (edges - edges.mean(1, keepdims=True)).ravel()
    return np.concatenate([share**0.5 * unit(colours**0.3), (1 - share) ** 0.5 * unit(directions)])
