"""A fitted timeline model: from the rows of each step to segments."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from actionfuse.datamodules.steps import RATE
from actionfuse.extractors.base import FEATURES, Outputs
from actionfuse.extractors.steps import CUTS
from actionfuse.kernels import MKLClassifier
from actionfuse.plumbing.errors import InputError, as_input_error
from actionfuse.plumbing.files import atomic, naming_damage, read_arrays, write_arrays
from actionfuse.run_folder.features import named
from actionfuse.timelines.pooling import Projection, pooled, with_context
from actionfuse.timelines.segments import Segment
from actionfuse.timelines.sequences import Habits, runs
from actionfuse.timelines.tracks import Track

FORMAT = 1
FILE = "timeline.npz"
EVIDENCE = 0.8  # neighbouring steps share most of what they see, so each counts for less than an independent one


class Span(NamedTuple):
    """A segment in steps."""

    first: int
    end: int
    label: str | None
    probability: float


class View(NamedTuple):
    """What one kernel compares."""

    block: str
    change: bool

    @property
    def title(self) -> str:
        return self.block + " change" * self.change


@dataclass(frozen=True)
class Context:
    """`views` are by the names that the classifiers know them by, and `projections` by block."""

    views: dict[str, View]
    projections: dict[str, Projection]

    def batches(
        self, chunks: Iterable[Outputs], wanted: np.ndarray | None = None, *, live: bool = False
    ) -> Iterator[dict[str, np.ndarray]]:
        """Each view of consecutive steps, or only of those that are `wanted`, a mask. Memory is constant."""
        done = 0
        for held, steps in with_context(map(self._projected, chunks), live=live):
            chosen = steps if wanted is None else steps[wanted[done : done + len(steps)]]
            done += len(steps)
            if len(chosen):
                yield {
                    name: pooled(held[FEATURES + view.block], held[CUTS], chosen, change=view.change)
                    for name, view in self.views.items()
                }

    def only(self, names: Iterable[str]) -> Context:
        views = {name: self.views[name] for name in sorted(names)}
        return Context(views, {view.block: self.projections[view.block] for view in views.values()})

    def _projected(self, chunk: Outputs) -> Outputs:
        rows = {FEATURES + block: each.apply(chunk[FEATURES + block]) for block, each in self.projections.items()}
        return rows | {CUTS: chunk[CUTS]}


@dataclass(frozen=True)
class TrackModel:
    """A track that was always in one state has no classifier."""

    states: Track
    habits: Habits
    classifier: MKLClassifier | None

    def probabilities(self, views: Mapping[str, np.ndarray]) -> np.ndarray:
        if self.classifier is None:
            return np.ones((len(next(iter(views.values()))), 1), np.float32)
        with as_input_error():
            return self.classifier.predict_proba(views).astype(np.float32)

    def decode(self, probabilities: np.ndarray) -> np.ndarray:
        return self.habits.decode(EVIDENCE * np.log(probabilities.clip(1e-6)))


@dataclass(frozen=True)
class TimelineModel:
    context: Context
    tracks: list[TrackModel]

    @property
    def blocks(self) -> list[str]:
        return list(self.context.projections)

    def label(self, chunks: Iterable[Outputs], start: float, end: float) -> list[Segment]:
        """For the steps from `start` to `end` seconds."""
        batches = [[track.probabilities(views) for track in self.tracks] for views in self.context.batches(chunks)]
        probabilities = list(map(np.concatenate, zip(*batches, strict=True)))
        paths = [track.decode(own) for track, own in zip(self.tracks, probabilities, strict=True)]

        def at(step: int) -> float:
            return end if step == len(paths[0]) else round(start + step / RATE, 3)

        return [Segment(at(first), at(last), name, p) for first, last, name, p in self.spans(paths, probabilities)]

    def spans(self, paths: Sequence[np.ndarray], probabilities: Sequence[np.ndarray]) -> list[Span]:
        """By start, from each track's states. Background is where no track has a class."""
        spans: list[Span] = []
        is_idle, idle = np.ones(len(paths[0]), bool), np.ones(len(paths[0]), np.float32)
        for track, path, own in zip(self.tracks, paths, probabilities, strict=True):
            for first, last, state in runs(path):
                if track.states[state] is None:
                    idle[first:last] *= own[first:last, state]
                else:
                    spans.append(Span(first, last, track.states[state], float(own[first:last, state].mean())))
                    is_idle[first:last] = False
        spans += [Span(first, last, None, float(idle[first:last].mean())) for first, last, yes in runs(is_idle) if yes]
        return sorted(spans, key=lambda span: span[:2])

    def renamed(self, names: Mapping[str, str]) -> TimelineModel:
        """With other names for its blocks."""
        views = {name: view._replace(block=names[view.block]) for name, view in self.context.views.items()}
        projections = {names[block]: each for block, each in self.context.projections.items()}
        return TimelineModel(Context(views, projections), self.tracks)

    def save(self, folder: Path) -> None:
        """FILE comes last, so the model is whole if it is there."""
        arrays: Outputs = {}
        for number, projection in enumerate(self.context.projections.values()):
            arrays |= {f"block{number}.{name}": values for name, values in projection._asdict().items()}
        for number, track in enumerate(self.tracks):
            arrays |= {f"track{number}.{name}": values for name, values in asdict(track.habits).items()}
            if track.classifier is not None:
                with atomic(_classifier_file(folder, number)) as partial:
                    track.classifier.save(partial)
        tracks = [track.states for track in self.tracks]
        layout = {"format": FORMAT, "blocks": self.blocks, "views": self.context.views, "tracks": tracks}
        write_arrays(folder / FILE, {"layout": json.dumps(layout), **arrays})

    @classmethod
    def load(cls, folder: Path) -> Self:
        arrays = read_arrays(folder / FILE)
        with naming_damage(folder / FILE):
            layout = json.loads(str(arrays["layout"]))
            if layout["format"] > FORMAT:
                raise InputError(f"{folder / FILE} was written by a newer actionfuse. Upgrade it.")
            projections = {name: Projection(**named(arrays, f"block{n}.")) for n, name in enumerate(layout["blocks"])}
            context = Context({name: View(*view) for name, view in layout["views"].items()}, projections)
            habits = [Habits(**named(arrays, f"track{number}.")) for number in range(len(layout["tracks"]))]
        tracks = []
        for number, states in enumerate(layout["tracks"]):
            with naming_damage(file := _classifier_file(folder, number)):
                tracks.append(TrackModel(states, habits[number], MKLClassifier.load(file) if states[1:] else None))
        return cls(context, tracks)


def _classifier_file(folder: Path, track: int) -> Path:
    return folder / f"timeline-track-{track}.safetensors"
