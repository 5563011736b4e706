"""The mean effect of the pairs' edits, from people's ratings of a random subset of the pairs."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.effects.algebra import compute_least_squares_operator
from causalab_concepts.effects.analysis import Analysis, tabulate_estimates
from causalab_concepts.effects.design.builder import build_design
from causalab_concepts.effects.design.design import MIN_ROWS, Design
from causalab_concepts.effects.inference.covariance import compute_sampling_covariance
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.result import Subspace

MAX_LEVERAGE = 0.99


def _fit_least_squares(regressors: np.ndarray, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return the (p,) coefficients of (n, p) `regressors`, and their (p,) variances.

    The variances use leave-one-out residuals (HC3), which suit small samples.
    """
    outcome_weights = compute_least_squares_operator(regressors, design.weights).T
    coefficients = design.outcome @ outcome_weights
    leverage = np.minimum((outcome_weights * regressors).sum(axis=1), MAX_LEVERAGE)
    residuals = (design.outcome - regressors @ coefficients) / (1 - leverage)
    covariance, _ = compute_sampling_covariance(outcome_weights * residuals[:, None], design)
    return coefficients, np.diag(covariance)


def rated_effect(
    subspace: Subspace, changes: ArrayLike, cluster: ArrayLike | None = None
) -> Estimate:
    """Estimate the outcome's mean change over all the pairs, from a rated random subset.

    `changes` is (m,): the outcome for the positive text minus that for the negative, or NaN. This
    is a regression estimator, with each pair's movement along the concept as auxiliary variable.

    Args:
        subspace: Fitted on all m pairs.
        cluster: (m,) labels of pairs that are not independent.

    Returns:
        The estimate with its interval, in the outcome's units.

    Examples:
        >>> changes = np.where(np.arange(60) % 3, 2 + noise[:60], np.nan)
        >>> round(cc.rated_effect(praise, changes).estimate)
        2
    """
    movement = subspace.movement
    outcome_changes = np.asarray(changes, float)
    if outcome_changes.shape != movement.shape:
        raise InputError(
            f"`changes` must have one value for each of the {len(movement)} pairs, got shape "
            f"{outcome_changes.shape}."
        )
    is_rated = ~np.isnan(outcome_changes)
    rated_count = int(is_rated.sum())
    if rated_count < MIN_ROWS:
        raise InputError(f"{rated_count} pairs are rated in `changes`, and {MIN_ROWS} are needed.")
    clusters = None if cluster is None else np.asarray(cluster)[is_rated]
    design = build_design(outcome_changes[is_rated], np.arange(rated_count), cluster=clusters)
    centered_movement = movement - movement.mean()
    regressors = np.column_stack([np.ones(rated_count), centered_movement[is_rated]])
    coefficients, variances = _fit_least_squares(regressors, design)
    mean_change, slope = coefficients
    mean_change_variance, _ = variances
    # The mean movement is itself estimated, from all the pairs.
    movement_variance = slope**2 * centered_movement.var() / subspace.diagnostics.units
    return Estimate.from_variance(
        mean_change,
        variance=0,
        df=rated_count - 2,
        pair_variance=mean_change_variance + movement_variance,
    )


def summarize_rated_effects(estimates: Mapping[str, Estimate]) -> Analysis:
    """Return the report's analysis for each concept's `rated_effect`."""
    rows = [({"concept": concept}, estimate) for concept, estimate in estimates.items()]
    return Analysis(
        title="Effects from rated pairs",
        explanation=(
            "The mean difference between the outcome ratings that people gave to the two texts of "
            "a pair. It is the effect of these edits in the pairs' own texts, and uses no "
            "observational data."
        ),
        rows=tabulate_estimates(rows),
        plot="intervals",
    )
