"""From a run's exported features to its classifier and the table of every block and fusion."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from actionfuse.configs import InputError, MKLConfig
from actionfuse.datamodules.sketch import sketch_vector
from actionfuse.fusion.final_model import fit_final
from actionfuse.fusion.fitting import Fitter, group_folds
from actionfuse.fusion.review import findings
from actionfuse.kernels import MKLClassifier, check_solver
from actionfuse.plumbing.errors import as_input_error, unknown
from actionfuse.plumbing.files import atomic, write_arrays, write_json
from actionfuse.plumbing.progress import progress_bar
from actionfuse.results.scoring import score
from actionfuse.run_folder.features import Features, read_features
from actionfuse.run_folder.run import Run
from actionfuse.run_folder.sketches import read_sketches

COLUMNS = {"uniform": "uniform", "margin": "mkl", "held_out": "held_out"}  # by the way of weighting the kernels
PAPER_FUSIONS = (("rgb", "flow"), ("rgb", "flow", "idt"))

Blocks = tuple[str, ...]


def check_fusion(settings: MKLConfig, blocks: Sequence[str] | None) -> None:
    """Fail now on what would otherwise fail after training, such as Mosek without a licence."""
    with as_input_error():
        check_solver(settings.solver, settings.lp, settings.p)
    for name in set(settings.kernels) - {*(blocks or settings.kernels), *PAPER_FUSIONS[-1]}:
        raise unknown("block in mkl.kernels:", name, blocks or ())


def fuse(
    run: Run, settings: MKLConfig, *, blocks: Sequence[str] | None = None, notes: Sequence[str] = (), seed: int = 0
) -> dict[str, Any]:
    """Write the classifier, its scores and metrics.json. A video's label is never used by the model that scores it."""
    features, sketches = read_features(run.folder), read_sketches(run)
    blocks = tuple(blocks or sorted(features.blocks, key=lambda block: (block not in PAPER_FUSIONS[0][:1], block)))
    if missing := [block for block in blocks if block not in features.blocks]:
        raise InputError(f"{run.features} has no features for {', '.join(missing)}.")
    looks = np.stack([sketch_vector(sketches[name]) for name in features.ids]) if sketches else None
    test, classes = features.splits == "test", np.unique(features.labels).tolist()
    is_frozen = not any(features.traits[block].saw_training for block in blocks)
    nested = bool(test.any() and is_frozen and run.may_score_all)
    folds = group_folds(features, seed) if nested else [test]
    rows = _table_rows(blocks) if test.any() else [blocks]

    cells: dict[tuple[Blocks, str], np.ndarray] = defaultdict(lambda: np.zeros((len(test), len(classes))))
    on_all = nested or bool(settings.fit_all and test.any())
    with progress_bar("Fusing", len(folds) * len(rows) + on_all) as bar:
        for fold in folds:
            fitter = Fitter(features, ~fold, settings, seed, looks)
            for row in rows:
                models = _fit_each_way(fitter, row, final=row == rows[-1], saved=row == rows[-1] and not on_all)
                for column, model in models.items():
                    cells[row, column][fold] = fitter.predict(model, fold)
                if row == PAPER_FUSIONS[-1][-1:]:  # the paper's softmax column takes this block through a linear SVM
                    is_linear = settings.kernels.get(row[0], features.traits[row[0]].kernel) == "linear"
                    linear = models["mkl"] if is_linear else fitter.fit(row, "uniform", kernel="linear")
                    cells[row, "softmax"][fold] = fitter.predict(linear, fold)
                bar.update()
        method = COLUMNS[settings.weighting] if len(blocks) > 1 else "mkl"
        if on_all:
            whole = Fitter(features, np.ones_like(test), settings, seed, looks)
            saved = _fit_each_way(whole, rows[-1], final=True, saved=True)
            fitter, models = (whole, saved) if nested else (fitter, models)
            bar.update()
    final, scored = models[method], np.any(folds, axis=0)
    probabilities = cells[rows[-1], method][scored]
    metrics = score(probabilities, features.labels[scored], features.groups[scored], classes) | {
        "accuracy": _table(rows, cells, features, scored) if scored.any() else {},
        "final_method": method,
        "blocks": list(blocks),
        "blocks_used": list((saved[method] if on_all else final).kernels_),
        "seconds": {block: seconds for block in blocks if (seconds := features.traits[block].seconds) is not None},
        "C": final.C_,
        "weights": {name: _weights(models[name], blocks) for name in ("mkl", "held_out") if name in models},
        "held_out": final.held_out_,
        "held_out_accuracy": final.held_out_score_,
        "held_out_without": final.held_out_without_,
        "n_train": int(np.sum(features.splits == "train")),
        "n_val": int(np.sum(features.splits == "val")),
        **findings(fitter, final, blocks),
        "nested": nested,
        "fitted_on_all": on_all,
        "notes": [*notes, *_how_scored(nested, on_all, len(folds))],
    }
    with atomic(run.classifier_file) as partial:
        (saved[method] if on_all else final).save(partial)
    listed = {"ids": features.ids[scored], "labels": features.labels[scored], "probabilities": probabilities}
    write_arrays(run.scores_file, listed)
    write_json(run.metrics_file, metrics)
    return metrics


def _table_rows(blocks: Blocks) -> list[Blocks]:
    """Each block, the paper's fusions, and last all blocks together."""
    partial = [(block,) for block in blocks] + [fusion for fusion in PAPER_FUSIONS if set(fusion) <= set(blocks)]
    whole = next((fusion for fusion in PAPER_FUSIONS if set(fusion) == set(blocks)), blocks)
    return [row for row in partial if set(row) != set(blocks)] + [whole]


def _fit_each_way(fitter: Fitter, blocks: Blocks, *, final: bool, saved: bool) -> dict[str, MKLClassifier]:
    chosen = fitter.settings.weighting
    model = fit_final(fitter, blocks, saved=saved) if final else fitter.fit(blocks, chosen)
    if len(blocks) == 1:
        return dict.fromkeys(("uniform", "mkl"), model)
    others = {COLUMNS[way]: fitter.fit(blocks, way) for way in ("uniform", "margin") if way != chosen}
    models = others | {COLUMNS[chosen]: model}
    return {column: models[column] for column in COLUMNS.values() if column in models}


def _table(
    rows: Sequence[Blocks], cells: dict[tuple[Blocks, str], np.ndarray], features: Features, scored: np.ndarray
) -> dict[str, dict[str, float]]:
    alone = {block: softmax(logits, axis=1) for block, logits in features.logits.items()}
    alone |= {row[0]: scores for (row, column), scores in cells.items() if column == "softmax"}
    truth, table = np.unique(features.labels, return_inverse=True)[1], {}
    for row in rows:
        columns = {"softmax": np.sum([alone[block] for block in row], axis=0)} if set(row) <= set(alone) else {}
        columns |= {column: scores for (blocks, column), scores in cells.items() if blocks == row}
        table["+".join(row)] = {name: float(np.mean((p.argmax(1) == truth)[scored])) for name, p in columns.items()}
    return table


def _weights(model: MKLClassifier, blocks: Blocks) -> dict[str, list[float]]:
    dropped = np.zeros_like(model.intercept_)
    return {block: model.weights_.get(block, dropped).tolist() for block in blocks}


def _how_scored(nested: bool, on_all: bool, folds: int) -> list[str]:
    if nested:
        return [
            f"The set is small, so its videos were scored in {folds} turns, each by a model that had not seen them. "
            "The saved model was then fitted on all."
        ]
    return ["The saved classifier was then fitted on the test videos too; the scores precede that."] * on_all
