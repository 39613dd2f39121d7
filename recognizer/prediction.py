"""Labels for raw videos, from a run folder alone."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import ThreadpoolController

from actionfuse.configs import InputError
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.decoding import Header, UnreadableVideo, name_of
from actionfuse.datamodules.packets import DEFAULT_FPS
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.sketch import SKETCH, sketch_vector
from actionfuse.extractors.base import FEATURES, Extractor
from actionfuse.extractors.feature_cache import checked
from actionfuse.extractors.table import TableExtractor
from actionfuse.plumbing.errors import as_input_error, unknown
from actionfuse.plumbing.files import file_digest, naming_damage
from actionfuse.plumbing.plugins import load_plugins
from actionfuse.plumbing.progress import progress_bar
from actionfuse.recognizer.live import events, keeping_up, windows_of
from actionfuse.recognizer.live_sources import Feed, LiveSource
from actionfuse.recognizer.reading import AnyVideo, Reader, as_source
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
    `novelty` says how unlike, in standard deviations of the held-out videos.

    `shares` is each block's part in the lead of `label` over the runner-up. A negative one spoke against it.
    """

    label: str
    probabilities: dict[str, float]
    shares: dict[str, float]
    unsure: bool = False
    novelty: float = 0.0


class Recognizer:
    """A finished run that labels videos. Make one with `load`. It computes only the blocks that its classifier uses."""

    def __init__(
        self, run: Run, plugins: Sequence[str | Path], features: Mapping[str, str | Path], device: str | None
    ) -> None:
        self.run, self.classes, self.device = run, run.record.classes, device
        # Read when torch is imported. Its idle threads would otherwise spin on the cores that decode.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        self._reader = Reader(run.store_settings)
        from actionfuse.kernels import MKLClassifier  # slow to import, so the reader's process starts meanwhile

        with naming_damage(run.classifier_file):
            self._classifier = MKLClassifier.load(run.classifier_file)
        with as_input_error():
            load_plugins(plugins)
        for path in (Path(plugin).expanduser() for plugin in plugins):
            if not file_digest(path).startswith(run.record.inputs.get(f"plugin {path.name}", "")):
                log.warning("%s has changed since training. If it now computes otherwise, the labels are wrong.", path)
        for name in features.keys() - run.config.features.keys():
            raise unknown("features block", name, run.config.features)
        self.extractors = run.extractors(self._classifier.blocks_needed_)
        for extractor in self.extractors:
            self._prepare(extractor, features)
        self.parts = {part for extractor in self.extractors for part in extractor.parts}
        self.parts |= {"sketch"} if SKETCH in self._classifier.blocks_needed_ or not self.parts else set()
        self._reader.warm_up(self.parts)
        for extractor in self.extractors:
            if file := extractor.file(run.models):
                extractor.load(file, device)
        # Not every extractor allows threads, and torch would start a pool of its own for each that called it.
        self._model_thread, self._pools = ThreadPoolExecutor(1), ThreadpoolController()

    @classmethod
    def load(
        cls,
        run: str | Path,
        *,
        plugins: Sequence[str | Path] = (),
        features: Mapping[str, str | Path] | None = None,
        device: str | None = None,
    ) -> Recognizer:
        """Open a finished run or an export.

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

    def predict(
        self, video: AnyVideo, *, fps: float | None = None, start: float = 0, end: float | None = None
    ) -> Prediction:
        """One label for the video. Several threads may call this at once.

        Args:
            video: a path, a file's bytes, a binary file object, or uint8 RGB (T, H, W, 3).
            fps: the frame rate of an array or a folder of frames, by default the run's. A file has its own.
            start, end: the part to label, in seconds.
        """
        with self.recording(video, start, end, fps=fps) as recording:
            return self._predicted(recording)

    def predict_many(
        self, videos: Iterable[AnyVideo], *, fps: float | None = None
    ) -> Iterator[Prediction | UnreadableVideo]:
        """As `predict`, in order and on all cores. A video that cannot be read gives its error; the others go on."""
        if isinstance(videos, str | Path | bytes) or (isinstance(videos, np.ndarray) and videos.ndim == 4):
            raise InputError("predict_many takes a list of videos. For one, call predict.")
        recordings = (self._asked(video, fps) for video in videos)
        for read in self._reader.read(recordings, self.parts):
            yield read if isinstance(read, UnreadableVideo) else self._predicted(read)

    def timeline(
        self, video: AnyVideo, *, window: float = 2.0, threshold: float = 0.5, fps: float | None = None
    ) -> list[Segment]:
        """Label each `window` seconds on their own, and join neighbours that agree. `fps` is as in `predict`."""
        self._check_windows(window, threshold)
        whole = self._asked(video, fps)
        path, settings = whole.source, whole.settings
        header = self._reader.header(path, whole.fps)
        spans = windows(header.seconds, max(window, 2 / min(header.fps, settings.fps)))
        recordings = (Recording(path, settings, start=start, end=end, header=header) for start, end in spans)
        segments, failures = [], []
        with progress_bar("Labelling", len(spans), delay=PATIENCE, leave=False) as bar:
            for span, read in zip(spans, self._reader.read(recordings, self.parts), strict=True):
                if isinstance(read, UnreadableVideo):  # such as a pause in a screen recording
                    failures.append(read)
                    segments.append(Segment(*span, None, 0.0))
                else:
                    segments.append(Segment(*span, *self._sure_label(read, threshold)))
                bar.update()
        if len(failures) == len(spans):
            raise failures[0]
        if damage := header.damage or (failures and f"{len(failures)} windows could not be read"):
            log.warning("%s: %s", name_of(path), damage)
        return merged(segments)

    def stream(
        self,
        frames: LiveSource,
        *,
        fps: float | None = None,
        window: float = 2.0,
        threshold: float = 0.5,
        live: bool | None = None,
        reconnect: float = 60,
    ) -> Iterator[Segment]:
        """Events as they end, in seconds since the first frame. `window` and `threshold` are as in `timeline`.

        Args:
            frames: an iterable of uint8 RGB (H, W, 3), a camera's number, an RTSP or HTTP URL, a path, or "-" for
                standard input.
            fps: the rate of an iterable. For a URL or "-" it replaces the stream's own times.
            live: whether to drop windows rather than fall behind. By default so for a camera, a URL and "-".
            reconnect: for how many seconds to wait for a camera or a URL after a break. With 0 a break is the end.
        """
        self._check_windows(window, threshold)
        settings = self.run.store_settings
        feed = Feed(frames, fps, max(map(settings.decoded_side, self.parts)), reconnect)

        def label(images: np.ndarray, rate: float) -> tuple[str | None, float]:
            return self._sure_label(self._asked(images, rate).compute(self.parts), threshold)

        cut = windows_of(feed, window, settings.fps)
        return events(keeping_up(cut, feed) if (feed.is_live if live is None else live) else cut, label)

    def header(self, video: AnyVideo) -> Header:
        """The video's size, rate and length, which are known without decoding it."""
        return self._reader.header(as_source(video), self.run.store_settings.fps)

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
    def network(self) -> Network:
        """The backbone with its own classifiers."""
        from actionfuse.recognizer.networks import open_streams

        return open_streams(self.run, device=self.device).network

    def check_features(self, videos: Sequence[Video]) -> None:
        """Refuse the user's own features early unless each video has a row to itself."""
        for extractor in self.extractors:
            extractor.check(videos)

    @contextmanager
    def recording(
        self,
        video: AnyVideo,
        start: float = 0,
        end: float | None = None,
        more: Collection[str] = (),
        fps: float | None = None,
    ) -> Iterator[Recording]:
        """With the parts that the classifier needs, and `more`."""
        for read in self._reader.read([self._asked(video, fps, start, end)], {*self.parts, *more}):
            if isinstance(read, UnreadableVideo):
                raise read
            yield read

    def classify(self, blocks: Mapping[str, np.ndarray], recordings: Sequence[Recording]) -> list[Prediction]:
        """From the (n, d) features of n recordings."""
        if SKETCH in self._classifier.blocks_needed_:
            blocks = {**blocks, SKETCH: np.stack([sketch_vector(recording.sketch()) for recording in recordings])}
        with as_input_error():
            every, novelty = self._classifier.predict_proba(blocks), self._classifier.novelty(blocks)
            unsure = self._classifier.is_unsure(blocks)
            contributions = self._classifier.block_contributions(blocks)
        predictions = []
        for row, probabilities in enumerate(every):
            best, second = np.argsort(-probabilities, kind="stable")[:2]
            leads = {block: float(values[row, best] - values[row, second]) for block, values in contributions.items()}
            total = sum(map(abs, leads.values())) or 1.0
            by_class = dict(zip(self.classes, probabilities.tolist(), strict=True))
            shares = {block: lead / total for block, lead in leads.items()}
            predictions.append(Prediction(self.classes[best], by_class, shares, bool(unsure[row]), float(novelty[row])))
        return predictions

    def _asked(self, video: AnyVideo, fps: float | None, start: float = 0, end: float | None = None) -> Recording:
        if not (fps is None or 0 < fps < np.inf):
            raise InputError(f"fps must be a number above 0, not {fps}.")
        if isinstance(source := as_source(video), Path) and source.is_dir():
            fps = fps or self.run.record.config["data"]["fps"] or DEFAULT_FPS  # as in training
        return Recording(source, self.run.store_settings, start=start, end=end, fps=fps)

    def _check_windows(self, window: float, threshold: float) -> None:
        if not 0 < window <= LONGEST_WINDOW or not 0 <= threshold <= 1:
            raise InputError(f"The window must be above 0 and at most {LONGEST_WINDOW} s, the threshold from 0 to 1.")
        if any(isinstance(extractor, TableExtractor) for extractor in self.extractors):
            raise InputError("This run uses features given per video, so it cannot label parts of one.")

    def _sure_label(self, window: Recording, threshold: float) -> tuple[str | None, float]:
        prediction = self._predicted(window, note_damage=False)
        best = prediction.probabilities[prediction.label]
        return None if prediction.unsure or best < threshold else prediction.label, best

    def _predicted(self, recording: Recording, *, note_damage: bool = True) -> Prediction:
        if note_damage and (damage := recording.damage(self.parts)):
            log.warning("%s: %s", name_of(recording.source), damage)
        return self._model_thread.submit(self._applied, recording).result()

    def _applied(self, recording: Recording) -> Prediction:
        with self._pools.limit(limits=1, user_api="blas"):  # its idle threads would spin on the networks' cores
            outputs = {name: row[None] for each in self.extractors for name, row in each.extract(recording).items()}
            return self.classify(named(checked(outputs, "this video"), FEATURES), [recording])[0]

    def _prepare(self, extractor: Extractor, features: Mapping[str, str | Path]) -> None:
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
