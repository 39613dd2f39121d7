"""A uniform sample of a stream of trajectories, in bounded memory."""

import numpy as np

from actionfuse.motion.trajectories import Trajectories


class Reservoir:
    """Every trajectory draws a random key, and the sample is those with the smallest keys, in the keys' order.

    The keys do not depend on the limit, so a smaller limit gives the start of a larger one's sample.
    """

    def __init__(self, limit: int | None, seed: int) -> None:
        if limit is not None and (not isinstance(limit, int | np.integer) or limit < 1):
            raise ValueError(f"limit must be a whole number of at least 1, or None to keep everything; got {limit!r}.")
        self._limit = limit
        self._random = np.random.default_rng(seed)
        self._smallest = np.empty(0)
        self._cutoff = 1.0
        self._keys = [np.empty(0)]
        self._parts: list[Trajectories] = []
        self._held = 0

    def draw_keys(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Of the stream's next `count` trajectories, the positions and keys of those that may enter the sample."""
        keys = self._random.random(count)
        if self._limit is not None:
            self._smallest = np.concatenate([self._smallest, keys])
            if len(self._smallest) > self._limit:
                self._smallest = np.partition(self._smallest, self._limit - 1)[: self._limit]
                self._cutoff = self._smallest[-1]
        hopeful = np.flatnonzero(keys <= self._cutoff)
        return hopeful, keys[hopeful]

    def add(self, keys: np.ndarray, trajectories: Trajectories) -> None:
        self._keys.append(keys)
        self._parts.append(trajectories)
        self._held += len(keys)
        if self._limit is not None and self._held > 2 * self._limit:
            self.sample()

    def sample(self) -> Trajectories:
        """The sample so far. Everything outside it is let go."""
        keys = np.concatenate(self._keys)
        chosen = np.argsort(keys)[: self._limit]
        sample = Trajectories.pick(self._parts, chosen)
        self._keys, self._parts, self._held = [keys[chosen]], [sample], len(sample)
        return sample
