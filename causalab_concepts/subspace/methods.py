"""The built-in subspace methods. Each takes a PairSample and k, and returns a (d, k) array."""

import numpy as np

from causalab_concepts.errors import InputError
from causalab_concepts.subspace.geometry import compute_principal_axes
from causalab_concepts.subspace.pair_sample import PairSample

MAX_PROBE_ITERATIONS = 1000


def fit_minimal_pair_pca(pairs: PairSample, k: int) -> np.ndarray:
    """Return the top eigenvectors of S = DDᵀ/m (§4.2). Centring would remove a consistent edit."""
    return compute_principal_axes(pairs.differences, k)


def compute_contrast_basis(pairs: PairSample) -> np.ndarray:
    """Return an (m, classes − 1) orthonormal basis of the column space of the pairs' contrasts."""
    # Each row of the contrasts sums to zero, so the first column is redundant.
    return np.linalg.qr(pairs.contrasts[:, 1:]).Q


def fit_mean_difference(pairs: PairSample, k: int) -> np.ndarray:
    """Return the mean difference, then the principal axes of the residual differences.

    It is robust to zero-mean noise of high variance. For a concept with more than two values, the
    leading axes are those of the differences between the values' means.
    """
    differences = pairs.differences
    class_effects = compute_contrast_basis(pairs).T @ differences
    mean_axes = compute_principal_axes(class_effects, min(k, pairs.class_count - 1))
    remaining_axis_count = k - mean_axes.shape[1]
    if remaining_axis_count == 0:
        return mean_axes
    residuals = differences - differences @ mean_axes @ mean_axes.T
    return np.hstack([mean_axes, compute_principal_axes(residuals, remaining_axis_count)])


def fit_logistic_probe(pairs: PairSample, k: int, penalty: float = 1) -> np.ndarray:
    """Return the weights of a classifier of single texts, refitted on the residual for more axes.

    The activations are scaled to a mean variance of 1, and `penalty` is scikit-learn's `alpha`.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import

    if not penalty > 0:
        raise InputError(f"The probe's `penalty` must be positive, got {penalty}.")
    features = pairs.text_activations
    scale = np.sqrt(features.var(axis=0).mean()) or 1
    features = (features - features.mean(axis=0)) / scale
    axes = np.empty((pairs.width, 0))
    while axes.shape[1] < k:
        residuals = features - features @ axes @ axes.T
        probe = LogisticRegression(alpha=penalty, max_iter=MAX_PROBE_ITERATIONS)
        probe.fit(residuals, pairs.text_classes)
        weights = probe.coef_
        if not weights.any():
            weights = pairs.rng.normal(size=weights.shape)
        # A binary probe has one row of weights. A multinomial one has a redundant row.
        weight_rank = max(len(weights) - 1, 1)
        new_axes = compute_principal_axes(weights, min(weight_rank, k - axes.shape[1]))
        axes = np.linalg.qr(np.hstack([axes, new_axes])).Q
    return axes


def fit_pca(pairs: PairSample, k: int) -> np.ndarray:
    """Return the principal axes of the centred activations of both sides, ignoring the pairing."""
    activations = pairs.text_activations
    return compute_principal_axes(activations - activations.mean(axis=0), k)


def draw_random_axes(pairs: PairSample, k: int) -> np.ndarray:
    """Return axes that span a uniformly random subspace, as a control."""
    return pairs.rng.normal(size=(pairs.width, k))
