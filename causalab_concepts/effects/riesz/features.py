"""Feature maps of bounded width.

Each estimates its parameters from the first `fit_row_count` rows, which are the observations, and
transforms every row, including the pairs' texts below them.
"""

import numpy as np
from scipy.linalg import eigh

from causalab_concepts.effects.algebra import compute_gram_matrix, multiply_matrices
from causalab_concepts.effects.estimator_constants import CONSTANTS


def standardize_columns(
    columns: np.ndarray, fit_row_count: int | None = None, min_relative_sd: float = 0
) -> np.ndarray:
    """Return `columns` with mean 0 and SD 1. A constant column becomes 0.

    No column is divided by less than `min_relative_sd` times the mean of the SDs.
    """
    centered = columns - columns[:fit_row_count].mean(axis=0, dtype=np.float64)
    fit_rows = centered[:fit_row_count]
    sds = np.sqrt(np.einsum("i...,i...->...", fit_rows, fit_rows) / len(fit_rows))
    first_row_magnitudes = np.abs(columns[:1]).max(axis=0)
    rounding_sds = (
        CONSTANTS.constant_value_tolerance * first_row_magnitudes
        + CONSTANTS.constant_sd_tolerance * sds.max(initial=0)
    )
    is_varying = sds > rounding_sds
    min_sd = min_relative_sd * sds.mean() if min_relative_sd else 0
    centered *= is_varying / np.where(is_varying, np.maximum(sds, min_sd), 1)
    return centered


def normalize_total_variance(columns: np.ndarray, fit_row_count: int) -> np.ndarray:
    """Return `columns` centred, with variances that sum to 1.

    One ridge penalty then gives each kind of feature the same prior variance.
    """
    centered = columns - columns[:fit_row_count].mean(axis=0, dtype=np.float64)
    fit_rows = centered[:fit_row_count]
    total_variance = np.einsum("ij,ij->", fit_rows, fit_rows) / fit_row_count
    centered /= np.sqrt(total_variance) or 1
    return centered


def find_continuous_columns(columns: np.ndarray) -> np.ndarray:
    """Return a (p,) mask of the columns that have enough distinct values for a spline."""
    value_counts = np.array([len(np.unique(column)) for column in columns.T], int)
    return value_counts > CONSTANTS.max_discrete_values


def build_spline_basis(column: np.ndarray, fit_row_count: int | None = None) -> np.ndarray:
    """Return the (n, 5) nonlinear terms of `column`: its square and four hinge functions."""
    standardized = standardize_columns(column, fit_row_count)
    knots = np.quantile(standardized[:fit_row_count], CONSTANTS.spline_knot_quantiles)
    hinges = np.maximum(standardized[:, None] - knots, 0)
    return np.column_stack([standardized**2, hinges])


def name_spline_terms(variable: str) -> list[str]:
    """Return a readable name for each column of `build_spline_basis`."""
    hinges = [
        f"hinge of {variable} at its {quantile} quantile"
        for quantile in CONSTANTS.spline_knot_quantiles
    ]
    return [f"square of {variable}", *hinges]


def compute_principal_scores(
    centered: np.ndarray, fit_row_count: int, max_axis_count: int
) -> np.ndarray:
    """Return the scores of `centered` on its leading principal axes, largest variance first."""
    fit_rows = centered[:fit_row_count]
    is_dual = fit_row_count < fit_rows.shape[1]
    gram = compute_gram_matrix(fit_rows.T if is_dual else fit_rows)
    eigenvalues, eigenvectors = eigh(gram, driver="evd")
    is_nonzero = eigenvalues > CONSTANTS.principal_rank_tolerance * eigenvalues[-1]
    leading = np.flatnonzero(is_nonzero)[::-1][:max_axis_count]
    axes = eigenvectors[:, leading]
    if is_dual:
        axes = multiply_matrices(fit_rows.T, axes / np.sqrt(eigenvalues[leading]))
    return multiply_matrices(centered, axes)


def build_nystroem_features(
    principal_scores: np.ndarray, text_codes: np.ndarray, variance_fraction: float = 1
) -> np.ndarray:
    """Return Nyström features of a Gaussian kernel on the leading `principal_scores`.

    Args:
        principal_scores: The observations' rows, followed by any others.
        text_codes: (n,) one for each observation. No two landmarks have the same code.
        variance_fraction: The fraction of the total variance that the leading scores hold. Where it
            is small, the kernel is uninformative, and its features would use up rows that the
            linear features need. So it scales both their number and their total variance.
    """
    row_count = len(text_codes)
    points = normalize_total_variance(principal_scores[:, : CONSTANTS.kernel_axis_count], row_count)
    _, distinct_rows = np.unique(text_codes, return_index=True)
    landmark_count = (
        round(variance_fraction * len(distinct_rows) / CONSTANTS.texts_per_landmark) + 1
    )
    landmark_count = min(CONSTANTS.max_landmarks, landmark_count)
    rng = np.random.default_rng(CONSTANTS.landmark_seed)
    landmarks = rng.permutation(distinct_rows)[:landmark_count]

    squared_norms = np.einsum("ij,ij->i", points, points)
    kernel = np.exp(
        2 * multiply_matrices(points, points[landmarks].T)
        - squared_norms[:, None]
        - squared_norms[landmarks]
    )
    eigenvalues, eigenvectors = eigh(kernel[landmarks], driver="evd")
    is_nonzero = eigenvalues > CONSTANTS.kernel_rank_tolerance * eigenvalues[-1]
    whitener = eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])
    features = normalize_total_variance(multiply_matrices(kernel, whitener), row_count)
    return np.sqrt(variance_fraction) * features
