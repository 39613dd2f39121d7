"""Line charts with scales, as the coordinates that the report draws."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

WIDTH, HEIGHT = 280, 150


class Chart(NamedTuple):
    title: str
    x_title: str
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    lines: dict[str, list[tuple[float, float]]]


def learning_chart(points: Sequence[Mapping[str, Any]]) -> Chart:
    line = [(point["samples"], 100 * point["accuracy"]) for point in points]
    return _chart("Right on held-out videos, %", "training videos", {"": line}, 100)


def training_charts(history: Mapping[str, Sequence[Mapping[str, float]]]) -> list[Chart]:
    charts = []
    for stage, epochs in history.items():
        for kind, unit, factor in (("loss", "", 1), ("accuracy", ", %", 100)):
            lines: dict[str, list[tuple[float, float]]] = {}
            for number, epoch in enumerate(epochs, 1):
                for name, value in epoch.items():
                    if name.endswith(kind) and np.isfinite(value):
                        lines.setdefault(name, []).append((number, factor * value))
            if lines:
                top = 100 if unit else max(y for line in lines.values() for _, y in line) or 1
                charts.append(_chart(f"Stage {stage}: {kind}{unit}", "epoch", lines, top))
    return charts


def _chart(title: str, x_title: str, lines: Mapping[str, Sequence[tuple[float, float]]], top: float) -> Chart:
    xs, ys = _ticks(max(x for line in lines.values() for x, _ in line), least_step=1), _ticks(top)

    def placed(x: float, y: float) -> tuple[float, float]:
        return round(WIDTH * x / xs[-1], 1), round(HEIGHT * (1 - y / ys[-1]), 1)

    x_ticks, y_ticks = {f"{x:g}": placed(x, 0)[0] for x in xs}, {f"{y:g}": placed(0, y)[1] for y in ys}
    return Chart(title, x_title, x_ticks, y_ticks, {name: [placed(*p) for p in line] for name, line in lines.items()})


def _ticks(top: float, least_step: float = 0) -> list[float]:
    """At most six round steps from 0 that reach `top`."""
    steps = 10.0 ** np.floor(np.log10(top / 6)) * np.array([1, 2, 5, 10])
    step = max(least_step, steps[steps * 6 >= top].min())
    return (step * np.arange(np.ceil(top / step) + 1)).tolist()
