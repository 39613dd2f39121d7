"""Kernel weights that minimise a held-out loss.

Kernel ridge regression stands in for the SVM, because its held-out predictions are smooth in the weights.
"""

import numpy as np
from scipy.linalg import lu_factor, lu_solve
from scipy.optimize import minimize
from scipy.special import softmax

from actionfuse.kernels.calibration import calibrate, cross_entropy

MAX_SAMPLES = 3000  # each step costs their cube
MAX_STEPS = 25
USUAL_RIDGE = 0.3
PULL_TO_UNIFORM = 1.0  # a Dirichlet prior: it steadies similar blocks, yet lets a harmful one fall close to zero
SWITCHED_OFF = -7.0


def ridge_sample(labels: np.ndarray, folds: list[np.ndarray], random: np.random.RandomState) -> np.ndarray:
    """At most MAX_SAMPLES rows, of which up to a third are reserved for held-out ones."""
    order = random.permutation(len(labels))
    reserved = order[folds[0][order]][: MAX_SAMPLES // 3]
    others = order[~folds[0][order]][: MAX_SAMPLES - len(reserved)]
    return np.sort(np.r_[reserved, others])


def held_out_weights(
    kernels: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, folds: list[np.ndarray]
) -> np.ndarray:
    """Weights (m,) that sum to 1, for kernels (m, n, n) and masks (n,) of the samples to hold out in turn."""
    loss = RidgeLoss(kernels, labels, sample_weight, folds)
    m = len(kernels)
    # A block that has memorised the fitted rows drowns the others at any ordinary weight, and the loss is flat
    # there. So the search may also start with one block, or all but one, switched off.
    corners = np.unique(np.vstack([np.zeros(m), np.eye(m), 1 - np.eye(m)]), axis=0) * SWITCHED_OFF
    start = min((np.r_[corner, 0.0] for corner in corners), key=lambda point: loss(point)[0])
    bounds = [(2 * SWITCHED_OFF, -SWITCHED_OFF)] * m + [(-3.0, 3.0)]
    options = {"maxfun": MAX_STEPS, "ftol": 1e-4}
    return softmax(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x[:-1])


class RidgeLoss:
    """The calibrated cross-entropy of held-out predictions plus the priors, with its gradient.

    A point holds the logarithms of the m weights and of the ridge relative to the usual one.
    """

    def __init__(
        self, kernels: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, folds: list[np.ndarray]
    ) -> None:
        self.kernels, self.labels = kernels, labels
        self.sample_weight = sample_weight / sample_weight.mean()
        self.splits = [(np.flatnonzero(~fold), np.flatnonzero(fold)) for fold in folds if fold.any()]
        self.targets = 2 * np.eye(labels.max() + 1, dtype=kernels.dtype)[labels]

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, log_ridge = softmax(point[:-1]), point[-1]
        ridge = USUAL_RIDGE * np.exp(log_ridge) / self.sample_weight
        combined = np.tensordot(weights.astype(self.kernels.dtype), self.kernels, 1)
        combined += 1  # an intercept

        models = []
        for fitted, held in self.splits:
            system = combined[fitted].take(fitted, axis=1)
            system.flat[:: len(fitted) + 1] += ridge[fitted]
            # Not Cholesky: rounding, or a user's own kernel, may leave the matrix slightly indefinite.
            factors = lu_factor(system.T, overwrite_a=True, check_finite=False)
            across = combined[held].take(fitted, axis=1)
            models.append((factors, across, lu_solve(factors, self.targets[fitted], check_finite=False)))
        rows = np.concatenate([held for _, held in self.splits])
        scores = np.vstack([across @ coef for _, across, coef in models]).astype(np.float64)
        # The calibration is at its optimum, so it adds nothing to the gradient.
        sharpness, loss = calibrate(scores, self.labels[rows], self.sample_weight[rows])
        by_score = np.zeros_like(self.targets)
        by_score[rows] = sharpness * cross_entropy(sharpness * scores, self.labels[rows], self.sample_weight[rows])[1]

        # The loss's gradient by the combined kernel is left @ right.T, summed over the folds.
        left, right = np.zeros((2, len(combined), len(models), self.targets.shape[1]), combined.dtype)
        for at, ((fitted, held), (factors, across, coef)) in enumerate(zip(self.splits, models, strict=True)):
            left[held, at] = by_score[held]
            left[fitted, at] = -lu_solve(factors, across.T @ by_score[held], check_finite=False)
            right[fitted, at] = coef
        by_entry = left.reshape(len(left), -1) @ right.reshape(len(right), -1).T
        by_weight = np.array([np.einsum("ij,ij->i", kernel, by_entry).sum(dtype=np.float64) for kernel in self.kernels])

        loss += log_ridge**2 / 2 - PULL_TO_UNIFORM * np.log(weights).sum()
        by_log_weight = weights * by_weight - PULL_TO_UNIFORM
        return loss, np.r_[by_log_weight - weights * by_log_weight.sum(), by_entry.diagonal() @ ridge + log_ridge]
