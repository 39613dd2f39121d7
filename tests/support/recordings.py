"""Long recordings whose timelines are known."""

import csv

import numpy as np
from videos import encode, sliding

FPS = 20
SPEEDS = {"rise": -1, "sink": 1, None: 0}


def script(seed, seconds, labels=("rise", "sink")):
    """(label, start, end) in random order, with a pause before each, at times that lie on no coarse grid."""
    random, marks, now = np.random.default_rng(seed), [], 0
    order = np.concatenate([random.permutation(labels) for _ in range(seconds)]).tolist()
    while True:
        start = now + random.integers(FPS, 3 * FPS)
        now = start + random.integers(FPS, 3 * FPS)
        if now > seconds * FPS:
            return marks
        marks.append((order[len(marks)], int(start) / FPS, int(now) / FPS))


def film(marks, seconds, seed=0):
    """The left half rises or sinks. The right half stands still, or slides during the marks named "slide"."""
    down, across = np.zeros((2, round(seconds * FPS)))
    for label, start, end in marks:
        (across if label == "slide" else down)[round(start * FPS) : round(end * FPS)] = SPEEDS.get(label, 1)
    (texture,) = sliding([(0, 0)], seed=seed)
    return [
        np.hstack([np.roll(texture[:, :32], y, 0), np.roll(texture[:, 32:], x, 1)])
        for y, x in zip(down.cumsum().astype(int), across.cumsum().astype(int), strict=True)
    ]


def write_recording(path, marks, seconds, seed=0):
    return encode(path, film(marks, seconds, seed), fps=FPS, options={"preset": "ultrafast", "g": "40"})


def write_marks(file, marks, **columns):
    """`marks` and each further column are by the video's path."""
    with file.open("w", newline="") as table:
        rows = [[path, *mark, *(own[path] for own in columns.values())] for path in marks for mark in marks[path]]
        csv.writer(table).writerows([["path", "label", "start", "end", *columns], *rows])
    return file
