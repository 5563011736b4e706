"""Shortest paths under the density metric G_E and the pullback metric G_F."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from causalab_concepts.errors import InputError
from causalab_concepts.manifolds.splines import Spline

# β/α in G_E. Far from the manifold, a step costs about 30 times its length.
DENSITY_FLOOR = 1e-3
ENERGY_TOLERANCE = 1e-8
MAX_RELATIVE_GRADIENT = 1e-2  # The gradient's largest entry over the energy, at a minimum.
LBFGS_ITERATION_LIMIT_STATUS = 1
LBFGS_LINE_SEARCH_FAILURE_STATUS = 2

# As a fraction of the values' spacing. Rounding in float32 logits dominates a smaller step.
FINITE_DIFFERENCE_STEP = 0.02
MIN_RELATIVE_IMPROVEMENT = 0.01
INITIAL_DAMPING = 0.01
MAX_DAMPING = 1e3
DAMPING_DECREASE_FACTOR = 3
DAMPING_INCREASE_FACTOR = 5


def _build_convergence_error(geometry: str, max_iterations: int) -> InputError:
    return InputError(
        f"The {geometry} geodesic did not converge with `max_iterations` of {max_iterations}. "
        "Raise it."
    )


def solve_density_geodesic(
    spline: Spline, initial_path: np.ndarray, bandwidth: float, max_iterations: int = 2000
) -> np.ndarray:
    """Return the (steps, k) geodesic under G_E = 1 / (exp(−E) + β) between `initial_path`'s ends.

    E is the squared distance to the manifold over 2 bandwidth². A path of least energy,
    Σ G ‖Δz‖², is a geodesic at constant speed.
    """

    def build_path(scaled_interior: np.ndarray) -> np.ndarray:
        interior = bandwidth * scaled_interior.reshape(-1, initial_path.shape[1])
        return np.vstack([initial_path[0], interior, initial_path[-1]])

    def compute_energy_and_gradient(scaled_interior: np.ndarray) -> tuple[float, np.ndarray]:
        path = build_path(scaled_interior)
        segments = np.diff(path, axis=0) / bandwidth
        squared_lengths = (segments**2).sum(axis=1)
        offsets = (path - spline.project_points(path)) / bandwidth
        density = np.exp(-(offsets**2).sum(axis=1) / 2)
        point_metric = 1 / (density + DENSITY_FLOOR)
        segment_metric = (point_metric[1:] + point_metric[:-1]) / 2
        energy = segment_metric @ squared_lengths

        # An interior point changes the lengths of its two segments, and the metric at itself.
        length_gradient = -2 * np.diff(segment_metric[:, None] * segments, axis=0)
        metric_slopes = (point_metric**2 * density)[1:-1]
        offset_weights = metric_slopes * (squared_lengths[1:] + squared_lengths[:-1]) / 2
        metric_gradient = offset_weights[:, None] * offsets[1:-1]
        return energy, (length_gradient + metric_gradient).ravel()

    result = minimize(
        compute_energy_and_gradient,
        initial_path[1:-1].ravel() / bandwidth,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": max_iterations, "ftol": ENERGY_TOLERANCE},
    )
    # Rounding can stop the line search, which is acceptable only at a minimum.
    has_large_gradient = np.abs(result.jac).max() > MAX_RELATIVE_GRADIENT * result.fun
    has_stalled = result.status == LBFGS_LINE_SEARCH_FAILURE_STATUS and has_large_gradient
    if result.status == LBFGS_ITERATION_LIMIT_STATUS or has_stalled:
        raise _build_convergence_error("density", max_iterations)
    return build_path(result.x)


class _PullbackIterate(NamedTuple):
    """A path in units of the values' spacing, its cost, and F(z) − target at interior points."""

    path: np.ndarray
    cost: float
    residuals: np.ndarray


def solve_pullback_geodesic(
    compute_behaviour: Callable[[np.ndarray], np.ndarray],
    initial_path: np.ndarray,
    target_behaviour: np.ndarray,
    spacing: float,
    epsilon: float = 0.01,
    max_iterations: int = 40,
) -> np.ndarray:
    """Return the (steps, k) path whose behaviour follows a geodesic of the behaviour manifold.

    This minimises Σ ‖F(z) − target‖² + ε Σ ‖Δz / spacing‖² by Levenberg-Marquardt, with the ends
    fixed. F's derivative enters only as products with the k axes, taken by finite differences.

    Args:
        compute_behaviour: F, from (n, k) coordinates to (n, outputs) Hellinger coordinates.
        initial_path: (steps, k).
        target_behaviour: (steps, outputs) the geodesic, in Hellinger coordinates.
    """
    interior_count, k = initial_path[1:-1].shape
    parameter_count = interior_count * k
    interior_target = target_behaviour[1:-1]
    identity = np.eye(interior_count)
    laplacian = 2 * identity - np.eye(interior_count, k=1) - np.eye(interior_count, k=-1)
    penalty_hessian = epsilon * np.kron(laplacian, np.eye(k))

    def evaluate_path(path: np.ndarray) -> _PullbackIterate:
        residuals = compute_behaviour(spacing * path[1:-1]) - interior_target
        cost = (residuals**2).sum() + epsilon * (np.diff(path, axis=0) ** 2).sum()
        return _PullbackIterate(path, cost, residuals)

    def estimate_jacobians(iterate: _PullbackIterate) -> np.ndarray:
        """Return F's (interior points, k, outputs) derivatives."""
        shifted_points = iterate.path[1:-1, None] + FINITE_DIFFERENCE_STEP * np.eye(k)
        shifted_behaviour = compute_behaviour(spacing * shifted_points.reshape(-1, k))
        behaviour = iterate.residuals + interior_target
        differences = shifted_behaviour.reshape(interior_count, k, -1) - behaviour[:, None]
        return differences / FINITE_DIFFERENCE_STEP

    best = evaluate_path(initial_path / spacing)
    damping = INITIAL_DAMPING
    for _ in range(max_iterations):
        jacobians = estimate_jacobians(best)
        fit_gradient = np.einsum("tkv,tv->tk", jacobians, best.residuals)
        gradient = fit_gradient - epsilon * np.diff(best.path, 2, axis=0)
        fit_hessian = np.einsum("tkv,tlv,ts->tksl", jacobians, jacobians, identity)
        hessian = fit_hessian.reshape(parameter_count, -1) + penalty_hessian
        previous_cost = best.cost
        while best.cost == previous_cost and damping < MAX_DAMPING:
            damped_hessian = hessian + damping * np.eye(parameter_count)
            update = np.linalg.solve(damped_hessian, gradient.ravel()).reshape(interior_count, k)
            candidate = evaluate_path(best.path - np.pad(update, ((1, 1), (0, 0))))
            if candidate.cost < best.cost:
                best = candidate
                damping /= DAMPING_DECREASE_FACTOR
            else:
                damping *= DAMPING_INCREASE_FACTOR
        if best.cost >= previous_cost * (1 - MIN_RELATIVE_IMPROVEMENT):
            return spacing * best.path
    raise _build_convergence_error("pullback", max_iterations)
