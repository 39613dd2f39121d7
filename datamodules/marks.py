"""A timeline's segments on the millisecond grid that annotation tools keep."""

from typing import NamedTuple, Protocol


class Segment(Protocol):
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...
    @property
    def label(self) -> str | None: ...
    @property
    def probability(self) -> float: ...


class Mark(NamedTuple):
    start: int  # milliseconds
    end: int
    label: str  # empty for background
    probability: float

    @classmethod
    def of(cls, segment: Segment) -> Mark:
        start = round(1000 * float(segment.start))
        end = max(start + 1, round(1000 * float(segment.end)))
        return cls(start, end, segment.label or "", round(float(segment.probability), 4))


def lanes(marks: list[Mark], gap: int = 0) -> list[list[Mark]]:
    """The fewest rows in which marks, sorted by start, are at least `gap` apart."""
    rows: list[list[Mark]] = []
    for mark in marks:
        if free := next((row for row in rows if row[-1].end + gap <= mark.start), None):
            free.append(mark)
        else:
            rows.append([mark])
    return rows
