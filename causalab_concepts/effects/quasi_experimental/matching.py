"""Nearest-neighbour matching with replacement (§8.1)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from causalab_concepts.effects.design.columns import TableLike
from causalab_concepts.effects.quasi_experimental.comparison import (
    Comparison,
    MatchedEffect,
    build_comparison,
)
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError

MAX_MATCHES = 50_000_000
TIE_TOLERANCE = 1e-9


def matching(
    outcome: Effect | ArrayLike,
    treated: ArrayLike | str | None = None,
    covariates: TableLike | None = None,
    cluster: ArrayLike | None = None,
    *,
    neighbours: int = 4,
    caliper: float | None = 1,
    correct_bias: bool = True,
) -> MatchedEffect:
    """Estimate the ATT: `matching(y, treated, covariates)` or `matching(effect, name)`.

    Distance is the root mean square of differences in covariates, each in its own SD. Controls
    that tie with the last of the `neighbours` are all used, and none beyond the `caliper`.
    `correct_bias` adjusts for what differences remain, by regression on the matched controls.

    Args:
        outcome: (n,) outcomes; or an `Effect`, whose texts high on a concept are then the treated.
        treated: (n,) 1 or 0; or, with an `Effect`, the concept's name.
        covariates: (n, p) what to match on.
        cluster: (n,) labels of rows that are not independent.

    Returns:
        An analysis whose `effect` is in the outcome's units. `balance` compares the covariates.

    Examples:
        >>> round(cc.matching(2 * good + upmarket + noise, good, upmarket[:, None]).att, 1)
        2.0
    """
    comparison = build_comparison(outcome, treated, covariates, cluster)
    control_count = len(comparison.control_rows)
    if not 1 <= neighbours <= control_count:
        raise InputError(
            f"`neighbours` must be from 1 to the {control_count} controls, got {neighbours}."
        )
    if caliper is not None and not caliper > 0:
        raise InputError(f"`caliper` must be positive or None, got {caliper}.")
    plan = _match_nearest_neighbours(comparison, neighbours, caliper or np.inf)
    return comparison.estimate_att("Matching", plan, correct_bias)


def _match_nearest_neighbours(comparison: Comparison, neighbours: int, caliper: float) -> csr_array:
    """Return the (treated, controls) plan that weights each row's matches equally."""
    covariates = comparison.covariates.to_numpy()
    points = covariates / np.sqrt(covariates.shape[1])
    treated_points = points[comparison.treated_rows]
    control_tree = KDTree(points[comparison.control_rows])
    last_neighbour_distances, _ = control_tree.query(treated_points, [neighbours])
    radii = np.minimum(last_neighbour_distances[:, 0] + TIE_TOLERANCE, caliper)
    match_counts = control_tree.query_ball_point(treated_points, radii, return_length=True)
    if match_counts.sum() > MAX_MATCHES:
        raise InputError(
            f"Ties in `covariates` give {match_counts.sum():,} matches, and the limit is "
            f"{MAX_MATCHES:,}. Add a continuous covariate."
        )
    match_indices = np.concatenate(control_tree.query_ball_point(treated_points, radii)).astype(int)
    match_weights = np.repeat(1 / np.maximum(match_counts, 1), match_counts)
    row_offsets = np.r_[0, match_counts.cumsum()]
    shape = (len(treated_points), control_tree.n)
    return csr_array((match_weights, match_indices, row_offsets), shape=shape)
