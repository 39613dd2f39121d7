"""report.html: one self-contained page about a run."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from actionfuse.plumbing.files import read_arrays, read_json, write_bytes
from actionfuse.results import text
from actionfuse.run_folder.run import Run

MISTAKES_SHOWN = 12
LARGEST_MATRIX = 120


def write_report(run: Run) -> None:
    metrics, classes, scores = run.metrics, run.record.classes, read_arrays(run.scores_file)
    probabilities = scores["probabilities"]
    truth, guess = np.searchsorted(classes, scores["labels"]), probabilities.argmax(1)
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (truth, guess), 1)
    pictures = read_json(run.pictures_file)
    wrong = [row for row in np.argsort(-probabilities.max(1)) if truth[row] != guess[row]]
    mistakes = [
        {
            "id": scores["ids"][row],
            "truth": classes[truth[row]],
            "guess": classes[guess[row]],
            "probability": probabilities[row].max(),
            "picture": pictures["strips"][scores["ids"][row]],
        }
        for row in wrong[:MISTAKES_SHOWN]
    ]
    history = read_json(run.history_file) if run.history_file.exists() else {}
    template = jinja2.Template(
        Path(__file__).with_name("report.html").read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = template.render(
        config=run.config,
        record=run.record,
        metrics=metrics,
        methods=text.methods_in(metrics),
        method_titles=text.METHODS,
        summary=text.describe_score(metrics),
        percent=text.percent,
        block_header=text.BLOCK_HEADER,
        block_rows=text.block_rows(metrics),
        confusion=confusion.tolist(),
        show_matrix=len(classes) <= LARGEST_MATRIX,
        weights={method: _per_class(by_block, len(classes)) for method, by_block in metrics["weights"].items()},
        charts=[
            _chart(stage, epochs, kind) for stage, epochs in history.items() if epochs for kind in ("loss", "accuracy")
        ],
        mistakes=mistakes,
        trajectories=pictures["trajectories"],
    )
    write_bytes(run.report_file, page.encode(errors="replace"))


def _per_class(weights: dict[str, list[float]], classes: int) -> dict[str, list[float]]:
    return {block: np.broadcast_to(values, classes).tolist() for block, values in weights.items()}


def _chart(stage: str, epochs: list[dict[str, float]], kind: str) -> dict[str, Any]:
    """Lines in a 100 x 100 box."""
    names = sorted({name for epoch in epochs for name in epoch if name.endswith(kind)})
    top = (
        1.0 if kind == "accuracy" else max((epoch.get(name, 0) for epoch in epochs for name in names), default=0) or 1.0
    )
    lines = {
        name.removesuffix(f"_{kind}").replace("_", " "): [
            (100 * (index + 1) / len(epochs), 100 - 100 * epoch[name] / top)
            for index, epoch in enumerate(epochs)
            if name in epoch
        ]
        for name in names
    }
    return {"title": f"{stage}: {kind}", "top": top, "epochs": len(epochs), "lines": lines}
