"""The sketches of a run's videos, by which copies of them are known later."""

import numpy as np

from actionfuse.datamodules.sketch import Sketch, Sketches
from actionfuse.plumbing.files import naming_damage, read_arrays, write_arrays
from actionfuse.run_folder.run import Run


def write_sketches(run: Run, sketches: Sketches) -> None:
    names = next(iter(sketches.values()))
    stacked = {name: np.stack([sketch[name] for sketch in sketches.values()]) for name in names}
    write_arrays(run.sketches_file, {"ids": list(sketches), **stacked})


def read_sketches(run: Run) -> dict[str, Sketch]:
    """By id. A run of format 1 has none."""
    if not run.sketches_file.exists():
        return {}
    with naming_damage(run.sketches_file):
        arrays = read_arrays(run.sketches_file)
        ids = arrays.pop("ids").tolist()
    return {name: {key: values[row] for key, values in arrays.items()} for row, name in enumerate(ids)}
