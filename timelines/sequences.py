"""Decoding in time: the likeliest run of segments, given how long each state lasts and what follows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import norm

from actionfuse.plumbing.compiled import compiled

UNKNOWN = -1
LONGEST = 150  # steps; past this, a segment has the same chance to end at every step
USUAL_SPREAD, USUAL_WEIGHT = 0.8, 3  # of the logarithm of a duration, and how many segments that guess counts for
UNSEEN_ORDER = 0.1  # what an order counts that the training recordings never show
IMPOSSIBLE = -1e30


def runs(states: np.ndarray) -> list[tuple[int, int, int]]:
    """(start, end, state) of each stretch of equal values."""
    starts = np.flatnonzero(np.r_[len(states) > 0, states[1:] != states[:-1]]).tolist()
    return [(start, end, int(states[start])) for start, end in zip(starts, [*starts[1:], len(states)], strict=False)]


@dataclass(frozen=True)
class Habits:
    """A semi-Markov model. All are logarithms of probabilities."""

    order: np.ndarray  # (states, states): that the column's state follows the row's
    lasts: np.ndarray  # (states, LONGEST): that a segment takes 1, 2, ... steps
    outlasts: np.ndarray  # the same, for at least so many steps
    goes_on: np.ndarray  # (states,): that a segment past LONGEST takes one more

    @classmethod
    def learnt(cls, sequences: Sequence[np.ndarray], states: int) -> Self:
        """From the state of each step of each recording, which may be UNKNOWN."""
        counts = np.full((states, states), UNSEEN_ORDER)
        lengths: list[list[int]] = [[] for _ in range(states)]
        for sequence in sequences:
            known = [run for run in runs(sequence) if run[2] != UNKNOWN]
            order = np.array([state for *_, state in known], int)
            np.add.at(counts, (order[:-1], order[1:]), 1)
            for start, end, state in known:
                lengths[state].append(end - start)
        np.fill_diagonal(counts, 1e-30)
        logs = [np.log(each or [1]) for each in lengths]
        centre = np.array([each.mean() for each in logs])[:, None]
        variance = [
            (each.var() * len(each) + USUAL_SPREAD**2 * USUAL_WEIGHT) / (len(each) + USUAL_WEIGHT) for each in logs
        ]
        spread, steps = np.sqrt(variance)[:, None], np.log(np.arange(1, LONGEST + 1))
        lasts = norm.logpdf(steps, centre, spread) - steps
        outlasts = norm.logsf(np.log(np.arange(LONGEST) + 0.5), centre, spread)
        # The tail keeps the probability that the log-normal law gives it.
        goes_on = np.log1p(-np.exp(np.minimum(lasts[:, -1] - outlasts[:, -1], -1e-3)))
        return cls(np.log(counts / counts.sum(1, keepdims=True)), lasts, outlasts, goes_on)

    def decode(self, evidence: np.ndarray) -> np.ndarray:
        """The state of each step, from (steps, states) log-likelihoods."""
        return _viterbi(evidence.astype(np.float32, copy=False), self.order, self.lasts, self.outlasts, self.goes_on)


@compiled
def _viterbi(
    evidence: np.ndarray,
    order: np.ndarray,
    lasts: np.ndarray,
    outlasts: np.ndarray,
    goes_on: np.ndarray,
) -> np.ndarray:
    """The recording cuts its first and last segment short, so those only have to last at least as long as they show."""
    steps, states = evidence.shape
    longest = lasts.shape[1]
    starts, before = np.zeros((steps, states), np.int32), np.zeros((steps + 1, states), np.int16)
    # By its first step, in a ring: the best score before a segment, less the state's evidence so far.
    opened = np.zeros((states, longest))
    total, closed = np.zeros(states), np.zeros(states)
    long_score, long_start = np.full(states, IMPOSSIBLE), np.zeros(states, np.int32)
    for step in range(steps):
        for state in range(states):
            total[state] += evidence[step, state]
            long_score[state] += goes_on[state]
            if step >= longest - 1:
                first = step - longest + 1
                score = opened[state, first % longest] + outlasts[state, -1]
                if score > long_score[state]:
                    long_score[state], long_start[state] = score, first
            best, start = long_score[state], long_start[state]
            if step < steps - 1 and start > 0:
                best += lasts[state, -1] - outlasts[state, -1]
            for first in range(max(0, step - longest + 2), step + 1):
                law = outlasts if first == 0 or step == steps - 1 else lasts
                score = opened[state, first % longest] + law[state, step - first]
                if score > best:
                    best, start = score, first
            closed[state], starts[step, state] = best + total[state], start
        if step < steps - 1:
            for state in range(states):
                best = IMPOSSIBLE
                for other in range(states):
                    score = closed[other] + order[other, state]
                    if other != state and score > best:
                        best, before[step + 1, state] = score, other
                opened[state, (step + 1) % longest] = best - total[state]
    path, end, state = np.empty(steps, np.int16), steps, int(np.argmax(closed))
    while end > 0:
        start = starts[end - 1, state]
        path[start:end] = state
        end, state = start, before[start, state]
    return path
