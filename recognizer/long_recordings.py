"""The recognizer of a run that was trained with task=timeline."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from actionfuse.configs import InputError
from actionfuse.datamodules.decoding import Header
from actionfuse.plumbing.errors import as_input_error, unknown
from actionfuse.plumbing.plugins import load_plugins
from actionfuse.recognizer.prediction import Recognizer
from actionfuse.run_folder.run import Run
from actionfuse.timelines.labelling import Labeller
from actionfuse.timelines.model import TimelineModel
from actionfuse.timelines.segments import Segment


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
        self, video: str | Path, *, window: float | None = None, threshold: float | None = None
    ) -> list[Segment]:
        """By start. Background has the label None, and classes that overlapped in training may overlap here."""
        if window is not None or threshold is not None:
            raise InputError("This run has learnt where segments start and end, so it takes no window or threshold.")
        source = Path(video)
        return self._labeller.label(source, self._labeller.header(source))

    def header(self, video: str | Path) -> Header:
        return self._labeller.header(Path(video))

    def _no_single_label(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("This run labels timelines, and has no label for a whole video. Ask for the timeline.")

    predict = predict_many = explain = recording = classify = _no_single_label
