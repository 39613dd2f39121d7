"""The scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from numbers import Real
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
from actionfuse.kernels.calibration import CALIBRATIONS
from actionfuse.kernels.checks import (
    check_choice,
    check_costs,
    check_positive,
    check_sample_weight,
    check_solver,
    encode_labels,
    per_sample,
)
from actionfuse.kernels.held_out import HeldOut, hold_out
from actionfuse.kernels.kernel import KINDS, SCALINGS
from actionfuse.kernels.learning_curve import learning_curve
from actionfuse.kernels.model_file import read_model, write_model
from actionfuse.kernels.novelty import Novelty, fit_novelty
from actionfuse.kernels.problem import per_class
from actionfuse.kernels.search import WEIGHTINGS, Search, Trial
from actionfuse.kernels.selection import drop_needless
from actionfuse.kernels.spaces import BlockSpec, ExactSpace, NystromSpace, SolverSettings, Space, count_landmarks
from actionfuse.kernels.threads import threads_for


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
        weighting: "margin" (Lp-norm MKL), "uniform", "held_out" (the least held-out loss) or "prior" (as given).
        solver, lp, tol: as in `solve_mkl`.
        class_weight: None, "balanced" or {label: weight}.
        calibration: "shared" (one factor for all classes) or "per_class", which also keeps small classes in play.
        unsure_rate: the share of new samples of the trained classes that `is_unsure` may flag. None flags nothing.
        memory_gb: the budget for kernel matrices. Past it, Nystrom features take their place.
        random_state: decides the folds and the Nystrom landmarks.

    Attributes:
        weights_: {block: (problems,)}; two classes make one problem.
        intercept_: (problems,).
        C_, objective_, gap_: of the final SVM.
        held_out_: a sentence on which samples were held out.
        held_out_score_, held_out_loss_: accuracy and calibrated cross-entropy on them; None if there were none.
        held_out_proba_: (n, classes) for the rows given to `fit`; NaN where one was never held out. It is not saved.
        held_out_without_: {block: the held-out accuracy of all the other blocks}, for "held_out" weighting or `costs`.
        learning_curve_: with `curve`, the held-out accuracy by the number of samples fitted on. It is not saved.
        blocks_needed_: the blocks that prediction and `novelty` read.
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
        calibration: str = "shared",
        unsure_rate: float | None = None,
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
        self.calibration = calibration
        self.unsure_rate = unsure_rate
        self.memory_gb = memory_gb
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise a ValueError for settings that no data could make right. `fit` starts with this."""
        check_solver(self.solver, self.lp, self.p)
        check_choice("weighting", self.weighting, WEIGHTINGS)
        check_choice("calibration", self.calibration, CALIBRATIONS)
        if self.unsure_rate is not None and not (isinstance(self.unsure_rate, Real) and 0 < self.unsure_rate < 1):
            raise ValueError(f"unsure_rate must be None, or above 0 and below 1, not {self.unsure_rate!r}.")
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
        costs: Mapping[str, float] | None = None,
        novelty_only: Sequence[str] = (),
        prior: Mapping[str, float] | None = None,
        curve: bool = False,
    ) -> Self:
        """Choose the weights, C and the calibration on held-out samples, then fit the SVM on all samples.

        Args:
            groups: (n,) samples of one group are held out together.
            validation: (n,) boolean mask. Only these samples are ever held out, a fold at a time.
            costs: {block: seconds}. With "held_out" weighting, needless blocks are dropped, the costliest first.
            novelty_only: blocks of X that serve `novelty` and take no part in the SVM.
            prior: {block: above 0}, by default 1: the proportions that "held_out" weights start from.
            curve: whether to measure `learning_curve_`. With too few samples it stays empty.
        """
        self.check_settings()
        specs = self._specs(self._read(X))
        if unknown := [name for name in novelty_only if name not in specs]:
            raise ValueError(f"novelty_only names the blocks {unknown}, but X has {list(specs)}.")
        names = [name for name in specs if name not in novelty_only]
        if not names:
            raise ValueError("novelty_only names every block, which leaves none to classify by.")
        seconds = None if costs is None else check_costs(costs, names)
        expected = np.array([(prior or {}).get(name, 1.0) for name in names])
        for name, value in zip(names, expected, strict=True):
            check_positive(f"The prior of block {name!r}", value)
        count = len(specs[names[0]].block.values)
        self.classes_, labels = encode_labels(y, count)
        if groups is not None:
            groups = np.unique(per_sample("groups", groups, count), return_inverse=True)[1]
        if validation is not None:
            validation = per_sample("validation", validation, count)
            if validation.dtype != bool:
                raise ValueError(f"validation must be a boolean mask, not {validation.dtype}.")
        rows, importance, places = distinct_samples(
            [specs[name].block.values for name in names],
            [tag for tag in (labels, groups, validation) if tag is not None],
            self._importance(labels, sample_weight),
        )
        labels = labels[rows]

        random = check_random_state(self.random_state)
        space = self._space([specs[name] for name in names], rows, seed=random.randint(2**31 - 1))
        held_out = hold_out(
            labels, None if groups is None else groups[rows], None if validation is None else validation[rows], random
        )
        candidates = sorted(map(float, self._candidates()))
        settings = SolverSettings(self.p, self.shared, self.solver, self.lp, self.tol)
        search = Search(
            space,
            labels,
            importance,
            held_out,
            settings,
            candidates,
            self.weighting,
            self.calibration,
            random,
            expected,
        )
        with threads_for(len(rows)):
            best = search.best()
            self.held_out_without_: dict[str, float] = {}
            if held_out.folds and len(names) > 1 and (self.weighting == "held_out" or costs is not None):
                self.held_out_without_ = {name: search.without(best, at).accuracy for at, name in enumerate(names)}
            if seconds is not None and self.weighting == "held_out" and held_out.can_choose:
                best = drop_needless(search, best, seconds)
            self._fit_svm(search, best, names)
            self._record(held_out, best, places)
            sources = rows if groups is None else groups[rows]
            self.learning_curve_ = learning_curve(search, best, sources) if curve else []

        self.novelty_: Novelty | None = None
        if self.unsure_rate is not None:
            watched = {name: specs[name] for name in [*self.kernels_, *novelty_only]}
            # With one group a class no SVM can be tried by group, yet samples can still be compared with each other.
            by_sample = held_out.count < 2 and validation is None
            folds = (hold_out(labels, None, None, random) if by_sample else held_out).folds
            scores = None if by_sample else best.scores
            self.novelty_ = fit_novelty(watched, self.kernels_, rows, labels, folds, scores, self.unsure_rate)
        return self

    @property
    def blocks_needed_(self) -> list[str]:
        """The blocks that prediction reads: those with a kernel, and those that `novelty` judges by."""
        return list(dict.fromkeys([*self.kernels_, *(self.novelty_.means if self.novelty_ else ())]))

    def decision_function(self, X: Any) -> np.ndarray:
        """(n, classes), or for two classes (n,), positive for the second."""
        decision = self._decision(X)
        return decision[:, 0] if decision.shape[1] == 1 else decision

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, classes) calibrated probabilities, in the order of `classes_`."""
        return softmax(per_class(self._decision(X)) * self.sharpness_, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """(n,) the most probable of `classes_`."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def block_contributions(self, X: Any) -> dict[str, np.ndarray]:
        """{block: (n, classes)}, which sum to the decision values less `intercept_`.

        For two classes, the second column is the block's part of `decision_function` and the first its negative.
        """
        return {name: per_class(part) for name, part in self._parts(X).items()}

    def novelty(self, X: Any) -> np.ndarray:
        """(n,) how unlike the training samples each is. It is 0 for a typical one, and without `unsure_rate`."""
        check_is_fitted(self)
        scores = per_class(self._decision(X))
        if self.novelty_ is None:
            return np.zeros(len(scores))
        return self.novelty_.of(self._read(X, self.blocks_needed_), scores)

    def is_unsure(self, X: Any) -> np.ndarray:
        """(n,) bool: whether `novelty` exceeds what all but `unsure_rate` of the held-out samples had."""
        return self.novelty(X) > (self.novelty_.threshold if self.novelty_ else 0)

    def save(self, path: str | Path) -> None:
        """Write the fitted model to one safetensors file."""
        check_is_fitted(self)
        write_model(path, self)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a file that `save` wrote, in this version or an earlier one."""
        settings, fitted = read_model(path)
        model = cls(**settings)
        for name, value in fitted.items():
            setattr(model, name, value)
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _read(self, X: Any, needed: list[str] | None = None) -> dict[str, Block]:
        """The `needed` blocks, or for a new fit all of them."""
        reset = needed is None
        if not isinstance(X, Mapping) or issparse(X):  # one sparse format is a dict
            if not reset and self.columns_ is None:
                raise ValueError(f"X must be a dict of the blocks {needed}, as it was in fit.")
            X = validate_data(self, X, reset=reset, ensure_all_finite=False)
            if reset:
                names = getattr(self, "feature_names_in_", None)
                self.columns_: dict[str, np.ndarray] | None = {
                    name: column_positions(name, columns, X.shape[1], names)
                    for name, columns in ({"features": slice(None)} if self.blocks is None else self.blocks).items()
                }
            positions = self.columns_ or {}
            return as_blocks({name: X[:, positions[name]] for name in needed or positions})
        if needed is None:
            if self.blocks is not None:
                raise ValueError("blocks= divides a 2-D X. A dict names its blocks itself: leave blocks=None.")
            self.columns_ = None
            return as_blocks(X)
        if missing := [name for name in needed if name not in X]:
            raise ValueError(f"X lacks the blocks {missing}, on which the model was fitted.")
        return as_blocks({name: X[name] for name in needed})

    def _specs(self, blocks: dict[str, Block]) -> dict[str, BlockSpec]:
        def per_block(name: str, setting: str | Mapping[str, str], default: str) -> list[str]:
            if not isinstance(setting, Mapping):
                return [setting] * len(blocks)
            if unknown := [block for block in setting if block not in blocks]:
                raise ValueError(f"{name} names the blocks {unknown}, but X has {list(blocks)}.")
            return [setting.get(block, default) for block in blocks]

        kinds, scalings = per_block("kernel", self.kernel, "rbf"), per_block("scaling", self.scaling, "auto")
        return dict(zip(blocks, map(BlockSpec, blocks.values(), kinds, scalings, strict=True), strict=True))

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

    def _fit_svm(self, search: Search, choice: Trial, names: list[str]) -> None:
        solution = search.solve(choice.weights, choice.C)
        coefs, intercept = search.space.expand(solution)
        self.kernels_ = {names[at]: search.space.kernels[at] for at in choice.kept}
        self.coefs_ = {names[at]: coefs[at] for at in choice.kept}
        self.weights_ = {names[at]: solution.weights[:, at] for at in choice.kept}
        self.intercept_ = intercept + choice.calibration.per_problem()
        self.C_, self.sharpness_ = choice.C, choice.calibration.sharpness
        self.objective_, self.gap_ = solution.objective, solution.gap

    def _record(self, held_out: HeldOut, choice: Trial, places: np.ndarray) -> None:
        self.held_out_ = held_out.describe()
        self.held_out_score_ = choice.accuracy if held_out.folds else None
        self.held_out_loss_ = choice.calibrated_loss if held_out.folds else None
        probabilities = np.full((places.max() + 2, len(self.classes_)), np.nan)  # the last row is for place -1
        probabilities[held_out.rows] = softmax(choice.scores * self.sharpness_, axis=1)
        self.held_out_proba_ = probabilities[places]

    def _candidates(self) -> list[Any]:
        return np.ravel(np.array(self.C, dtype=object)).tolist()

    def _parts(self, X: Any) -> dict[str, np.ndarray]:
        check_is_fitted(self)
        blocks = self._read(X, list(self.kernels_))
        for name, kernel in self.kernels_.items():
            kernel.check(blocks[name])
        return {name: kernel.evaluate(blocks[name], self.coefs_[name]) for name, kernel in self.kernels_.items()}

    def _decision(self, X: Any) -> np.ndarray:
        return np.sum(list(self._parts(X).values()), axis=0) + self.intercept_
