"""A timeline model from annotated stretches. Memory depends on the sample of steps, not on the recordings' length."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from actionfuse.configs import Config, InputError
from actionfuse.extractors.base import FEATURES, Extractor
from actionfuse.extractors.steps import StepExtractor
from actionfuse.kernels import MKLClassifier
from actionfuse.plumbing.errors import as_input_error
from actionfuse.timelines.features import TimelineFeatures
from actionfuse.timelines.model import Context, TimelineModel, TrackModel, View
from actionfuse.timelines.pooling import Projection
from actionfuse.timelines.sequences import UNKNOWN, Habits, runs
from actionfuse.timelines.stretches import FOLDS, Stretch
from actionfuse.timelines.tracks import Track, find_tracks, states_of

SAMPLE = 4000  # steps that a track's classifier is fitted on
WEIGHTS_SAMPLE, AXES_SAMPLE = 600, 2000
FEWEST_GROUPS = 3


@dataclass
class Fitter:
    features: TimelineFeatures
    extractors: Sequence[Extractor]
    classes: Sequence[str]
    config: Config

    def __post_init__(self) -> None:
        self._of = {block: each for each in self.extractors for block in each.blocks}
        relative = [b for b, each in self._of.items() if not isinstance(each, StepExtractor) or each.shows_scene]
        views = [*(View(block, False) for block in self._of), *(View(block, True) for block in relative)]
        # Numbers, because a block's name may hold a path, which an export leaves out.
        self._views = {str(number): view for number, view in enumerate(views)}

    def fit(self, stretches: Sequence[Stretch]) -> TimelineModel:
        present, ignore = [each.presence(self.classes) for each in stretches], self.config.data.gaps == "ignore"
        tracks = find_tracks(np.hstack(present), self.classes) or [[None]]
        sequences = [[states_of(track, own, self.classes, ignore_gaps=ignore) for own in present] for track in tracks]
        context = Context(self._views, self._projections(stretches))
        models = [self._fit_track(*pair, stretches, context) for pair in zip(tracks, sequences, strict=True)]
        needed = {name for each in models if each.classifier for name in each.classifier.blocks_needed_}
        return TimelineModel(context.only(needed or list(self._views)[:1]), models)

    def _projections(self, stretches: Sequence[Stretch]) -> dict[str, Projection]:
        stride = -(-sum(len(each.steps) for each in stretches) // AXES_SAMPLE)
        drawn: dict[str, list[np.ndarray]] = {block: [] for block in self._of}
        first = 0
        for chunk in (chunk for each in stretches for chunk in self.features.chunks(each)):
            for block, parts in drawn.items():
                parts.append((rows := chunk[FEATURES + block])[first::stride].copy())
            first = (first - len(rows)) % stride
        if widths := [block for block, parts in drawn.items() if len({part.shape[1] for part in parts}) > 1]:
            raise InputError(f"The rows of the block {widths[0]} must be equally long for all steps.")
        return {block: Projection.fit(np.concatenate(parts), self.config.seed) for block, parts in drawn.items()}

    def _fit_track(
        self, track: Track, sequences: Sequence[np.ndarray], stretches: Sequence[Stretch], context: Context
    ) -> TrackModel:
        seen = np.setdiff1d(np.concatenate(sequences), [UNKNOWN])
        sequences = [np.where(each == UNKNOWN, UNKNOWN, np.searchsorted(seen, each)) for each in sequences]
        states = [track[state] for state in seen] or [None]
        habits = Habits.learnt(sequences, len(states))
        if len(states) < 2:
            return TrackModel(states, habits, None)
        masks = sample_steps(sequences, SAMPLE)
        batches = [
            batch
            for each, mask in zip(stretches, masks, strict=True)
            if mask.any()
            for batch in context.batches(self.features.chunks(each), mask)
        ]
        views = {name: np.concatenate([batch[name] for batch in batches]) for name in context.views}
        chosen = np.concatenate(masks)
        is_val = np.repeat([each.video.split == "val" for each in stretches], list(map(len, masks)))[chosen]
        # Folds over the training steps would overrate a block that has seen them.
        has_seen = any(each.saw_training(block) for block, each in self._of.items())
        judges = [each for each in stretches if each.video.split == "val" or not has_seen]
        groups = np.concatenate(list(_groups(stretches, by_time=len({s.video.group for s in judges}) < FEWEST_GROUPS)))
        labels = np.concatenate(sequences)[chosen]
        return TrackModel(states, habits, self._classifier(views, labels, groups[chosen], is_val if has_seen else None))

    def _classifier(
        self, views: Mapping[str, np.ndarray], labels: np.ndarray, groups: np.ndarray, validation: np.ndarray | None
    ) -> MKLClassifier:
        """Held-out weights cost the cube of their sample, so they are chosen on a part of it, far apart in time."""
        settings, weights = self.config.mkl, None
        weighting = settings.weighting if len(views) > 1 else "uniform"
        with as_input_error():
            if weighting == "held_out":
                rows = _thinned(labels, WEIGHTS_SAMPLE)
                costs = {name: self.features.seconds[view.block] for name, view in self._views.items()}
                trial = self._estimator(views, weighting).set_params(C=min(np.ravel(settings.C)))
                trial.fit(
                    {name: values[rows] for name, values in views.items()},
                    labels[rows],
                    groups=groups[rows],
                    validation=None if validation is None else validation[rows],
                    costs=costs if settings.prune else None,
                    prior={name: self._of[view.block].prior for name, view in self._views.items()},
                )
                weighting, weights = "prior", {name: float(own.mean()) for name, own in trial.weights_.items()}
                views = {name: views[name] for name in weights}
            model = self._estimator(views, weighting)
            return model.fit(views, labels, groups=groups, validation=validation, prior=weights)

    def _estimator(self, names: Iterable[str], weighting: str) -> MKLClassifier:
        settings = self.config.mkl
        return MKLClassifier(
            kernel={name: settings.kernels.get(self._views[name].block, "rbf") for name in names},
            scaling="none",
            C=settings.C,
            p=settings.p,
            shared=settings.shared,
            weighting=weighting,
            solver=settings.solver,
            lp=settings.lp,
            class_weight="balanced" if settings.balanced else None,
            calibration="shared",  # the sample already favours what is rare
            memory_gb=settings.memory_gb,
            random_state=self.config.seed,
        )


def _thinned(labels: np.ndarray, count: int) -> np.ndarray:
    """About `count` evenly spaced rows, of which a small class keeps more than its share."""
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    fewest = count // (4 * len(members)) + 1
    sizes = [min(len(rows), max(fewest, len(rows) * count // len(labels))) for rows in members]
    return np.concatenate(
        [rows[np.arange(size) * len(rows) // size] for rows, size in zip(members, sizes, strict=True)]
    )


def sample_steps(sequences: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
    """Masks of about `count` known steps, with one of every state. A segment's share grows as its length's root.

    So hours of background cannot crowd out a behaviour that takes seconds.
    """
    spans = [run for sequence in sequences for run in runs(sequence)]
    lengths, states = np.array([(end - start, state) for start, end, state in spans]).T
    shares = np.sqrt(lengths) * (states != UNKNOWN)
    for _ in range(5):  # what a short segment has no room for goes to the others
        shares *= count / np.minimum(shares, lengths).sum()
    density = np.repeat(np.minimum(shares / lengths, 1), lengths)
    chosen = np.diff(np.floor(np.r_[0, np.cumsum(density)] + 0.5)) > 0
    kinds, firsts = np.unique(states, return_index=True)
    chosen[(np.cumsum(lengths) - (lengths + 1) // 2)[firsts[kinds != UNKNOWN]]] = True
    return np.split(chosen, np.cumsum(list(map(len, sequences)))[:-1])


def _groups(stretches: Sequence[Stretch], *, by_time: bool) -> Iterator[np.ndarray]:
    """Of each step. Too few groups to hold out are divided by time."""
    names = sorted({each.video.group for each in stretches})
    for each in stretches:
        parts = np.arange(len(each.steps)) * FOLDS // len(each.steps)
        yield names.index(each.video.group) * FOLDS + parts * by_time
