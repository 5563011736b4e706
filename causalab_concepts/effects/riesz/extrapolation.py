"""Confounding outside the span of the observed activations, which no weights can balance.

It exists only where there are no more distinct texts than dimensions.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from causalab_concepts.effects.algebra import compute_gram_matrix
from causalab_concepts.effects.estimator_constants import CONSTANTS

TOO_FEW_ROWS_MESSAGE = (
    "Confounding cannot be removed: held-out texts differ in ways that the other rows do not "
    "span, so there are too few rows for this model's width. Add rows, or use a narrower model."
)


class ExtrapolationBias(NamedTuple):
    """The (q,) size of each contrast's bias, and that size less one standard error."""

    estimate: np.ndarray
    lower_bound: np.ndarray


def compute_out_of_span_fraction(activations: np.ndarray) -> float:
    """Return the fraction of a left-out row's variance that is outside the other rows' span."""
    row_count, width = activations.shape
    if row_count > width or not activations.any():
        return 0.0
    gram = compute_gram_matrix(activations.T.astype(float))
    mean_squared_norm = np.trace(gram) / row_count
    identity = np.eye(row_count)
    # The constant joins the span, since centring has made the rows linearly dependent.
    jitter = CONSTANTS.span_jitter * mean_squared_norm * identity
    factor = cho_factor(gram + mean_squared_norm + jitter)
    squared_distances = 1 / np.diag(cho_solve(factor, identity))
    return float(np.mean(squared_distances) / mean_squared_norm)


def estimate_extrapolation_bias(
    weight_changes: np.ndarray,
    outcome: np.ndarray,
    residuals: np.ndarray,
    out_of_span_fraction: float,
    outcome_scale: float,
) -> ExtrapolationBias:
    """Return the confounding that balancing removed in the span, extrapolated outside it.

    This is a heuristic. The estimate also depends on the part of the contrast that is outside the
    span, which about doubles a proportional extrapolation.

    Args:
        weight_changes: (n, q) the weights that balance no penalized feature, less the final ones.
        outcome, residuals: (n,) each; the residuals are out of fold.
        out_of_span_fraction: From `compute_out_of_span_fraction`.
        outcome_scale: Converts `outcome @ weight_changes` to the outcome's units.
    """
    multiplier = (
        CONSTANTS.extrapolation_multiplier
        * outcome_scale
        * out_of_span_fraction
        / (1 - out_of_span_fraction)
    )
    removed_confounding = np.abs(outcome @ weight_changes)
    standard_error = np.linalg.norm(residuals * weight_changes.T, axis=1)
    return ExtrapolationBias(
        estimate=multiplier * removed_confounding,
        lower_bound=multiplier * np.maximum(removed_confounding - standard_error, 0),
    )
