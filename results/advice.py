"""What to do next with a run, each with its command."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from actionfuse.results.commands import on_run, refit_command, train_command
from actionfuse.results.text import counted, is_tuned, listed, percent, weakest_classes
from actionfuse.run_folder.run import Run

SMALL_GAIN = 0.02
NEARLY_ALL = 0.98


class Step(NamedTuple):
    topic: str
    title: str
    text: str
    commands: tuple[tuple[str, str | None], ...] = ()  # what each is for, and the command if there is one


def next_steps(run: Run) -> list[Step]:
    metrics = run.metrics
    again = "After adding videos, train again with the same settings:", train_command(run)
    steps = [_labels(run, metrics), _classes(metrics, again), _more_videos(metrics, again), _blocks(run, metrics)]
    return [step._replace(commands=tuple(pair for pair in step.commands if pair[1])) for step in steps if step]


def _labels(run: Run, metrics: Mapping[str, Any]) -> Step:
    found = metrics.get("labels_to_check")
    if not found or not found["checked"]:
        text = "A wrong label shows when a model that has not seen the video contradicts it."
    elif found["count"]:
        text = (
            f"A model that had not seen them contradicts the labels of {found['count']} of {found['checked']} training "
            "videos. Many may be its own mistakes. The labels that it finds least likely are shown here."
        )
    else:
        text = (
            f"A model that had not seen them agrees with the labels of all {found['checked']} videos it was tried on."
        )
    return Step(
        "labels", "Check labels", text, (("To list the doubtful labels of all videos:", on_run("review", run)),)
    )


def _classes(metrics: Mapping[str, Any], again: tuple[str, str | None]) -> Step | None:
    if not (weakest := weakest_classes(metrics)):
        return None
    source = "test" if metrics["n_test"] else "held-out"
    text = f"On {source} videos these do worst: {weakest}. Prefer new people and places to more cuts of the same."
    return Step("classes", "Add videos of the weakest classes", text, (again,))


def _more_videos(metrics: Mapping[str, Any], again: tuple[str, str | None]) -> Step:
    curve = metrics.get("learning_curve", {"blocks": [], "points": []})
    if len(curve["points"]) < 2:
        if curve["blocks"] or not is_tuned(metrics):
            text = "Very likely: there are too few even to measure it."
        else:
            text = "This was not measured. It needs a block that is not fine-tuned."
        return Step("curve", "Would more videos help?", text, (again,))
    half, whole = curve["points"][-2:]
    gain, doubt = whole["accuracy"] - half["accuracy"], 2 * half["error"]
    lead = whole["accuracy"] - max(point["accuracy"] for point in curve["points"][:-1])
    if whole["accuracy"] >= NEARLY_ALL:
        verdict = "Hardly, unless they show new people or places: little is left to gain."
    elif gain >= doubt / 2 and lead >= SMALL_GAIN:
        verdict = "Yes." if gain >= doubt else "Probably."
    elif gain + doubt < 2 * SMALL_GAIN:
        verdict = "Probably little, if they are like the present ones."
    else:
        verdict = "The held-out videos are too few, or too alike, to tell."
    only = f" Only {listed(curve['blocks'])} took part." if set(curve["blocks"]) != set(metrics["blocks"]) else ""
    text = (
        f"{verdict} Going from {half['samples']} to {counted(whole['samples'], 'training video')} took the held-out "
        f"accuracy from {percent(half['accuracy'])}% to {percent(whole['accuracy'])}%, "
        f"give or take {percent(doubt)} points.{only}"
    )
    return Step("curve", "Would more videos help?", text, (again,))


def _blocks(run: Run, metrics: Mapping[str, Any]) -> Step | None:
    blocks, seconds, title = metrics["blocks"], metrics.get("seconds", {}), "Drop blocks that cost more than they give"
    used, without = metrics.get("blocks_used", blocks), metrics.get("held_out_without", {})

    def took(names: list[str]) -> str:
        return f" ({sum(seconds[name] for name in names):.0f} s)" if set(names) <= set(seconds) else ""

    if unused := [block for block in blocks if block not in used]:
        text = f"The final model does without {listed(unused)}{took(unused)}, so prediction already skips that work."
        return Step("blocks", title, text, (("To skip it in training too:", train_command(run, used)),))
    idle = [block for block in without if without[block] >= metrics["held_out_accuracy"]] if is_tuned(metrics) else []
    if not idle:
        return None
    # Two blocks may each be needless only because the other is there.
    block = max(idle, key=lambda name: seconds.get(name, 0))
    text = (
        f"Without {block}{took([block])}, {percent(without[block])}% of the held-out videos are right, "
        f"and with it {percent(metrics['held_out_accuracy'])}%."
    )
    command = refit_command(run, [name for name in blocks if name != block])
    return Step("blocks", title, text, (("To try a model without it, from the stored features:", command),))
