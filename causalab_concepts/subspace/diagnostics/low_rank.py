"""Low rank (L): how much of the pairs' differences lies in the subspace."""

import numpy as np

from causalab_concepts.subspace.diagnostics.held_out import HeldOutStatistics
from causalab_concepts.subspace.diagnostics.metrics import subtract_class_means
from causalab_concepts.subspace.diagnostics.record import LowRank
from causalab_concepts.subspace.pair_sample import PairSample

MAX_STORED_EIGENVALUES = 20


def _compute_squared_row_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def compute_reconstruction_errors(differences: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return (m,) ‖Δh − UUᵀΔh‖ / ‖Δh‖ for each pair."""
    projected_squared_norms = ((differences @ basis) ** 2).sum(axis=1)
    explained_fractions = projected_squared_norms / _compute_squared_row_norms(differences)
    return np.sqrt(np.maximum(1 - explained_fractions, 0))


def compute_low_rank(
    pairs: PairSample,
    tested_pairs: PairSample,
    basis: np.ndarray,
    eigenvalues: np.ndarray,
    held_out: HeldOutStatistics,
) -> LowRank:
    """Return the in-sample R² of `pairs`, and the held-out R² of `tested_pairs` with its null.

    The null is the R² of the same axes for differences between unrelated texts of one class.
    """
    trace = eigenvalues.sum()
    r2 = ((pairs.differences @ basis) ** 2).sum() / len(pairs) / trace
    difference_sum_of_squares = _compute_squared_row_norms(tested_pairs.differences).sum()
    held_out_r2 = held_out.difference_squared_norms.sum() / difference_sum_of_squares

    deviations = subtract_class_means(tested_pairs.text_activations, tested_pairs.text_classes)
    # If each class is constant, the two ratios below are 0.
    within_class_sum_of_squares = _compute_squared_row_norms(deviations).sum() or np.inf
    unrelated_r2 = held_out.within_class_squared_norms.sum() / within_class_sum_of_squares
    random_subspace_r2 = basis.shape[1] / len(basis)
    negative_deviations, positive_deviations = np.split(deviations, 2)
    within_pair_norms = _compute_squared_row_norms(positive_deviations - negative_deviations)
    return LowRank(
        spectrum=(eigenvalues / trace)[:MAX_STORED_EIGENVALUES].tolist(),
        r2=r2,
        held_out_r2=held_out_r2,
        unrelated_r2=max(unrelated_r2, random_subspace_r2),
        median_error=float(np.median(compute_reconstruction_errors(pairs.differences, basis))),
        pairing=1 - within_pair_norms.sum() / within_class_sum_of_squares,
    )
