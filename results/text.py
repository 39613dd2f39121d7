"""A run's metrics as text."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tabulate import tabulate

METHODS = {"softmax": "softmax", "uniform": "uniform weights", "mkl": "MKL", "held_out": "held-out weights"}
BLOCK_HEADER = ["block", "seconds", "held out without it, %", "in the final model"]
WEAKEST_SHOWN = 3


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.1f}"


def methods_in(metrics: Mapping[str, Any]) -> dict[str, str]:
    return {key: title for key, title in METHODS.items() if any(key in row for row in metrics["accuracy"].values())}


def describe_score(metrics: Mapping[str, Any]) -> str:
    if not metrics["n_test"]:
        return "There are no test videos, so there is no score."
    low, high = map(percent, metrics["interval"])
    lines = [
        f"Final accuracy: {percent(metrics['final'])}% on {metrics['n_test']} test videos (95% interval {low}-{high}); "
        f"calibration error {metrics['calibration_error']:.3f}"
    ]
    recalls = metrics["per_class"]
    chance = (
        f"; always guessing the largest class would score {percent(metrics['chance'])}%" if "chance" in metrics else ""
    )
    lines.append(
        f"Balanced accuracy, in which each class counts alike: {percent(np.mean(list(recalls.values())))}%. "
        f"Chance is {percent(1 / len(recalls))}%{chance}."
    )
    if weakest := [name for name in sorted(recalls, key=recalls.get)[:WEAKEST_SHOWN] if recalls[name] < 1]:
        lines.append("Weakest classes: " + ", ".join(f"{name} ({recalls[name]:.0%} found)" for name in weakest))
    return "\n".join(lines)


def block_rows(metrics: Mapping[str, Any]) -> list[list[str]]:
    """Under BLOCK_HEADER: what each block costs, and what it gives."""
    seconds, without = metrics.get("seconds", {}), metrics.get("held_out_without", {})
    used = metrics.get("blocks_used", metrics["blocks"])
    return [
        [
            block,
            f"{seconds[block]:.1f}" if block in seconds else "",
            percent(without.get(block)),
            "yes" if block in used else "no",
        ]
        for block in metrics["blocks"]
    ]


def describe_results(metrics: Mapping[str, Any]) -> str:
    parts = []
    if metrics["n_test"]:
        methods = methods_in(metrics)
        rows = [[name, *(percent(row.get(key)) for key in methods)] for name, row in metrics["accuracy"].items()]
        parts.append(_table(rows, ["test accuracy, %", *methods.values()]))
    parts.append(_table(block_rows(metrics), BLOCK_HEADER))
    weights = [
        f"Kernel weights, {METHODS[method]}: " + ", ".join(f"{block} {np.mean(w):.2f}" for block, w in by_block.items())
        for method, by_block in metrics["weights"].items()
    ]
    used = "+".join(metrics.get("blocks_used", metrics["blocks"]))
    model = f"Final model: {METHODS[metrics['final_method']]} over {used}, C = {metrics['C']:g}"
    held_out = f"; {percent(metrics['held_out_accuracy'])}% right" if metrics["held_out_accuracy"] is not None else ""
    tuning = f"Tuning: {metrics['held_out']}{held_out}"
    parts.append("\n".join([*weights, model, tuning, describe_score(metrics), *metrics["notes"]]))
    return "\n\n".join(parts)


def _table(rows: list[list[str]], header: list[str]) -> str:
    return tabulate(rows, header, disable_numparse=True, colalign=["left"] + ["right"] * (len(header) - 1))


def describe_damage(damage: Mapping[str, str]) -> str:
    lines = [f"\n  {name}: {phrase}" for name, phrase in sorted(damage.items()) if phrase]
    return f"{len(lines)} damaged video{'s are' if len(lines) > 1 else ' is'} used as far as possible:{''.join(lines)}"


def describe_left_out(left_out: Mapping[str, str]) -> str:
    listed = "".join(f"\n  {name}: {reason}" for name, reason in sorted(left_out.items()))
    return f"{len(left_out)} unreadable video{'s are' if len(left_out) > 1 else ' is'} left out:{listed}"
