"""Labels for raw videos, from a run folder alone."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from actionfuse.configs import InputError
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.decoding import Header, UnreadableVideo
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.sketch import sketch_vector
from actionfuse.extractors.base import FEATURES, Extractor
from actionfuse.extractors.feature_cache import checked
from actionfuse.extractors.table import TableExtractor
from actionfuse.fusion.fitting import SKETCH
from actionfuse.kernels import MKLClassifier
from actionfuse.plumbing.errors import as_input_error, unknown
from actionfuse.plumbing.files import naming_damage
from actionfuse.plumbing.plugins import load_plugins
from actionfuse.plumbing.progress import progress_bar
from actionfuse.recognizer.reading import Reader
from actionfuse.recognizer.timeline import merged
from actionfuse.run_folder.features import named
from actionfuse.run_folder.run import Run
from actionfuse.timelines.segments import Segment, windows

if TYPE_CHECKING:
    from actionfuse.backbones import Network

LONGEST_WINDOW = 30  # seconds
PATIENCE = 5  # seconds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    """`label` is the nearest class, also when the video is so unlike the training videos that the model is `unsure`.

    `shares` is each block's part in the lead of `label` over the runner-up. A negative one spoke against it.
    """

    label: str
    probabilities: dict[str, float]
    shares: dict[str, float]
    unsure: bool = False


class Recognizer:
    """A finished run that labels videos. Make one with `load`. It computes only the blocks that its classifier uses."""

    def __init__(
        self, run: Run, plugins: Sequence[str | Path], features: Mapping[str, str | Path], device: str | None
    ) -> None:
        self.run, self.classes, self.device = run, run.record.classes, device
        with naming_damage(run.classifier_file):
            self._classifier = MKLClassifier.load(run.classifier_file)
        with as_input_error():
            load_plugins(plugins)
        for name in features.keys() - run.config.features.keys():
            raise unknown("features block", name, run.config.features)
        self.extractors = run.extractors(self._classifier.blocks_needed_)
        for extractor in self.extractors:
            self._open(extractor, features)
        self.parts = {part for extractor in self.extractors for part in extractor.parts}
        self.parts |= {"sketch"} if SKETCH in self._classifier.blocks_needed_ or not self.parts else set()
        self._reader = Reader()

    @classmethod
    def load(
        cls,
        run: str | Path,
        *,
        plugins: Sequence[str | Path] = (),
        features: Mapping[str, str | Path] | None = None,
        device: str | None = None,
    ) -> "Recognizer":
        """
        Args:
            run: the run's folder.
            plugins: the files of your own backbone or extractors.
            features: by block, the file that holds your own features of the new videos.
            device: such as "cpu"; by default a GPU if there is one.
        """
        if (opened := Run.open(run)).is_timeline:
            from actionfuse.recognizer.long_recordings import TimelineRecognizer

            return TimelineRecognizer(opened, plugins, features or {}, device)
        return cls(opened, plugins, features or {}, device)

    def predict(self, video: str | Path, *, start: float = 0, end: float | None = None) -> Prediction:
        """One label for the video, or for its part from `start` to `end` seconds."""
        with self.recording(video, start, end) as recording:
            return self._predicted(recording)

    def predict_many(self, videos: Iterable[str | Path]) -> Iterator[Prediction | UnreadableVideo]:
        """In order and on all cores. A video that cannot be read gives its error, and the others go on."""
        recordings = (Recording(Path(video), self.run.store_settings) for video in videos)
        for read in self._reader.read(recordings, self.parts):
            yield read if isinstance(read, UnreadableVideo) else self._predicted(read)

    def timeline(self, video: str | Path, *, window: float = 2.0, threshold: float = 0.5) -> list[Segment]:
        """Label each `window` seconds on their own, and join neighbours that agree."""
        if not 0 < window <= LONGEST_WINDOW or not 0 <= threshold <= 1:
            raise InputError(f"The window must be above 0 and at most {LONGEST_WINDOW} s, the threshold from 0 to 1.")
        if any(isinstance(extractor, TableExtractor) for extractor in self.extractors):
            raise InputError("This run uses features given per video, so it cannot label parts of one.")
        path, settings = Path(video), self.run.store_settings
        header = self._reader.header(path, settings.fps)
        spans = windows(header.seconds, max(window, 2 / min(header.fps, settings.fps)))
        recordings = (Recording(path, settings, start=start, end=end, header=header) for start, end in spans)
        segments, failures = [], []
        with progress_bar("Labelling", len(spans), delay=PATIENCE, leave=False) as bar:
            for span, read in zip(spans, self._reader.read(recordings, self.parts), strict=True):
                if isinstance(read, UnreadableVideo):  # such as a pause in a screen recording
                    failures.append(read)
                    segments.append(Segment(*span, None, 0.0))
                else:
                    prediction = self._predicted(read, note_damage=False)
                    best = prediction.probabilities[prediction.label]
                    segments.append(
                        Segment(*span, None if prediction.unsure or best < threshold else prediction.label, best)
                    )
                bar.update()
        if len(failures) == len(spans):
            raise failures[0]
        if damage := header.damage or (failures and f"{len(failures)} windows could not be read"):
            log.warning("%s: %s", path, damage)
        return merged(segments)

    def header(self, video: str | Path) -> Header:
        """The video's size, rate and length, which are known without decoding it."""
        return self._reader.header(Path(video), self.run.store_settings.fps)

    def explain(self, video: str | Path, output: str | Path) -> Prediction:
        """Predict, and write the video to `output` with Grad-CAM over each stream, or else over a frozen model."""
        from actionfuse.recognizer.explanation import explained_extractor, write_explanation

        if Path(output).resolve() == Path(video).resolve():
            raise InputError(f"The explanation would replace {video}. Choose another file.")
        extractor = explained_extractor(self.run, self.extractors, self.device)
        with self.recording(video, more=["rgb", *extractor.parts]) as recording:
            prediction = self._predicted(recording)
            write_explanation(self.run, extractor, recording, prediction.label, Path(output))
        return prediction

    @cached_property
    def network(self) -> "Network":
        """The backbone with its own classifiers."""
        from actionfuse.recognizer.networks import open_streams

        return open_streams(self.run, device=self.device).network

    def check_features(self, videos: Sequence[Video]) -> None:
        """Refuse the user's own features early unless each video has a row to itself."""
        for extractor in self.extractors:
            extractor.check(videos)

    @contextmanager
    def recording(
        self, video: str | Path, start: float = 0, end: float | None = None, more: Collection[str] = ()
    ) -> Iterator[Recording]:
        """With the parts that the classifier needs, and `more`."""
        asked = Recording(Path(video), self.run.store_settings, start=start, end=end)
        for read in self._reader.read([asked], {*self.parts, *more}):
            if isinstance(read, UnreadableVideo):
                raise read
            yield read

    def classify(self, blocks: Mapping[str, np.ndarray], recordings: Sequence[Recording]) -> list[Prediction]:
        """From the (n, d) features of n recordings."""
        if SKETCH in self._classifier.blocks_needed_:
            blocks = {**blocks, SKETCH: np.stack([sketch_vector(recording.sketch()) for recording in recordings])}
        with as_input_error():
            every, unsure = self._classifier.predict_proba(blocks), self._classifier.is_unsure(blocks)
            contributions = self._classifier.block_contributions(blocks)
        predictions = []
        for row, probabilities in enumerate(every):
            best, second = np.argsort(-probabilities, kind="stable")[:2]
            leads = {block: float(values[row, best] - values[row, second]) for block, values in contributions.items()}
            total = sum(map(abs, leads.values())) or 1.0
            by_class = dict(zip(self.classes, probabilities.tolist(), strict=True))
            shares = {block: lead / total for block, lead in leads.items()}
            predictions.append(Prediction(self.classes[best], by_class, shares, bool(unsure[row])))
        return predictions

    def _predicted(self, recording: Recording, *, note_damage: bool = True) -> Prediction:
        if note_damage and (damage := recording.damage(self.parts)):
            log.warning("%s: %s", recording.source, damage)
        outputs = {name: row[None] for each in self.extractors for name, row in each.extract(recording).items()}
        return self.classify(named(checked(outputs, "this video"), FEATURES), [recording])[0]

    def _open(self, extractor: Extractor, features: Mapping[str, str | Path]) -> None:
        if isinstance(extractor, TableExtractor):
            if (name := extractor.block) not in features:
                raise InputError(
                    f"This run also uses your {name} features. Give them for the new videos: --features {name}=FILE"
                )
            extractor.read(features[name])
        if extractor.kind == "streams":
            from actionfuse.recognizer.networks import check_backbone

            check_backbone(self.run)
        extractor.keep_only(self._classifier.blocks_needed_)
        if file := extractor.file(self.run.models):
            extractor.load(file, self.device)
