"""The scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from actionfuse.kernels.blocks import Block, as_blocks, column_positions, distinct_samples
from actionfuse.kernels.calibration import USUAL_SHARPNESS
from actionfuse.kernels.checks import (
    check_choice,
    check_positive,
    check_sample_weight,
    check_solver,
    encode_labels,
    per_sample,
)
from actionfuse.kernels.held_out import HeldOut, hold_out, run_trial
from actionfuse.kernels.kernel import KINDS, SCALINGS, Kernel
from actionfuse.kernels.problem import norm, one_against_rest, per_class, uniform_weights
from actionfuse.kernels.ridge_weights import held_out_weights, ridge_sample
from actionfuse.kernels.spaces import BlockSpec, ExactSpace, NystromSpace, SolverSettings, Space, count_landmarks
from actionfuse.kernels.storage import read_state, write_state

WEIGHTINGS = ("margin", "uniform", "held_out")
CLEAR_GAIN = 2.0  # in summed cross-entropy; less may be chance


class MKLClassifier(ClassifierMixin, BaseEstimator):
    """A one-against-the-rest SVM on a weighted sum of kernels, one per named block of features.

    X is a dict of named (n, d) arrays, or one (n, d) array that `blocks` divides.

    Args:
        blocks: {name: columns} for a 2-D X. None makes it one block, named "features".
        kernel: "rbf", "linear", "chi2" or "precomputed", or {block: kernel}, where unnamed blocks get "rbf".
        scaling: "l2" (rows), "standard" (columns), "none" or "auto", or {block: scaling}. "auto" is "l2" from 256
            columns on, "standard" below that, and "none" for "chi2".
        C: the cost of a margin error, or candidates: the one nearest to 1, unless another is clearly better held out.
        p: the norm of the weights. 1 drops kernels; the larger p, the more even the weights.
        shared: with "margin" weighting, one set of weights for all classes.
        weighting: "margin" (Lp-norm MKL), "uniform", or "held_out" (the least loss on held-out samples).
        solver, lp, tol: as in `solve_mkl`.
        class_weight: None, "balanced" or {label: weight}.
        memory_gb: the budget for kernel matrices. Past it, Nystrom features take their place.
        random_state: decides the folds and the Nystrom landmarks.

    Attributes:
        weights_: {block: (problems,)}; two classes make one problem.
        intercept_: (problems,).
        C_, objective_, gap_: of the final SVM.
        held_out_: a sentence on which samples were held out.
        held_out_score_, held_out_loss_: accuracy and calibrated cross-entropy on them; None if there were none.
        n_landmarks_: the number of Nystrom landmarks per block; None if the kernels are exact.
    """

    def __init__(
        self,
        blocks: Mapping[str, Any] | None = None,
        *,
        kernel: str | Mapping[str, str] = "rbf",
        scaling: str | Mapping[str, str] = "auto",
        C: float | Sequence[float] = 1.0,
        p: float = 2.0,
        shared: bool = False,
        weighting: str = "margin",
        solver: str = "smo",
        lp: str = "highs",
        tol: float = 1e-4,
        class_weight: str | Mapping[Any, float] | None = None,
        memory_gb: float = 8.0,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.blocks = blocks
        self.kernel = kernel
        self.scaling = scaling
        self.C = C
        self.p = p
        self.shared = shared
        self.weighting = weighting
        self.solver = solver
        self.lp = lp
        self.tol = tol
        self.class_weight = class_weight
        self.memory_gb = memory_gb
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise a ValueError for settings that no data could make right. `fit` starts with this."""
        check_solver(self.solver, self.lp, self.p)
        check_choice("weighting", self.weighting, WEIGHTINGS)
        for name, setting, choices in (("kernel", self.kernel, KINDS), ("scaling", self.scaling, SCALINGS)):
            for block, value in setting.items() if isinstance(setting, Mapping) else [(None, setting)]:
                check_choice(name if block is None else f"The {name} of block {block!r}", value, choices)
        for value in self._candidates() or [self.C]:
            check_positive("C", value)
        check_positive("tol", self.tol)
        check_positive("memory_gb", self.memory_gb)
        if self.class_weight is not None and not isinstance(self.class_weight, Mapping):
            check_choice("class_weight, unless it is None or a dict,", self.class_weight, ("balanced",))

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        validation: ArrayLike | None = None,
    ) -> Self:
        """Choose the weights, C and the calibration on held-out samples, then fit the SVM on all samples.

        Args:
            groups: (n,) samples of one group are held out together.
            validation: (n,) boolean mask. Only these samples are ever held out, a fold at a time.
        """
        self.check_settings()
        blocks = self._read(X, reset=True)
        specs = self._specs(blocks)
        count = len(specs[0].block.values)
        self.classes_, labels = encode_labels(y, count)
        if groups is not None:
            groups = np.unique(per_sample("groups", groups, count), return_inverse=True)[1]
        if validation is not None:
            validation = per_sample("validation", validation, count)
            if validation.dtype != bool:
                raise ValueError(f"validation must be a boolean mask, not {validation.dtype}.")
        rows, importance = distinct_samples(
            [spec.block.values for spec in specs],
            [tag for tag in (labels, groups, validation) if tag is not None],
            self._importance(labels, sample_weight),
        )
        labels = labels[rows]

        random = check_random_state(self.random_state)
        space = self._space(specs, rows, seed=random.randint(2**31 - 1))
        held_out = hold_out(
            labels, None if groups is None else groups[rows], None if validation is None else validation[rows], random
        )
        proposals = self._propose_weights(space, labels, importance, held_out, random)
        weights = self._tune(space, labels, importance, held_out, proposals)
        solution = space.solve(one_against_rest(labels), self.C_ * importance, weights, self._solver_settings())

        names = list(blocks)
        coefs, self.intercept_ = space.expand(solution)
        self.kernels_ = dict(zip(names, space.kernels, strict=True))
        self.coefs_ = dict(zip(names, coefs, strict=True))
        self.weights_ = dict(zip(names, solution.weights.T, strict=True))
        self.objective_, self.gap_ = solution.objective, solution.gap
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """(n, classes), or for two classes (n,), positive for the second."""
        decision = self._decision(X)
        return decision[:, 0] if decision.shape[1] == 1 else decision

    def predict_proba(self, X: Any) -> np.ndarray:
        return softmax(per_class(self._decision(X)) * self.sharpness_, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def block_contributions(self, X: Any) -> dict[str, np.ndarray]:
        """{block: (n, classes)}, which sum to the decision values less `intercept_`.

        For two classes, the second column is the block's part of `decision_function` and the first its negative.
        """
        return {name: per_class(part) for name, part in self._parts(X).items()}

    def save(self, path: str | Path) -> None:
        """Write the fitted model to one safetensors file."""
        check_is_fitted(self)
        state = vars(self) | {"kernels_": {name: vars(kernel) for name, kernel in self.kernels_.items()}}
        if isinstance(self.random_state, np.random.RandomState):
            state["random_state"] = None
        write_state(path, {name: value for name, value in state.items() if not name.startswith("_")})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        model = cls()
        state = read_state(path)
        model.__dict__.update(state, kernels_={name: Kernel(**fields) for name, fields in state["kernels_"].items()})
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _read(self, X: Any, reset: bool) -> dict[str, Block]:
        if not isinstance(X, Mapping) or issparse(X):  # one sparse format is a dict
            if not reset and self.columns_ is None:
                raise ValueError(f"X must be a dict of the blocks {list(self.kernels_)}, as it was in fit.")
            X = validate_data(self, X, reset=reset, ensure_all_finite=False)
            if reset:
                names = getattr(self, "feature_names_in_", None)
                self.columns_: dict[str, np.ndarray] | None = {
                    name: column_positions(name, columns, X.shape[1], names)
                    for name, columns in ({"features": slice(None)} if self.blocks is None else self.blocks).items()
                }
            return as_blocks({name: X[:, columns] for name, columns in (self.columns_ or {}).items()})
        if reset:
            if self.blocks is not None:
                raise ValueError("blocks= divides a 2-D X. A dict names its blocks itself: leave blocks=None.")
            self.columns_ = None
            return as_blocks(X)
        if missing := [name for name in self.kernels_ if name not in X]:
            raise ValueError(f"X lacks the blocks {missing}, on which the model was fitted.")
        return as_blocks({name: X[name] for name in self.kernels_})

    def _specs(self, blocks: dict[str, Block]) -> list[BlockSpec]:
        def per_block(name: str, setting: str | Mapping[str, str], default: str) -> list[str]:
            if not isinstance(setting, Mapping):
                return [setting] * len(blocks)
            if unknown := [block for block in setting if block not in blocks]:
                raise ValueError(f"{name} names the blocks {unknown}, but X has {list(blocks)}.")
            return [setting.get(block, default) for block in blocks]

        kinds, scalings = per_block("kernel", self.kernel, "rbf"), per_block("scaling", self.scaling, "auto")
        return list(map(BlockSpec, blocks.values(), kinds, scalings))

    def _importance(self, labels: np.ndarray, sample_weight: ArrayLike | None) -> np.ndarray:
        weights = check_sample_weight(sample_weight, self.classes_, labels)
        if isinstance(self.class_weight, Mapping):
            # scikit-learn's compute_class_weight takes the label "1" for the number 1.
            classes = self.classes_.tolist()
            unknown = [label for label in self.class_weight if label not in classes]
            # A fold may lack a class, so other labels are fine as long as every class has its weight.
            if unknown and any(label not in self.class_weight for label in classes):
                raise ValueError(f"class_weight names {unknown}, but the classes are {classes}.")
            factors = np.array([self.class_weight.get(label, 1.0) for label in classes], np.float64)
            return check_sample_weight(weights * factors[labels], self.classes_, labels)
        if self.class_weight == "balanced":
            totals = np.bincount(labels, weights)
            return weights * (totals.mean() / totals)[labels]
        return weights

    def _space(self, specs: list[BlockSpec], rows: np.ndarray, seed: int) -> Space:
        self.n_landmarks_ = count_landmarks(len(rows), len(specs), self.memory_gb)
        if self.n_landmarks_ is None:
            return ExactSpace(specs, rows)
        if self.solver == "silp":
            raise ValueError(
                f"solver='silp' needs whole kernels, and those of {len(rows)} samples exceed memory_gb="
                f"{self.memory_gb:g}. Raise it, or use solver='smo'."
            )
        return NystromSpace(specs, rows, self.n_landmarks_, seed)

    def _propose_weights(
        self, space: Space, labels: np.ndarray, importance: np.ndarray, held_out: HeldOut, random: np.random.RandomState
    ) -> Sequence[np.ndarray | None]:
        """Kernel weights to try, the favourite first. None leaves them to the solver."""
        if self.weighting == "margin":
            return [None]
        uniform = uniform_weights(len(space.kernels), self.p)
        if self.weighting == "uniform" or len(uniform) == 1 or not held_out.can_choose:
            return [uniform]
        rows = ridge_sample(labels, held_out.folds, random)
        folds = [fold[rows] for fold in held_out.folds]
        found = held_out_weights(space.matrices_on(rows), labels[rows], importance[rows], folds)
        # Ridge regression only stands in for the SVM, which may do better with more even weights.
        return [weights / norm(weights, self.p) for weights in (found, np.sqrt(found), uniform)]

    def _tune(
        self,
        space: Space,
        labels: np.ndarray,
        importance: np.ndarray,
        held_out: HeldOut,
        proposals: Sequence[np.ndarray | None],
    ) -> np.ndarray | None:
        """Set C and the calibration, and pick the weights, by the cross-entropy: it is less noisy than accuracy."""
        candidates = sorted(map(float, self._candidates()))
        self.C_, self.sharpness_ = candidates[len(candidates) // 2], USUAL_SHARPNESS
        self.held_out_ = held_out.describe()
        self.held_out_score_: float | None = None
        self.held_out_loss_: float | None = None
        if not held_out.folds:
            return proposals[0]
        settings = self._solver_settings()
        trials = [
            run_trial(space, labels, importance, held_out, C, weights, settings)
            for weights in proposals
            for C in (candidates if held_out.can_choose else [self.C_])
        ]
        usual = min(candidates, key=lambda C: abs(np.log(C)))
        best = min(trials, key=lambda t: t.loss + CLEAR_GAIN * ((t.weights is not proposals[0]) + (usual != t.C)))
        self.C_, self.sharpness_ = best.C, best.sharpness
        self.held_out_score_, self.held_out_loss_ = best.accuracy, best.loss / held_out.count
        return best.weights

    def _candidates(self) -> list[Any]:
        return np.ravel(np.array(self.C, dtype=object)).tolist()

    def _solver_settings(self) -> SolverSettings:
        return SolverSettings(self.p, self.shared, self.solver, self.lp, self.tol)

    def _parts(self, X: Any) -> dict[str, np.ndarray]:
        check_is_fitted(self)
        blocks = self._read(X, reset=False)
        for name, kernel in self.kernels_.items():
            kernel.check(blocks[name])
        return {name: kernel.evaluate(blocks[name], self.coefs_[name]) for name, kernel in self.kernels_.items()}

    def _decision(self, X: Any) -> np.ndarray:
        return np.sum(list(self._parts(X).values()), axis=0) + self.intercept_
