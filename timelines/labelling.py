"""The timeline of a new recording, on all cores and in memory that does not grow with its length."""

import logging
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np

from actionfuse.datamodules.decoding import Header, Source, UnreadableVideo, check_span, name_of, read_header
from actionfuse.datamodules.isolation import Workers
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.steps import PIECE
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.base import FEATURES, Extractor, Outputs
from actionfuse.extractors.feature_cache import MOST_THREADS, checked
from actionfuse.extractors.step_cache import count_pieces, describe_piece, shared
from actionfuse.extractors.steps import CUTS, Cuts, StepExtractor
from actionfuse.plumbing.progress import progress_bar
from actionfuse.plumbing.sharing import Rank
from actionfuse.timelines.features import WINDOW, filled, window_of
from actionfuse.timelines.model import TimelineModel
from actionfuse.timelines.segments import Segment, windows

PATIENCE = 5  # seconds before there is a progress bar

log = logging.getLogger(__name__)


class Labeller:
    """`extractors` are loaded. Its processes live as long as it does, and threads that call it take turns."""

    def __init__(self, model: TimelineModel, extractors: Sequence[Extractor], settings: StoreSettings) -> None:
        self.model, self.settings = model, settings
        self._of_steps = [Cuts(), *(each for each in extractors if isinstance(each, StepExtractor))]
        self._of_windows = [each for each in extractors if not isinstance(each, StepExtractor)]
        self._count = min(MOST_THREADS, Rank().cores)
        self._workers, self._threads = Workers(), ThreadPoolExecutor(self._count)
        self._turn, self._extracting = threading.Lock(), threading.Lock()

    def header(self, source: Source, fps: float | None = None) -> Header:
        """`fps` is the rate of an array or a folder, by default the run's."""
        if isinstance(source, np.ndarray):
            return read_header(source, fps or self.settings.fps)
        return self._threads.submit(self._workers.run, read_header, source, fps or self.settings.fps).result()

    def label(self, source: Source, header: Header) -> list[Segment]:
        check_span(source, header.seconds)
        with self._turn, shared(self._of_steps, min(self._count, count_pieces(header))):
            return self.model.label(self._chunks(source, header), 0.0, header.seconds)

    def _chunks(self, source: Source, header: Header) -> Iterator[Outputs]:
        count, damage = count_pieces(header), ""
        spans = windows(header.seconds, WINDOW) if self._of_windows else []
        pending: deque[Future[tuple[Outputs, str]]] = deque()
        last: Outputs = {}
        try:
            with progress_bar("Labelling", count, delay=PATIENCE, leave=False) as bar:
                for number in range(count):
                    for ahead in range(number + len(pending), min(count, number + 2 * self._count)):
                        pending.append(self._threads.submit(self._piece, source, header, ahead, spans))
                    chunk, said = pending.popleft().result()
                    # Where the picture stands still for a whole piece, its windows go on as they were.
                    last = {name: rows[[-1] * len(chunk[CUTS])] for name, rows in last.items()} | chunk
                    if any(FEATURES + block not in last for block in self.model.blocks):
                        raise UnreadableVideo(source, f"no window of {WINDOW} s at its start has two frames")
                    damage = max(damage, said)
                    yield last
                    bar.update()
        finally:
            for future in pending:
                future.cancel()
        if damage:
            log.warning("%s: %s", name_of(source), damage)

    def _piece(
        self, source: Source, header: Header, number: int, spans: Sequence[tuple[float, float]]
    ) -> tuple[Outputs, str]:
        described = describe_piece(self._of_steps, source, header, number, self._workers)
        chunk = {name: rows for outputs, _ in described for name, rows in outputs.items()}
        if spans:
            steps = number * PIECE + np.arange(len(chunk[CUTS]))
            own, which = np.unique(window_of(steps, len(spans)), return_inverse=True)
            found = [self._window(source, header, *spans[at]) for at in own]
            if any(found):
                rows = [found[at] for at in filled([at if outputs else None for at, outputs in enumerate(found)])]
                chunk |= {name: np.stack([row[name] for row in rows])[which] for name in rows[0]}
        return chunk, described[0][1]["damage"]

    def _window(self, source: Source, header: Header, start: float, end: float) -> Outputs:
        """Nothing, if it has too few frames."""
        recording = Recording(source, self.settings, start=start, end=end, header=header)
        outputs: Outputs = {}
        try:
            recording.compute_apart({part for each in self._of_windows for part in each.parts}, self._workers)
            for extractor in self._of_windows:
                with nullcontext() if extractor.parallel else self._extracting:
                    outputs |= extractor.extract(recording)
        except UnreadableVideo:
            return {}
        return checked(outputs, "this video")
