"""A run's metrics in plain words, for the terminal and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

METHODS = {"softmax": "softmax", "uniform": "uniform weights", "mkl": "MKL", "held_out": "held-out weights"}
METHOD_MEANINGS = {
    "softmax": "each block answers alone, and the answers are averaged",
    "uniform": "one classifier in which all blocks count alike",
    "mkl": "multiple kernel learning: the blocks' weights are learnt with the classifier",
    "held_out": "the blocks' weights are those that do best on held-out videos",
}
BLOCK_MEANINGS = {
    "xclip": "what a pretrained video model sees",
    "dinov2": "what a pretrained image model sees",
    "idt": "the paths of moving points (dense trajectories)",
    "speeds": "how fast things move, and which way",
    "rgb": "a network on the frames",
    "flow": "a network on the motion between frames",
}
BLOCK_HEADER = ["block", "seconds", "held out without it, %", "in the final model"]
WEAKEST_SHOWN = 3
FEW_TEST_VIDEOS = 30

Metrics = Mapping[str, Any]


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.1f}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def methods_in(metrics: Metrics) -> dict[str, str]:
    return {key: title for key, title in METHODS.items() if any(key in row for row in metrics["accuracy"].values())}


def balanced_accuracy(metrics: Metrics) -> float:
    """Format 1 did not store it."""
    return float(np.mean(list(metrics["per_class"].values())))


def is_tuned(metrics: Metrics) -> bool:
    """Every format has this only in the classifier's own sentence."""
    return "nothing was tuned" not in metrics["held_out"]


def recalls(metrics: Metrics) -> dict[str, float]:
    """The share of each class that was found: among the test videos, or with none, among the held-out ones."""
    return metrics.get("per_class") or metrics.get("held_out_per_class", {})


def weakest_classes(metrics: Metrics) -> str:
    found, sizes = recalls(metrics), metrics.get("n_train_per_class", {})
    learnt = {name: f", {counted(size, 'training video')}" for name, size in sizes.items()}
    weakest = [name for name in sorted(found, key=found.__getitem__)[:WEAKEST_SHOWN] if found[name] < 1]
    return ", ".join(f"{name} ({found[name]:.0%} found{learnt.get(name, '')})" for name in weakest)


def describe_score(metrics: Metrics) -> str:
    return "\n".join(score_lines(metrics))


def score_lines(metrics: Metrics) -> list[str]:
    if not metrics["n_test"]:
        return ["There are no test videos, so there is no score."]
    low, high = map(percent, metrics["interval"])
    even = 1 / len(metrics["per_class"])
    chance, guessing = percent(even), percent(metrics.get("chance", even))
    largest = f"; always guessing the largest class would score {guessing}%" * (guessing != chance)
    gap = counted(round(100 * metrics["calibration_error"]), "percentage point")
    lines = [
        f"Final accuracy: {percent(metrics['final'])}% on {counted(metrics['n_test'], 'test video')}. "
        f"On more videos like these, expect {low} to {high}% (95% interval).",
        f"Balanced accuracy, in which each class counts alike: {percent(balanced_accuracy(metrics))}%. "
        f"Chance is {chance}%{largest}.",
        f"The probability given with a label is typically {gap} away "
        "from how often such labels are right (calibration error).",
    ]
    if weakest := weakest_classes(metrics):
        lines.append(f"Weakest classes: {weakest}")
    return lines


def warnings(metrics: Metrics) -> list[str]:
    """Reasons to doubt the score, and then the run's notes."""
    found = []
    if count := metrics["n_test"]:
        if metrics["interval"][0] <= metrics.get("chance", 1 / len(metrics["per_class"])):
            found.append("These test videos do not show that the model is better than guessing.")
        if count < FEW_TEST_VIDEOS:
            found.append(f"The score is rough: each test video counts for {100 / count:.0f} points.")
        if untested := [name for name in metrics.get("n_train_per_class", ()) if name not in metrics["per_class"]]:
            names = listed(untested if len(untested) < 7 else [*untested[:5], f"{len(untested) - 5} more classes"])
            found.append(f"The score says nothing about {names}, of which there are no test videos.")
    return [*found, *metrics["notes"]]


def describe_tuning(metrics: Metrics) -> str:
    count = int(metrics["held_out"].split()[0])
    if not is_tuned(metrics):
        return (
            f"Only {counted(count, 'video')} could be held out from training to try settings on. "
            "That is too few, so nothing was tuned and the probabilities are rough."
        )
    return (
        f"Settings were chosen on {count} held-out videos: training videos, each labelled by a model fitted "
        f"without it. {percent(metrics['held_out_accuracy'])}% of them were right."
    )


def describe_model(metrics: Metrics) -> str:
    used = metrics.get("blocks_used", metrics["blocks"])
    method = metrics["final_method"]
    untuned = ", left at their defaults" * (method == "held_out" and not is_tuned(metrics))
    way = f" with {METHODS[method]}{untuned}" if len(used) > 1 else ""
    return f"Final model: a support vector machine (C = {metrics['C']:g}) on {listed(used)}{way}."


def learnt_weights(metrics: Metrics) -> dict[str, dict[str, list[float]]]:
    """By method and block: one weight for all classes, or one for each. Weights that nothing chose are left out."""
    found = {}
    for method, by_block in metrics["weights"].items():
        if len(by_block) > 1 and (method != "held_out" or is_tuned(metrics)):
            shared = all(np.ptp(values) == 0 for values in by_block.values())
            found[method] = {block: values[:1] if shared else values for block, values in by_block.items()}
    return found


def describe_weights(metrics: Metrics) -> list[str]:
    lines = []
    for method, by_block in learnt_weights(metrics).items():
        means = ", ".join(f"{block} {np.mean(values):.2f}" for block, values in by_block.items())
        scope = "the mean over the classes" if max(map(len, by_block.values())) > 1 else "one set for all classes"
        lines.append(f"Kernel weights, {METHODS[method]}: {means} (how much each block counts; {scope})")
    return lines


def block_meanings(metrics: Metrics) -> dict[str, str]:
    return {block: BLOCK_MEANINGS[block] for block in metrics["blocks"] if block in BLOCK_MEANINGS}


def block_rows(metrics: Metrics) -> list[list[str]]:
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


def describe_results(metrics: Metrics) -> str:
    """The details come first, since a terminal shows the end."""
    meanings = block_meanings(metrics)
    blocks = [[*row, meanings.get(row[0], "")] for row in block_rows(metrics)]
    parts = [f"A block is one way of describing a video.\n{table(blocks, [*BLOCK_HEADER, 'what it is'], last='left')}"]
    if metrics["n_test"]:
        methods = methods_in(metrics)
        rows = [[name, *(percent(row.get(key)) for key in methods), ""] for name, row in metrics["accuracy"].items()]
        rows[-1][-1] = f"<- final model: {METHODS[metrics['final_method']]}"
        parts.append(table(rows, ["test accuracy, %", *methods.values(), ""], last="left"))
        parts.append("\n".join(f"  {title}: {METHOD_MEANINGS[key]}" for key, title in methods.items()))
    parts.append("\n".join([describe_model(metrics), *describe_weights(metrics), describe_tuning(metrics)]))
    parts.append("\n".join([*score_lines(metrics), *warnings(metrics)]))
    return "\n\n".join(parts)


def table(rows: list[list[str]], header: list[str], last: str = "right") -> str:
    return tabulate(rows, header, disable_numparse=True, colalign=["left", *["right"] * (len(header) - 2), last])


def describe_damage(damage: Mapping[str, str]) -> str:
    lines = [f"\n  {name}: {phrase}" for name, phrase in sorted(damage.items()) if phrase]
    return f"{len(lines)} damaged video{'s are' if len(lines) > 1 else ' is'} used as far as possible:{''.join(lines)}"


def describe_left_out(left_out: Mapping[str, str]) -> str:
    listed = "".join(f"\n  {name}: {reason}" for name, reason in sorted(left_out.items()))
    return f"{len(left_out)} unreadable video{'s are' if len(left_out) > 1 else ' is'} left out:{listed}"
