"""A Gaussian mixture with diagonal covariances.

Fisher vectors are made of the same sums as a step of EM, so both share one float32 pass of two matrix products.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

EM_STEPS = 15
POINTS_PER_COMPONENT = 16  # With fewer points than this, there are fewer components.
DRAWS_PER_COMPONENT = 256
VARIANCE_FLOOR = 0.01  # As a share of the data's variance along each axis.
SMALLEST_VARIANCE = 1e-6
CHUNK = 512  # Rows whose posteriors stay in the processor's cache.


@dataclass(frozen=True, eq=False)
class Mixture:
    priors: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    variances: np.ndarray  # (K, d)

    @classmethod
    def fit(cls, points: np.ndarray, components: int, random: np.random.Generator) -> Self:
        """A fixed number of EM steps on `points` (n, d), from randomly chosen means."""
        if not len(points):
            return cls(np.ones(1), np.zeros((1, points.shape[1])), np.ones((1, points.shape[1])))
        components = max(1, min(components, len(points) // POINTS_PER_COMPONENT))
        spread = points.var(0, dtype=np.float64)
        floor = np.maximum(VARIANCE_FLOOR * spread, SMALLEST_VARIANCE)
        means = random.choice(points, components, replace=False).astype(np.float64)
        mixture = cls(np.full(components, 1 / components), means, np.tile(np.maximum(spread, floor), (components, 1)))
        for _ in range(EM_STEPS):
            mass, first, second = mixture.moments(points)
            means = first / mass
            # One point's worth of extra mass keeps a deserted component from dominating Fisher vectors.
            priors = (mass[:, 0] + 1) / (len(points) + components)
            mixture = cls(priors, means, np.maximum(second / mass - means**2, floor))
        return mixture

    def resized(self, components: int, random: np.random.Generator) -> Self:
        """A mixture of another size for the same density."""
        drawn = random.choice(len(self.priors), DRAWS_PER_COMPONENT * components, p=self.priors / self.priors.sum())
        points = random.normal(self.means[drawn], np.sqrt(self.variances[drawn]))
        return self.fit(points.astype(np.float32), components, random)

    def moments(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sums of q (K, 1), q x (K, d) and q x^2 (K, d) over `points` (n, d), where q is the posterior."""
        precisions = 1 / self.variances
        constant = np.log(self.priors) + 0.5 * (np.log(precisions) - self.means**2 * precisions).sum(1)
        weights = np.column_stack([constant, self.means * precisions, -0.5 * precisions]).astype(np.float32)
        sums = np.zeros(weights.shape)
        for start in range(0, len(points), CHUNK):
            chunk = points[start : start + CHUNK]
            powers = np.column_stack([np.ones(len(chunk), np.float32), chunk, chunk**2])
            scores = weights @ powers.T
            scores -= scores.max(0)
            # The bound keeps away denormal numbers, which are slow, and components of no mass at all.
            np.exp(np.maximum(scores, -40, out=scores), out=scores)
            sums += scores @ (powers / scores.sum(0)[:, None])
        mass, first, second = np.split(sums, [1, 1 + points.shape[1]], axis=1)
        return mass, first, second
