"""Kernel weights that minimise a held-out loss.

Kernel ridge regression stands in for the SVM, because its held-out predictions are smooth in the weights.
"""

import numpy as np
from scipy.linalg import get_lapack_funcs
from scipy.optimize import minimize
from scipy.special import softmax

from actionfuse.kernels.calibration import cross_entropy, judge
from actionfuse.kernels.fold_inverse import invert_for

MAX_SAMPLES = 3000  # each step costs their cube
MAX_STEPS = 25
USUAL_RIDGE = 0.3
PULL_TO_PRIOR = 0.5  # a Dirichlet prior: it steadies similar blocks, yet lets a harmful one fall close to zero
SWITCHED_OFF = -7.0


def ridge_sample(labels: np.ndarray, folds: list[np.ndarray], random: np.random.RandomState) -> np.ndarray:
    """At most MAX_SAMPLES rows, of which a third are reserved for held-out ones."""
    order = random.permutation(len(labels))
    reserved = order[np.any(folds, axis=0)[order]][: MAX_SAMPLES // 3]
    return np.sort(np.r_[reserved, order[~np.isin(order, reserved)]][:MAX_SAMPLES])


def held_out_weights(
    kernels: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, folds: list[np.ndarray], prior: np.ndarray
) -> np.ndarray:
    """Weights (m,) that sum to 1, for kernels (m, n, n) and masks (n,) of the samples to hold out in turn.

    The fewer the samples, the nearer the weights stay to the proportions of `prior` (m,).
    """
    loss = RidgeLoss(kernels, labels, sample_weight, folds, prior)
    m = len(kernels)
    # A block that has memorised the fitted rows drowns the others at any ordinary weight, and the loss is flat
    # there. So the search may also start with one block, or all but one, switched off.
    corners = np.unique(np.vstack([np.zeros(m), np.eye(m), 1 - np.eye(m)]), axis=0) * SWITCHED_OFF
    starts = [np.r_[corner + np.log(prior / prior.max()), 0.0] for corner in corners]
    start = min(starts, key=lambda point: loss(point, gradient=False)[0])
    bounds = [(2 * SWITCHED_OFF, -SWITCHED_OFF)] * m + [(-3.0, 3.0)]
    options = {"maxfun": MAX_STEPS, "ftol": 1e-4}
    return softmax(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x[:-1])


class RidgeLoss:
    """The calibrated cross-entropy of held-out predictions plus the priors, with its gradient.

    A point holds the logarithms of the m weights and of the ridge relative to the usual one.
    """

    def __init__(
        self,
        kernels: np.ndarray,
        labels: np.ndarray,
        sample_weight: np.ndarray,
        folds: list[np.ndarray],
        prior: np.ndarray | None = None,
    ) -> None:
        self.pull = PULL_TO_PRIOR * (np.ones(len(kernels)) if prior is None else prior / prior.mean())
        self.kernels, self.labels = kernels, labels
        self.sample_weight = sample_weight / sample_weight.mean()
        self.folds = [np.flatnonzero(fold) for fold in folds if fold.any()]
        self.targets = 2 * np.eye(labels.max() + 1, dtype=kernels.dtype)[labels]

    def __call__(self, point: np.ndarray, gradient: bool = True) -> tuple[float, np.ndarray]:
        """With `gradient=False` the gradient is left empty."""
        weights, log_ridge = softmax(point[:-1]), point[-1]
        ridge = USUAL_RIDGE * np.exp(log_ridge) / self.sample_weight
        system = np.tensordot(weights.astype(self.kernels.dtype), self.kernels, 1)
        system += 1  # an intercept
        system.flat[:: len(system) + 1] += ridge
        inverse = invert_for(system, self.folds)
        coef = inverse.times(self.targets)

        # One inverse H serves all folds: the model fitted without fold b misses its targets by H_bb^-1 coef_b.
        corners = [_invert(corner) for corner in inverse.corners()]
        residuals = [corner @ coef[fold] for fold, corner in zip(self.folds, corners, strict=True)]
        rows = np.concatenate(self.folds)
        scores = (self.targets[rows] - np.vstack(residuals)).astype(np.float64)
        sharpness, loss = judge(scores, self.labels[rows], self.sample_weight[rows])
        loss += log_ridge**2 / 2 - self.pull @ np.log(weights)
        if not gradient:
            return loss, np.empty(0)

        # The calibration is at its optimum, so it adds nothing to the gradient.
        by_score = np.zeros_like(coef)
        by_score[rows] = sharpness * cross_entropy(sharpness * scores, self.labels[rows], self.sample_weight[rows])[1]
        left = inverse.columns_times(
            [corner @ by_score[fold] for fold, corner in zip(self.folds, corners, strict=True)]
        )
        right = np.tile(coef, len(self.folds)) - inverse.columns_times(residuals)
        by_entry = np.matmul(left, right.T, out=system)
        by_weight = np.array([np.einsum("ij,ij->i", kernel, by_entry).sum(dtype=np.float64) for kernel in self.kernels])
        by_log_weight = weights * by_weight - self.pull
        return loss, np.r_[by_log_weight - weights * by_log_weight.sum(), by_entry.diagonal() @ ridge + log_ridge]


def _invert(matrix: np.ndarray) -> np.ndarray:
    factorise, invert = get_lapack_funcs(("potrf", "potri"), (matrix,))
    factor, failed = factorise(matrix.T)
    if failed:  # a user's own kernel may be indefinite
        return np.linalg.inv(matrix)
    triangle = invert(factor, overwrite_c=True)[0].T
    inverse = triangle + triangle.T
    np.fill_diagonal(inverse, triangle.diagonal())
    return inverse
