"""A run's metrics as text."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tabulate import tabulate

METHODS = {"softmax": "softmax", "uniform": "uniform weights", "mkl": "MKL", "held_out": "held-out weights"}


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.1f}"


def methods_in(metrics: Mapping[str, Any]) -> dict[str, str]:
    return {key: title for key, title in METHODS.items() if any(key in row for row in metrics["accuracy"].values())}


def describe_score(metrics: Mapping[str, Any]) -> str:
    if not metrics["n_test"]:
        return "There are no test videos, so there is no score."
    low, high = map(percent, metrics["interval"])
    return (
        f"Final accuracy: {percent(metrics['final'])}% on {metrics['n_test']} test videos (95% interval {low}-{high}); "
        f"calibration error {metrics['calibration_error']:.3f}"
    )


def describe_results(metrics: Mapping[str, Any]) -> str:
    parts = []
    if metrics["n_test"]:
        methods = methods_in(metrics)
        rows = [[name, *(percent(row.get(key)) for key in methods)] for name, row in metrics["accuracy"].items()]
        header = ["test accuracy, %", *methods.values()]
        parts.append(tabulate(rows, header, disable_numparse=True, colalign=["left"] + ["right"] * len(methods)))
    weights = [
        f"Kernel weights, {METHODS[method]}: " + ", ".join(f"{block} {np.mean(w):.2f}" for block, w in by_block.items())
        for method, by_block in metrics["weights"].items()
    ]
    model = f"Final model: {METHODS[metrics['final_method']]} over {'+'.join(metrics['blocks'])}, C = {metrics['C']:g}"
    parts.append(
        "\n".join([*weights, model, f"Tuning: {metrics['held_out']}", describe_score(metrics), *metrics["notes"]])
    )
    return "\n\n".join(parts)


def describe_left_out(left_out: Mapping[str, str]) -> str:
    listed = "".join(f"\n  {name}: {reason}" for name, reason in sorted(left_out.items()))
    return f"{len(left_out)} unreadable video{'s are' if len(left_out) > 1 else ' is'} left out:{listed}"
