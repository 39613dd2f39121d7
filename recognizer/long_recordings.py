"""The recognizer of a run that was trained with task=timeline."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn

from actionfuse.configs import InputError
from actionfuse.datamodules.decoding import Frame, Header
from actionfuse.datamodules.steps import SIDE
from actionfuse.extractors.steps import StepExtractor
from actionfuse.plumbing.errors import as_input_error, unknown
from actionfuse.plumbing.plugins import load_plugins
from actionfuse.recognizer.live import Window, keeping_up, windows_of
from actionfuse.recognizer.live_sources import Feed, LiveSource
from actionfuse.recognizer.prediction import Recognizer
from actionfuse.recognizer.reading import AnyVideo, as_source
from actionfuse.run_folder.run import Run
from actionfuse.timelines.labelling import Labeller
from actionfuse.timelines.live import live_segments
from actionfuse.timelines.model import TimelineModel
from actionfuse.timelines.segments import Segment

LIVE_WINDOW = 5  # seconds of frames that wait, or are dropped, together


class TimelineRecognizer(Recognizer):
    """What `Recognizer.load` gives for such a run. It knows no label for a whole video."""

    def __init__(
        self, run: Run, plugins: Sequence[str | Path], features: Mapping[str, str | Path], device: str | None
    ) -> None:
        self.run, self.classes, self.device = run, run.record.classes, device
        self.model = TimelineModel.load(run.models)
        with as_input_error():
            load_plugins(plugins)
        for name in features:
            raise unknown("features block", name, ())
        self.extractors = run.extractors(self.model.blocks)
        for extractor in self.extractors:
            if extractor.kind == "streams":
                from actionfuse.recognizer.networks import check_backbone

                check_backbone(run)
            extractor.keep_only(self.model.blocks)
            if file := extractor.file(run.models):
                extractor.load(file, device)
        self._labeller = Labeller(self.model, self.extractors, run.store_settings)

    def timeline(
        self, video: AnyVideo, *, window: float | None = None, threshold: float | None = None, fps: float | None = None
    ) -> list[Segment]:
        """By start. Background has the label None, and classes that overlapped in training may overlap here.

        `fps` is the rate of an array or a folder of frames, by default the run's.
        """
        _refuse(window, threshold)
        source = as_source(video)
        return self._labeller.label(source, self._labeller.header(source, fps))

    def stream(
        self,
        frames: LiveSource,
        *,
        fps: float | None = None,
        window: float | None = None,
        threshold: float | None = None,
        live: bool | None = None,
        reconnect: float = 60,
    ) -> Iterator[Segment]:
        """As for a run on clips, but the model looks ahead: a segment comes about 20 s after its end."""
        _refuse(window, threshold)
        extractors = [each for each in self.extractors if isinstance(each, StepExtractor)]
        if slow := [block for each in self.extractors if each not in extractors for block in each.blocks]:
            raise InputError(f"A live timeline needs blocks that work by steps, and this run uses {', '.join(slow)}.")
        feed = Feed(frames, fps, SIDE, reconnect)
        cut = windows_of(feed, LIVE_WINDOW, self.run.store_settings.fps)
        return self._streamed(keeping_up(cut, feed) if (feed.is_live if live is None else live) else cut, extractors)

    def header(self, video: AnyVideo) -> Header:
        return self._labeller.header(as_source(video))

    def _streamed(self, windows: Iterator[Window], extractors: Sequence[StepExtractor]) -> Iterator[Segment]:
        stopped: list[BaseException] = []

        def numbered() -> Iterator[tuple[int, Window]]:
            """The timeline starts anew after a break or a dropped window."""
            number, end = 0, None
            try:
                for window in windows:
                    number, end = number + (window.start != end), window.end
                    yield number, window
            except (KeyboardInterrupt, InputError) as error:  # what was seen so far is still labelled
                stopped.append(error)

        for _, unbroken in groupby(numbered(), lambda pair: pair[0]):
            yield from live_segments(self.model, extractors, (frame for _, each in unbroken for frame in _frames(each)))
        if stopped:
            raise stopped[0]

    def _no_single_label(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("This run labels timelines, and has no label for a whole video. Ask for the timeline.")

    predict = predict_many = explain = recording = classify = _no_single_label


def _refuse(window: float | None, threshold: float | None) -> None:
    if window is not None or threshold is not None:
        raise InputError("This run has learnt where segments start and end, so it takes no window or threshold.")


def _frames(window: Window) -> Iterator[Frame]:
    images = () if window.images is None else window.images
    for number, image in enumerate(images):
        yield Frame(window.start + (window.end - window.start) * number / len(images), image.view)
