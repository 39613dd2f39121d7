"""A run's scored videos, by what they are and what they were taken for."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from actionfuse.plumbing.files import read_arrays
from actionfuse.run_folder.run import Run

LARGEST_MATRIX = 60
MOST_CONFUSED = 14


class Cell(NamedTuple):
    truth: int
    guess: int
    videos: list[tuple[str, float]]  # each id with the probability of the guess, the surest first


def read_cells(run: Run) -> list[Cell]:
    """The cells of the confusion matrix that hold videos: mistakes first, and the fullest of them first."""
    scores = read_arrays(run.scores_file)
    truth, probabilities = np.searchsorted(run.record.classes, scores["labels"]), scores["probabilities"]
    videos = defaultdict(list)
    for row in np.argsort(-probabilities.max(1), kind="stable"):
        guess = int(probabilities[row].argmax())
        videos[int(truth[row]), guess].append((str(scores["ids"][row]), float(probabilities[row, guess])))
    cells = [Cell(*place, members) for place, members in videos.items()]
    return sorted(cells, key=lambda cell: (cell.truth == cell.guess, -len(cell.videos)))


def matrix_classes(cells: list[Cell], classes: int) -> list[int]:
    """All, or where they would not fit a page, those of the fullest cells of mistakes."""
    if classes <= LARGEST_MATRIX:
        return list(range(classes))
    confused = dict.fromkeys(index for cell in cells if cell.truth != cell.guess for index in cell[:2])
    return sorted(list(confused)[:MOST_CONFUSED])


def videos_shown(cells: list[Cell], room: int) -> list[int]:
    """How many of each cell's videos: mistakes before right answers, and every cell's first before any one's second."""
    places = [(cell.truth == cell.guess, rank, at) for at, cell in enumerate(cells) for rank in range(len(cell.videos))]
    return np.bincount([at for *_, at in sorted(places)[:room]], minlength=len(cells)).tolist()
