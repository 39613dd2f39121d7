"""Tables 1 to 3 of Nazir et al. 2019: three networks on the three splits of HMDB-51."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

from actionfuse.configs import InputError
from actionfuse.lightning_module.training import train
from actionfuse.pipeline.hardware import configure
from actionfuse.results.text import percent

SPLITS = (1, 2, 3)
COLUMNS = [(blocks, method) for blocks in ("rgb", "flow", "rgb+flow", "rgb+flow+idt") for method in ("softmax", "mkl")]
# Accuracy in % by COLUMNS, for each split and then the paper's average.
PUBLISHED = {
    "resnet": [
        (49.0, 50.3, 57.7, 63.5, 63.3, 67.5, 67.5, 70.1),
        (48.7, 48.3, 54.6, 59.3, 61.8, 65.0, 67.7, 67.1),
        (49.6, 48.0, 56.5, 61.8, 61.8, 65.8, 65.6, 67.9),
        (49.1, 48.9, 56.3, 61.5, 62.3, 66.1, 66.9, 68.4),
    ],
    "st_resnet": [
        (56.2, 56.6, 58.8, 61.7, 68.0, 67.6, 69.1, 68.3),
        (56.8, 57.1, 59.8, 62.1, 66.0, 65.8, 66.2, 66.3),
        (55.5, 56.4, 59.8, 65.2, 66.3, 67.0, 66.7, 67.1),
        (56.2, 56.7, 59.5, 63.0, 66.8, 66.8, 67.3, 67.2),
    ],
    "t_resnet": [
        (51.3, 53.9, 64.2, 64.9, 67.2, 70.1, 67.9, 71.1),
        (51.5, 53.2, 64.6, 65.0, 68.6, 69.1, 69.4, 69.8),
        (49.9, 51.9, 65.8, 65.2, 68.6, 68.9, 68.8, 69.9),
        (50.9, 53.0, 64.9, 65.0, 68.1, 69.4, 68.7, 70.3),
    ],
}


def run_tables(arguments: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    """The metrics by backbone and split. `output_dir`, if given, holds the nine runs."""
    for argument in arguments:
        if argument.startswith(("backbone=", "data=", "data.split=")):
            raise InputError(f"The tables cover every backbone and split of HMDB-51, so leave out {argument}")
        if argument.startswith("reuse_stages="):
            raise InputError(f"The tables share their stages themselves, so leave out {argument}")
    metrics: dict[str, list[dict[str, Any]]] = {backbone: [] for backbone in PUBLISHED}
    for split in SPLITS:
        two_d = None  # the resnet run comes first, and its stages start the other networks
        for backbone in PUBLISHED:
            config = configure(
                ["recipe=paper", *arguments, "data=hmdb51", f"backbone={backbone}", f"data.split={split}"]
            )
            folder = config.output_dir and str(Path(config.output_dir, f"{backbone}-split{split}"))
            run = train(replace(config, output_dir=folder, reuse_stages=two_d))
            two_d = two_d or str(run.folder)
            metrics[backbone].append(run.metrics)
    return metrics


def describe_tables(metrics: Mapping[str, Sequence[Mapping[str, Any]]]) -> str:
    header = ["split", *(f"{blocks}\n{method}" for blocks, method in COLUMNS)]
    tables = []
    for number, (backbone, published) in enumerate(PUBLISHED.items(), 1):
        ours = [
            [run["accuracy"].get(blocks, {}).get(method) for blocks, method in COLUMNS] for run in metrics[backbone]
        ]
        ours.append([None if None in column else fmean(column) for column in zip(*ours, strict=True)])
        rows = [
            [name, *(f"{percent(value) or '-'} ({figure})" for value, figure in zip(row, figures, strict=True))]
            for name, row, figures in zip((*SPLITS, "mean"), ours, published, strict=True)
        ]
        tables.append(f"Table {number}: {backbone}, accuracy in %, ours (published)\n{tabulate(rows, header)}")
    notes = dict.fromkeys(note for runs in metrics.values() for run in runs for note in run["notes"])
    return "\n\n".join([*tables, *notes])
