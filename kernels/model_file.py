"""What a saved classifier holds. A change to these fields needs a new format, and a step from the one before."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from actionfuse.kernels.class_means import ClassMeans
from actionfuse.kernels.kernel import Kernel
from actionfuse.kernels.novelty import Novelty
from actionfuse.kernels.storage import damaged, read_state, write_state

FORMAT = 2
SETTINGS = (
    *("blocks", "kernel", "scaling", "C", "p", "shared", "weighting", "solver", "lp", "tol", "class_weight"),
    *("calibration", "unsure_rate", "memory_gb", "random_state"),
)
FITTED = (
    *("classes_", "columns_", "coefs_", "intercept_", "sharpness_", "weights_", "C_", "objective_", "gap_"),
    *("n_landmarks_", "held_out_", "held_out_score_", "held_out_loss_", "held_out_without_"),
)
OF_A_TABLE = ("n_features_in_", "feature_names_in_")  # scikit-learn sets these only for some kinds of X
KERNEL = ("kind", "columns", "unit_rows", "width", "spread", "centre", "factor", "basis")
NOVELTY = ("factors", "terms", "threshold")
CLASS_MEANS = ("centre", "factor", "means")


def write_model(path: str | Path, model: Any) -> None:
    state = _attributes(model, [*SETTINGS, *FITTED, *(name for name in OF_A_TABLE if hasattr(model, name))])
    if isinstance(model.random_state, np.random.RandomState):
        state["random_state"] = None
    state["kernels_"] = {name: _attributes(kernel, KERNEL) for name, kernel in model.kernels_.items()}
    state["novelty_"] = None
    if model.novelty_ is not None:
        means = {name: _attributes(block, CLASS_MEANS) for name, block in model.novelty_.means.items()}
        state["novelty_"] = _attributes(model.novelty_, NOVELTY) | {"means": means}
    write_state(path, FORMAT, state)


def read_model(path: str | Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The estimator's arguments, and its fitted attributes."""
    version, state = read_state(path, FORMAT)
    try:
        if version == 1:
            state |= {"calibration": "shared", "unsure_rate": None, "held_out_without_": {}, "novelty_": None}
        fitted = _entries(state, [*FITTED, *(name for name in OF_A_TABLE if name in state)])
        fitted["kernels_"] = {name: Kernel(**_entries(kernel, KERNEL)) for name, kernel in state["kernels_"].items()}
        fitted["novelty_"] = None
        if (novelty := state["novelty_"]) is not None:
            means = {name: ClassMeans(**_entries(block, CLASS_MEANS)) for name, block in novelty["means"].items()}
            fitted["novelty_"] = Novelty(means, **_entries(novelty, NOVELTY))
        return _entries(state, SETTINGS), fitted
    except (KeyError, TypeError) as error:
        raise damaged(path) from error


def _attributes(source: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _entries(source: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: source[name] for name in names}
