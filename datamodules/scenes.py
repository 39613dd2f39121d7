"""Which videos show one scene, or were cut from one source."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from actionfuse.datamodules.sketch import Sketch, unit

# Likeness runs from about 0.4 for unrelated videos to 1.
NEIGHBOURS = 0.76
SAME_SCENE = 0.6, 0.7
RICH_PALETTE = 25  # colours
COLOUR_SHARE = 0.8
TIE = 0.005
BLOCK = 512


def find_scenes(sources: Sequence[Sequence[Sketch]]) -> np.ndarray:
    """(2, sources): scene numbers by a loose and by a strict standard. Memory grows only with their number.

    Chains of close neighbours follow a scene as it changes, and a new video seldom alters them. In a large set they
    also run from one scene into the next, so each is cut into parts that are alike on average.
    """
    means = np.array([np.mean([_looks(sketch) for sketch in source], 0) for source in sources])
    sizes = np.array([len(source) for source in sources])
    chains, scenes = _chains(unit(means)), np.tile(np.arange(len(sources)), (len(SAME_SCENE), 1))
    for chain in np.flatnonzero(np.bincount(chains) > 1):
        rows = np.flatnonzero(chains == chain)
        scenes[:, rows] = [rows[_average_linkage(means[rows], sizes[rows], least)] for least in SAME_SCENE]
    return scenes


def _chains(looks: np.ndarray) -> np.ndarray:
    chains = np.arange(len(looks))
    for first in range(0, len(looks), BLOCK):
        rows, columns = np.nonzero(looks[first : first + BLOCK] @ looks[first:].T > NEIGHBOURS)
        links = coo_array(
            (np.ones(len(rows), bool), (chains[first + rows], chains[first + columns])), (len(looks),) * 2
        )
        chains = connected_components(links, directed=False)[1][chains]
    return chains


def _average_linkage(means: np.ndarray, sizes: np.ndarray, least: float) -> np.ndarray:
    """The first row of each row's cluster.

    The average likeness of two clusters is the product of their mean vectors. Clusters that are each other's nearest
    can all be joined at once, and one with no near neighbour will never gain any.
    """
    scenes, active = np.arange(len(means)), np.arange(len(means))
    nearest, likeness = np.zeros_like(scenes), np.zeros(len(means))
    stale = active
    while len(active) > 1:
        others = means[active].T
        for rows in np.split(stale, range(BLOCK, len(stale), BLOCK)):
            products = means[rows] @ others
            products[np.arange(len(rows)), active.searchsorted(rows)] = -1
            nearest[rows], likeness[rows] = active[products.argmax(1)], products.max(1)
        active = active[likeness[active] > least]
        # Near ties count as mutual, or a fixed camera would take a round for every video.
        joined = np.arange(len(means))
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
    share = np.minimum(palette / RICH_PALETTE, COLOUR_SHARE)
    directions = (edges - edges.mean(1, keepdims=True)).ravel()
    return np.concatenate([share**0.5 * unit(colours**0.3), (1 - share) ** 0.5 * unit(directions)])
