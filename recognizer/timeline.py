"""A long video as labelled segments."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from actionfuse.timelines.segments import Segment


def merged(segments: Sequence[Segment]) -> list[Segment]:
    runs = [list(run) for _, run in groupby(segments, lambda segment: segment.label)]
    return [
        Segment(run[0].start, run[-1].end, run[0].label, float(np.mean([s.probability for s in run]))) for run in runs
    ]
