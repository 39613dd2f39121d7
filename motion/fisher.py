"""Improved Fisher vectors (Perronnin, Sánchez and Mensink 2010) of a video's trajectories."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np

from actionfuse.motion.mirroring import mirror_descriptors
from actionfuse.motion.mixture import Mixture
from actionfuse.motion.trajectories import DESCRIPTOR_SIZES, Trajectories

SHIPPED_FILE, SHIPPED_COMPONENTS = Path(__file__).with_name("vocabulary.npz"), 128
FIT_TRAJECTORIES = 256_000
FIT_TRAJECTORIES_PER_VIDEO = 256  # Keeps the fit cheaper than the tracking, however few the videos.
FAINT = 1e-3  # A component with less than this share of a vector's length is not raised to the others'.


@dataclass(frozen=True, eq=False)
class _Codebook:
    """One descriptor type's PCA to half its size, and the mixture over that space and the places."""

    centre: np.ndarray  # (d,)
    axes: np.ndarray  # (d, d / 2)
    mixture: Mixture

    @classmethod
    def fit(cls, descriptors: np.ndarray, places: np.ndarray, components: int, random: np.random.Generator) -> Self:
        centre = (descriptors.sum(0, dtype=np.float64) / max(len(descriptors), 1)).astype(np.float32)
        centred = descriptors - centre
        _, rising_axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
        axes = np.ascontiguousarray(rising_axes[:, ::-1][:, : len(centre) // 2], np.float32)
        return cls(centre, axes, Mixture.fit(np.hstack([centred @ axes, places]), components, random))

    def encode(self, descriptors: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The log-likelihood's gradient by the means, then by the deviations; rooted, and of length 1 (or all 0)."""
        mass, first, second = self.mixture.moments(np.hstack([(descriptors - self.centre) @ self.axes, places]))
        priors, means, variances = self.mixture.priors[:, None], self.mixture.means, self.mixture.variances
        by_means = (first - mass * means) / np.sqrt(variances * priors)
        by_deviations = ((second - 2 * first * means + mass * means**2) / variances - mass) / np.sqrt(2 * priors)
        gradient = np.concatenate([by_means, by_deviations])
        rooted = _unit(np.sign(gradient) * np.sqrt(abs(gradient)))
        # Equal lengths keep a burst of like trajectories from drowning the rest (Arandjelović and Zisserman 2013).
        return _unit(rooted / (np.linalg.norm(rooted, axis=1, keepdims=True) + FAINT)).ravel()


class FisherEncoder:
    """Turns any number of trajectories into one vector. Make one with `fit` or `from_arrays`."""

    def __init__(self, codebooks: Mapping[str, _Codebook], mirror: bool) -> None:
        self._codebooks = codebooks
        self._mirror = mirror

    @classmethod
    def fit(
        cls,
        samples: Iterable[Trajectories],
        *,
        videos: int,
        components: int = 256,
        seed: int = 0,
        mirror: bool = False,
        hog: bool = True,
    ) -> Self:
        """Fit on an equal draw from each of the `videos` sets that `samples` yields; only the draws are held.

        With too few trajectories to support `components` Gaussians, there are fewer, and the vectors are shorter.
        With `mirror`, a video and its mirror image get the same vector: right unless left and right name the classes.
        """
        if videos < 1 or components < 1:
            raise ValueError(f"videos and components must be at least 1, got {videos} and {components}.")
        random = np.random.default_rng(seed)
        quota = min(FIT_TRAJECTORIES_PER_VIDEO, FIT_TRAJECTORIES // videos) // (2 if mirror else 1)
        draws, draws_places = [], []
        for sample in samples:
            rows = random.permutation(len(sample))[: max(1, quota)]
            draws.append(sample[rows])
            draws_places.append(_places(sample)[rows])
        if len(draws) != videos:
            raise ValueError(f"Expected the trajectories of {videos} videos, but samples yielded {len(draws)}.")
        drawn, places = Trajectories.concatenate(draws), np.concatenate(draws_places)
        codebooks = {
            name: _Codebook.fit(*_features(drawn, name, places, mirror), components, random)
            for name in DESCRIPTOR_SIZES
            if hog or name != "hog"
        }
        return cls(codebooks, mirror)

    @classmethod
    def shipped(cls, components: int = SHIPPED_COMPONENTS, *, mirror: bool = False) -> Self:
        """The package's own vocabulary, which has seen none of your videos. It leaves out HOG, and so describes only
        motion. For another number of `components`, its mixtures are fitted again to points drawn from them.
        """
        with np.load(SHIPPED_FILE) as arrays:
            codebooks = cls.from_arrays(arrays)._codebooks
        if components != SHIPPED_COMPONENTS:
            random = np.random.default_rng(0)
            codebooks = {
                name: replace(c, mixture=c.mixture.resized(components, random)) for name, c in codebooks.items()
            }
        return cls(codebooks, mirror)

    def encode(self, trajectories: Trajectories) -> np.ndarray:
        """float32 (456 x components,), or 354 x without HOG; of length 1, or all 0 for the empty set."""
        places = _places(trajectories)
        parts = [
            codebook.encode(*_features(trajectories, name, places, self._mirror))
            for name, codebook in self._codebooks.items()
        ]
        return (np.concatenate(parts) / np.sqrt(len(parts))).astype(np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Everything that was fitted, as contiguous arrays for an npz or safetensors file."""
        return {"mirror": np.array([self._mirror], np.uint8)} | {
            f"{name}.{part}": np.ascontiguousarray(array)
            for name, codebook in self._codebooks.items()
            for part, array in {"centre": codebook.centre, "axes": codebook.axes, **asdict(codebook.mixture)}.items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Read what `to_arrays` gave. Other keys are ignored."""

        def read(*path: str) -> np.ndarray:
            if (key := ".".join(path)) not in arrays:
                raise ValueError(f"These arrays are not a stored Fisher encoder: they lack {key}.")
            return arrays[key]

        def codebook(name: str) -> _Codebook:
            mixture = Mixture(*(read(name, part.name) for part in fields(Mixture)))
            return _Codebook(read(name, "centre"), read(name, "axes"), mixture)

        types = [name for name in DESCRIPTOR_SIZES if name != "hog" or "hog.centre" in arrays]
        return cls({name: codebook(name) for name in types}, bool(read("mirror")[0]))


def _places(trajectories: Trajectories) -> np.ndarray:
    """Each trajectory's x, y and time (N, 3), standardised within its video, so that framing does not matter."""
    places = np.column_stack([trajectories.points.mean(1), trajectories.last_frame])
    if len(places):
        places = (places - places.mean(0)) / (places.std(0) + 1)
    return places.astype(np.float32)


def _features(trajectories: Trajectories, name: str, places: np.ndarray, mirror: bool) -> tuple[np.ndarray, np.ndarray]:
    """One type's descriptors and their places; with `mirror`, followed by their mirror images."""
    descriptors = getattr(trajectories, name)
    if not mirror:
        return descriptors, places
    mirrored_places = places * np.array([-1, 1, 1], np.float32)
    return np.vstack([descriptors, mirror_descriptors(name, descriptors)]), np.vstack([places, mirrored_places])


def _unit(array: np.ndarray) -> np.ndarray:
    return array / (np.linalg.norm(array) or 1)
