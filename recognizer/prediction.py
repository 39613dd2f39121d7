"""Labels for raw videos, from a run folder alone."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from actionfuse.configs import InputError
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.decoding import read_header
from actionfuse.datamodules.store import StoredVideo
from actionfuse.plumbing.errors import as_input_error, unknown
from actionfuse.plumbing.progress import progress_bar
from actionfuse.recognizer.features import FEATURES, named
from actionfuse.recognizer.own_features import OwnFeatures
from actionfuse.recognizer.run import Run
from actionfuse.recognizer.timeline import Segment, TimedImage, merged, windows

LONGEST_WINDOW = 30  # seconds: two windows are held in memory
PATIENCE = 5  # seconds


@dataclass(frozen=True)
class Prediction:
    """`shares` is each block's part in the lead of `label` over the runner-up. A negative one spoke against it."""

    label: str
    probabilities: dict[str, float]
    shares: dict[str, float]


class Recognizer:
    def __init__(
        self, run: Run, plugins: Sequence[str | Path], features: Mapping[str, str | Path], device: str | None
    ) -> None:
        self.run, self.classes = run, run.record.classes
        needed = [block for block in run.record.blocks if block in run.config.features]
        for name in features.keys() - set(needed):
            raise unknown("features block", name, needed)
        for name in set(needed) - features.keys():
            raise InputError(
                f"This run also uses your {name} features. Give them for the new videos: --features {name}=FILE"
            )
        self._own_features = {name: OwnFeatures(file) for name, file in features.items()}
        for name, own in self._own_features.items():
            if own.columns and (trained := run.record.columns[name]) and own.columns != trained:
                raise InputError(f"{own.file} has the columns {own.columns}, but the run was trained on {trained}.")

        # Deferred, so that reading a run or refitting it never waits for torch.
        import torch

        from actionfuse.kernels import MKLClassifier
        from actionfuse.recognizer import extractors

        self.device = torch.device(device) if device else extractors.default_device()
        self.network = extractors.open_network(run, plugins) if run.streams else None
        self._extractors = [extractors.image_extractor(run, block, self.device) for block in run.image_models]
        if self.network is not None:
            self._extractors.append(extractors.stream_extractor(run, self.network, self.device))
        if "idt" in run.record.blocks:
            self._extractors.append(extractors.fisher_extractor(run))
        with as_input_error():
            self._classifier = MKLClassifier.load(run.classifier_file)

    @classmethod
    def load(
        cls,
        run: str | Path,
        *,
        plugins: Sequence[str | Path] = (),
        features: Mapping[str, str | Path] | None = None,
        device: str | None = None,
    ) -> "Recognizer":
        return cls(Run.open(run), plugins, features or {}, device)

    def predict(self, video: str | Path, *, start: float = 0, end: float | None = None) -> Prediction:
        """One label for the video, or for its part from `start` to `end` seconds."""
        with self.stored(video, start, end) as stored:
            return self.classify(Video.unlabelled(video, start, end), stored)

    def timeline(self, video: str | Path, *, window: float = 2.0, threshold: float = 0.5) -> list[Segment]:
        """Label each `window` seconds on their own, and join neighbours that agree."""
        if not 0 < window <= LONGEST_WINDOW or not 0 <= threshold <= 1:
            raise InputError(f"The window must be above 0 and at most {LONGEST_WINDOW} s, the threshold from 0 to 1.")
        if self._own_features:
            raise InputError("This run uses features given per video, so it cannot label parts of one.")
        path, settings = Path(video), self.run.store_settings
        segments: list[Segment] = []
        for frames in windows(self._frames(path), window):
            with self._temporary(path, (image for _, image in frames)) as stored:
                prediction = self.classify(Video.unlabelled(video), stored)
            best = prediction.probabilities[prediction.label]
            if segments:
                segments[-1] = replace(segments[-1], end=frames[0][0])
            label = prediction.label if best >= threshold else None
            segments.append(Segment(frames[0][0], frames[-1][0] + 1 / settings.fps, label, best))
        return merged(segments)

    def explain(self, video: str | Path, output: str | Path) -> Prediction:
        """Predict, and write the video to `output` with Grad-CAM over each stream."""
        from actionfuse.recognizer.explanation import write_explanation

        if Path(output).resolve() == Path(video).resolve():
            raise InputError(f"The explanation would replace {video}. Choose another file.")
        if self.network is None:
            raise InputError("This run has no rgb or flow block, so there is no network to explain.")
        with self.stored(video) as stored:
            prediction = self.classify(Video.unlabelled(video), stored)
            write_explanation(self.run, self.network.to(self.device), stored, prediction.label, Path(output))
        return prediction

    def check_features(self, videos: Sequence[Video]) -> None:
        """Refuse the user's own features early unless each video has a row to itself."""
        for own in self._own_features.values():
            own.of(videos)

    def classify(self, video: Video, stored: StoredVideo) -> Prediction:
        blocks = {name: own.of([video]) for name, own in self._own_features.items()}
        for extract in self._extractors:
            blocks |= {name: values[None] for name, values in named(extract(stored), FEATURES).items()}
        with as_input_error():
            probabilities = self._classifier.predict_proba(blocks)[0]
            contributions = self._classifier.block_contributions(blocks)
        best, second = np.argsort(-probabilities, kind="stable")[:2]
        leads = {block: float(values[0, best] - values[0, second]) for block, values in contributions.items()}
        total = sum(map(abs, leads.values())) or 1.0
        return Prediction(
            self.classes[best],
            dict(zip(self.classes, probabilities.tolist(), strict=True)),
            {block: lead / total for block, lead in leads.items()},
        )

    @contextmanager
    def stored(self, video: str | Path, start: float = 0, end: float | None = None) -> Iterator[StoredVideo]:
        """The video after the same lossy round trip as the training videos made through the cache."""
        frames = self._frames(Path(video), start, end)
        with self._temporary(Path(video), (image for _, image in frames)) as stored:
            yield stored

    def _frames(self, path: Path, start: float = 0, end: float | None = None) -> Iterator[TimedImage]:
        """With a progress bar once the video has taken some seconds."""
        seconds = max(1, math.ceil((end or read_header(path).seconds) - start))
        with progress_bar("Labelling", seconds, delay=PATIENCE, leave=False) as bar:
            for time, image in self.run.store_settings.frames(path, start, end):
                bar.update(min(int(time - start), seconds) - bar.n)
                yield time, image

    @contextmanager
    def _temporary(self, source: Path, images: Iterable[np.ndarray]) -> Iterator[StoredVideo]:
        with TemporaryDirectory(prefix="actionfuse-") as folder:
            stored = StoredVideo({part: Path(folder, part) for part in self.run.record.parts})
            stored.build(source, images, self.run.store_settings)
            yield stored
