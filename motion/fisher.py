"""Improved Fisher vectors (Perronnin, Sánchez and Mensink 2010) of a video's trajectories."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Self

import numpy as np

from actionfuse.motion.mixture import Mixture
from actionfuse.motion.trajectories import DESCRIPTOR_SIZES, Trajectories

FIT_TRAJECTORIES = 256_000
FIT_TRAJECTORIES_PER_VIDEO = 256  # Keeps the fit cheaper than the tracking, however few the videos.


@dataclass(frozen=True, eq=False)
class _Codebook:
    """One descriptor type's PCA to half its size, and the mixture in that space."""

    centre: np.ndarray  # (d,)
    axes: np.ndarray  # (d, d / 2)
    mixture: Mixture

    @classmethod
    def fit(cls, descriptors: np.ndarray, components: int, random: np.random.Generator) -> Self:
        centre = (descriptors.sum(0, dtype=np.float64) / max(len(descriptors), 1)).astype(np.float32)
        centred = descriptors - centre
        _, rising_axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
        axes = np.ascontiguousarray(rising_axes[:, ::-1][:, : len(centre) // 2], np.float32)
        return cls(centre, axes, Mixture.fit(centred @ axes, components, random))

    def encode(self, descriptors: np.ndarray) -> np.ndarray:
        """The log-likelihood's gradient by the means, then by the deviations; rooted, and of length 1 (or all 0)."""
        mass, first, second = self.mixture.moments((descriptors - self.centre) @ self.axes)
        priors, means, variances = self.mixture.priors[:, None], self.mixture.means, self.mixture.variances
        by_means = (first - mass * means) / np.sqrt(variances * priors)
        by_deviations = ((second - 2 * first * means + mass * means**2) / variances - mass) / np.sqrt(2 * priors)
        gradient = np.concatenate([by_means, by_deviations], axis=None)
        rooted = np.sign(gradient) * np.sqrt(abs(gradient))
        return rooted / (np.linalg.norm(rooted) or 1)


class FisherEncoder:
    """Turns any number of trajectories into one vector. Make one with `fit` or `from_arrays`."""

    def __init__(self, codebooks: Mapping[str, _Codebook]) -> None:
        self._codebooks = codebooks

    @classmethod
    def fit(cls, samples: Iterable[Trajectories], *, videos: int, components: int = 256, seed: int = 0) -> Self:
        """Fit on an equal draw from each of the `videos` sets that `samples` yields; only the draws are held.

        With too few trajectories to support `components` Gaussians, there are fewer, and the vectors are shorter.
        """
        if videos < 1 or components < 1:
            raise ValueError(f"videos and components must be at least 1, got {videos} and {components}.")
        random = np.random.default_rng(seed)
        quota = min(FIT_TRAJECTORIES_PER_VIDEO, max(1, FIT_TRAJECTORIES // videos))
        draws = [sample[random.permutation(len(sample))[:quota]] for sample in samples]
        if len(draws) != videos:
            raise ValueError(f"Expected the trajectories of {videos} videos, but samples yielded {len(draws)}.")
        return cls(
            {
                name: _Codebook.fit(np.concatenate([getattr(draw, name) for draw in draws]), components, random)
                for name in DESCRIPTOR_SIZES
            }
        )

    def encode(self, trajectories: Trajectories) -> np.ndarray:
        """float32 (426 x components,), of length 1 with equal parts per descriptor type; all 0 for the empty set."""
        parts = [codebook.encode(getattr(trajectories, name)) for name, codebook in self._codebooks.items()]
        return (np.concatenate(parts) / np.sqrt(len(parts))).astype(np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Everything that was fitted, as contiguous arrays for an npz or safetensors file."""
        return {
            f"{name}.{part}": np.ascontiguousarray(array)
            for name, codebook in self._codebooks.items()
            for part, array in {"centre": codebook.centre, "axes": codebook.axes, **asdict(codebook.mixture)}.items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Read what `to_arrays` gave. Other keys are ignored."""

        def read(name: str, part: str) -> np.ndarray:
            if f"{name}.{part}" not in arrays:
                raise ValueError(f"These arrays are not a stored Fisher encoder: they lack {name}.{part}.")
            return arrays[f"{name}.{part}"]

        def codebook(name: str) -> _Codebook:
            mixture = Mixture(*(read(name, part.name) for part in fields(Mixture)))
            return _Codebook(read(name, "centre"), read(name, "axes"), mixture)

        return cls({name: codebook(name) for name in DESCRIPTOR_SIZES})
