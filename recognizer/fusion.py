"""From a run's exported features to its classifier and the table of every block and fusion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from actionfuse.configs import InputError, MKLConfig
from actionfuse.configs.schema import STREAMS
from actionfuse.kernels import MKLClassifier, check_solver, reuse_kernels
from actionfuse.plumbing.errors import as_input_error, unknown
from actionfuse.plumbing.files import atomic, write_arrays, write_json
from actionfuse.plumbing.progress import progress_bar
from actionfuse.recognizer.features import Features, read_features
from actionfuse.recognizer.run import Run
from actionfuse.recognizer.scoring import score

# The table's name for each way of weighting the kernels.
METHODS = {"uniform": "uniform", "margin": "mkl", "held_out": "held_out"}
PAPER_FUSIONS = (("rgb", "flow"), ("rgb", "flow", "idt"))


def check_fusion(settings: MKLConfig, blocks: Sequence[str] | None) -> None:
    """Fail now on what would otherwise fail after training, such as Mosek without a licence."""
    with as_input_error():
        check_solver(settings.solver, settings.lp, settings.p)
    for name in set(settings.kernels) - {*(blocks or settings.kernels), "idt"}:
        raise unknown("block in mkl.kernels:", name, blocks or ())


def fuse(
    run: Run, settings: MKLConfig, *, blocks: Sequence[str] | None = None, notes: Sequence[str] = (), seed: int = 0
) -> dict[str, Any]:
    """Write the classifier, its test scores and metrics.json. Test labels are read only to score."""
    features = read_features(run.folder)
    blocks = tuple(blocks or sorted(features.blocks, key=lambda block: (block != "rgb", block)))
    if missing := [block for block in blocks if block not in features.blocks]:
        raise InputError(f"{run.features} has no features for {', '.join(missing)}.")
    test = features.splits == "test"
    fitter = _Fitter(features, ~test, blocks, settings, seed)
    test_blocks = reuse_kernels({block: features.blocks[block][test] for block in blocks}) if test.any() else {}
    classes = np.unique(features.labels[~test])

    def probabilities(model: MKLClassifier) -> np.ndarray:
        return model.predict_proba(test_blocks) if test_blocks else np.empty((0, len(classes)))

    def accuracy(scores: np.ndarray) -> float:
        return float(np.mean(classes[scores.argmax(1)] == features.labels[test]))

    rows = _table_rows(blocks) if test_blocks else [blocks]
    table: dict[str, dict[str, float]] = {}
    softmax_scores = {block: softmax(logits[test], axis=1) for block, logits in features.logits.items()}
    with progress_bar("Fusing", len(rows)) as bar:
        for row in rows:
            models = fitter.fit_each_way(row)
            if row == ("idt",):  # the paper's softmax column takes the trajectories through a linear SVM
                linear = settings.kernels.get("idt") == "linear"
                softmax_scores["idt"] = probabilities(models["mkl"] if linear else fitter.fit(row, "uniform", "linear"))
            if test_blocks:
                cells = {method: probabilities(model) for method, model in models.items()}
                if set(row) <= set(softmax_scores):
                    cells = {"softmax": np.sum([softmax_scores[block] for block in row], axis=0)} | cells
                table["+".join(row)] = {method: accuracy(scores) for method, scores in cells.items()}
            bar.update()

    method = METHODS[settings.weighting] if len(blocks) > 1 else "mkl"
    final = models[method]
    scores = probabilities(final)
    metrics: dict[str, Any] = score(scores, features.labels[test], classes.tolist()) | {
        "accuracy": table,
        "final_method": method,
        "blocks": list(blocks),
        "C": final.C_,
        "weights": {
            name: {block: weights.tolist() for block, weights in models[name].weights_.items()}
            for name in ("mkl", "held_out")
            if name in models
        },
        "held_out": final.held_out_,
        "held_out_accuracy": final.held_out_score_,
        "n_train": int(np.sum(features.splits == "train")),
        "n_val": int(np.sum(features.splits == "val")),
        "notes": list(notes),
    }
    if settings.fit_all and test_blocks:
        final = _Fitter(features, np.ones_like(test), blocks, settings, seed).fit(blocks, settings.weighting)
        metrics["notes"].append("The saved classifier was then fitted on the test videos too; the scores precede that.")
    with atomic(run.classifier_file) as partial:
        final.save(partial)
    write_arrays(run.scores_file, {"ids": features.ids[test], "labels": features.labels[test], "probabilities": scores})
    write_json(run.metrics_file, metrics)
    return metrics


def _table_rows(blocks: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Each block, the paper's fusions, and last all blocks together."""
    partial = [(block,) for block in blocks] + [fusion for fusion in PAPER_FUSIONS if set(fusion) <= set(blocks)]
    whole = next((fusion for fusion in PAPER_FUSIONS if set(fusion) == set(blocks)), blocks)
    return [row for row in partial if set(row) != set(blocks)] + [whole]


@dataclass
class _Fitter:
    """Fits on the same videos, which share their kernel matrices."""

    features: Features
    rows: np.ndarray
    blocks: tuple[str, ...]
    settings: MKLConfig
    seed: int

    def __post_init__(self) -> None:
        self._values: Mapping[str, Any] = reuse_kernels({b: self.features.blocks[b][self.rows] for b in self.blocks})

    def fit_each_way(self, blocks: tuple[str, ...]) -> dict[str, MKLClassifier]:
        if len(blocks) == 1:  # one kernel has one weight
            return dict.fromkeys(("uniform", "mkl"), self.fit(blocks, "uniform"))
        weightings = dict.fromkeys(("uniform", "margin", self.settings.weighting))
        return {METHODS[weighting]: self.fit(blocks, weighting) for weighting in weightings}

    def fit(self, blocks: tuple[str, ...], weighting: str, kernel: str | None = None) -> MKLClassifier:
        settings, features = self.settings, self.features
        kernels = {block: kernel or settings.kernels.get(block, "rbf") for block in blocks}
        model = MKLClassifier(
            kernel=kernels,
            scaling={block: "l2" for block in blocks if block in STREAMS and kernels[block] != "chi2"},
            C=settings.C,
            p=settings.p,
            shared=settings.shared,
            weighting=weighting,
            solver=settings.solver,
            lp=settings.lp,
            class_weight="balanced" if settings.balanced else None,
            memory_gb=settings.memory_gb,
            random_state=self.seed,
        )
        # A fine-tuned block has seen the training videos, so folds over them would overrate it.
        unseen = features.splits[self.rows] != "train" if set(blocks) & set(features.logits) else None
        with as_input_error():
            return model.fit(
                {block: self._values[block] for block in blocks},
                features.labels[self.rows],
                groups=features.groups[self.rows],
                validation=unseen,
            )
