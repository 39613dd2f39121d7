"""The timeline of frames that may never end: each segment once it is over, in constant memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from actionfuse.datamodules.decoding import Frame
from actionfuse.datamodules.steps import RATE, steps_of
from actionfuse.extractors.base import Outputs
from actionfuse.extractors.feature_cache import checked
from actionfuse.extractors.steps import Cuts, StepExtractor
from actionfuse.timelines.model import Span, TimelineModel
from actionfuse.timelines.segments import Segment

# In steps: those that are described together, the latest that are left undecided, and the decided that still count.
CHUNK, UNDECIDED, REMEMBERED = 25, 15, 300


def live_segments(
    model: TimelineModel, extractors: Sequence[StepExtractor], frames: Iterable[Frame]
) -> Iterator[Segment]:
    """In the frames' own times."""
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        return
    steps = steps_of(chain([first], frames), first.time)

    def chunks() -> Iterator[Outputs]:
        while chunk := list(islice(steps, CHUNK)):
            outputs = (each.extract_steps(chunk) for each in (Cuts(), *extractors))
            yield checked({name: rows for own in outputs for name, rows in own.items()}, "this stream")

    for span in _joined(_decided(model, chunks())):
        start, end = (round(first.time + step / RATE, 3) for step in span[:2])
        yield Segment(start, end, span.label, span.probability)


def _decided(model: TimelineModel, chunks: Iterable[Outputs]) -> Iterator[list[Span]]:
    """The spans of one run of steps after another. Decoding sees some steps before and after them."""
    held = [np.zeros((0, len(track.states)), np.float32) for track in model.tracks]
    seen = done = 0
    for views in chain(model.context.batches(chunks, live=True), [None]):
        if views is not None:
            kept = seen - done + REMEMBERED
            held = [np.vstack([old[-kept:], t.probabilities(views)]) for old, t in zip(held, model.tracks, strict=True)]
            seen += len(next(iter(views.values())))
        if (end := seen if views is None else seen - UNDECIDED) > done:
            new = slice(len(held[0]) - (seen - done), len(held[0]) - (seen - end))
            paths = [track.decode(own)[new] for track, own in zip(model.tracks, held, strict=True)]
            spans = model.spans(paths, [own[new] for own in held])
            yield [span._replace(first=span.first + done, end=span.end + done) for span in spans]
            done = end


def _joined(parts: Iterable[list[Span]]) -> Iterator[Span]:
    """A span that reaches the end of its part may go on in the next."""
    going: dict[str | None, Span] = {}
    for spans in parts:
        for at, span in enumerate(spans):
            if (old := going.get(span.label)) and old.end == span.first:
                total = old.probability * (old.end - old.first) + span.probability * (span.end - span.first)
                spans[at] = Span(going.pop(span.label).first, span.end, span.label, total / (span.end - old.first))
        end = max(span.end for span in spans)
        yield from going.values()
        yield from sorted((span for span in spans if span.end < end), key=lambda span: span.end)
        going = {span.label: span for span in spans if span.end == end}
    yield from going.values()
