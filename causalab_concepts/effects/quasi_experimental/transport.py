"""Optimal transport from the treated rows to the controls, through POT (§8.3)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from causalab_concepts.effects.design.columns import TableLike
from causalab_concepts.effects.quasi_experimental.comparison import MatchedEffect, build_comparison
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError, OverlapError

MAX_COST_MATRIX_SIZE = 25_000_000


def transport(
    outcome: Effect | ArrayLike,
    treated: ArrayLike | str | None = None,
    covariates: TableLike | None = None,
    cluster: ArrayLike | None = None,
    *,
    capacity: float = 2,
    z_cost: float = 0,
    w_cost: float = 1,
    caliper: float | None = 1,
    correct_bias: bool = True,
    max_iterations: int = 100_000_000,
) -> MatchedEffect:
    """Estimate the ATT by an exact transport plan. Arguments begin as those of `matching`.

    Each treated row sends one unit, and a control takes at most `capacity`: with both marginals
    fixed, the estimate would be the plain difference in means. Moving costs `w_cost` times the
    squared distance in the covariates, plus `z_cost` times the squared amount by which the gap in
    the concept misses one edit. A row that is sent further than the `caliper` is left out.

    Args:
        max_iterations: The most steps for the solver of the plan.

    Returns:
        An analysis as from `matching`. Its `plan` (n, n) has each treated row's weights.

    Examples:
        >>> round(cc.transport(2 * good + upmarket + noise, good, upmarket[:, None]).att, 1)
        2.0
    """
    comparison = build_comparison(outcome, treated, covariates, cluster)
    treated_rows = comparison.treated_rows
    control_rows = comparison.control_rows
    if len(treated_rows) * len(control_rows) > MAX_COST_MATRIX_SIZE:
        raise InputError(
            f"Transport takes at most {MAX_COST_MATRIX_SIZE:,} treated × control rows, got "
            f"{len(treated_rows):,} × {len(control_rows):,}. Use `matching`."
        )
    _validate_cost_weights(z_cost, w_cost)
    if not capacity * len(control_rows) > len(treated_rows):
        raise OverlapError(
            f"No donors: {len(control_rows)} controls of capacity {capacity} leave no choice of "
            f"matches for {len(treated_rows)} treated rows. Raise `capacity`."
        )
    points = comparison.covariates.to_numpy()
    squared_distances = cdist(points[treated_rows], points[control_rows], "sqeuclidean")
    squared_distances /= points.shape[1]
    cost = w_cost * squared_distances
    if z_cost:
        dose = comparison.dose
        cost += z_cost * (dose[treated_rows, None] - dose[control_rows] - 1) ** 2
    candidates = _find_candidate_controls(cost, capacity)
    flows = _solve_transport(cost, candidates, capacity, max_iterations)
    mean_squared_distances = (flows * squared_distances[:, candidates]).sum(axis=1)
    flows[mean_squared_distances > (caliper or np.inf) ** 2] = 0
    rows, columns = np.nonzero(flows)
    plan = csr_array((flows[rows, columns], (rows, candidates[columns])), shape=cost.shape)
    return comparison.estimate_att("Optimal transport", plan, correct_bias)


def _validate_cost_weights(z_cost: float, w_cost: float) -> None:
    if not z_cost >= 0:
        raise InputError(f"`z_cost` must be 0 or more, got {z_cost}.")
    if not w_cost >= 0:
        raise InputError(f"`w_cost` must be 0 or more, got {w_cost}.")
    if z_cost == w_cost == 0:
        raise InputError("`w_cost` must be positive when `z_cost` is 0, got 0.")


def _find_candidate_controls(cost: np.ndarray, capacity: float) -> np.ndarray:
    """Return the columns of the (treated, controls) `cost` that an optimal plan may need.

    A row's cheapest controls can together take all the mass, so it needs no others.
    """
    treated_count, control_count = cost.shape
    last_rank = min(int(treated_count / capacity), control_count - 1)
    cost_thresholds = np.partition(cost, last_rank, axis=1)[:, [last_rank]]
    return np.flatnonzero((cost <= cost_thresholds).any(axis=0))


def _solve_transport(
    cost: np.ndarray, candidates: np.ndarray, capacity: float, max_iterations: int
) -> np.ndarray:
    """Return the optimal (treated, candidates) flows."""
    import ot  # it loads every array library that is installed

    treated_count = len(cost)
    # A dummy source with zero cost fills the capacity that the treated rows do not use.
    supply = np.r_[np.ones(treated_count), capacity * len(candidates) - treated_count]
    demand = np.full(len(candidates), float(capacity))
    scaled_cost = np.vstack([cost[:, candidates] / (cost.max() or 1), np.zeros(len(candidates))])
    flows, solver_log = ot.emd(supply, demand, scaled_cost, max_iterations, log=True)
    is_feasible = np.allclose(flows.sum(axis=1), supply) and np.allclose(flows.sum(axis=0), demand)
    if solver_log["warning"] or not is_feasible:
        raise InputError(
            f"The transport solver did not converge in {max_iterations:,} iterations. Raise "
            "`max_iterations`."
        )
    return flows[:-1]
