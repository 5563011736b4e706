"""Assumption A2: whether the outcome is linear in the concept, by DML on a spline of it."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from causalab_concepts.effects.analysis import Analysis, tabulate_estimates
from causalab_concepts.effects.crossfit import cross_fit
from causalab_concepts.effects.inference.significance import SIGNIFICANCE_LEVEL
from causalab_concepts.effects.partially_linear.score import LinearFunctional, ResidualRegression
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError

KNOT_QUANTILES = (0.05, 0.35, 0.65, 0.95)
GRID_QUANTILES = np.linspace(0.05, 0.95, 9)


def _build_natural_spline_basis(doses: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return (n, inner knots) natural cubic splines, each 1 at an inner knot and 0 at the others.

    They are linear beyond the outer knots.
    """
    spline = CubicSpline(knots, np.eye(len(knots))[:, 1:-1], bc_type="natural")
    clipped_doses = np.clip(doses, knots[0], knots[-1])
    slopes = spline(clipped_doses, 1)
    return spline(clipped_doses) + slopes * (doses - clipped_doses)[:, None]


def _fit_spline_regression(effect: Effect, spline_basis: np.ndarray) -> ResidualRegression:
    """Return the fit on the effect's last split, with treatments `spline_basis` and then Z."""
    controls = replace(effect.controls, fixed=effect.options.controls != "covariates")
    options = replace(effect.options, folds=effect.folds[-1], repeats=1, min_overlap=0, scale=None)
    treatments = np.hstack([spline_basis, effect.z])
    return cross_fit(effect.design, treatments, controls, options).fit_regression(effect.design)


def dose_response_curve(effect: Effect, concept: str | None = None) -> Analysis:
    """Estimate the outcome along the concept, relative to its median, adjusted for the controls.

    Args:
        effect: A fit.
        concept: Its name, if there are several.

    Returns:
        Rows along `edits`, the distance from the median text in typical edits, with the change in
        the outcome and its interval. `figures["linearity_p_value"]` tests a straight line.

    Examples:
        >>> list(cc.dose_response_curve(effect).table())
        ['edits', 'estimate', 'se', 'ci_low', 'ci_high']
    """
    name = effect.resolve(concept)
    doses = effect.z @ effect.position(name)
    doses -= np.median(doses)
    knots = np.quantile(doses, KNOT_QUANTILES)
    if not (np.diff(knots) > 1e-6).all():
        raise InputError(
            f"The texts have too few different positions on {name} for a curve: the spline's "
            f"knots must be distinct, got {knots.round(3).tolist()}."
        )
    regression = _fit_spline_regression(effect, _build_natural_spline_basis(doses, knots))

    grid = np.quantile(doses, GRID_QUANTILES)
    edit_in_z = np.zeros(len(effect.theta))
    edit_in_z[effect.axes(name)] = effect.subspaces[name].typical_step()
    basis_at_median = _build_natural_spline_basis(np.zeros(1), knots)
    spline_weights = _build_natural_spline_basis(grid, knots) - basis_at_median
    curve_weights = np.hstack([spline_weights, np.outer(grid, edit_in_z)])
    estimates = regression.estimate_functional(LinearFunctional(curve_weights, curve_weights))
    rows = [({"edits": dose}, estimate) for dose, estimate in zip(grid, estimates, strict=True)]

    spline_selector = np.eye(spline_weights.shape[1], curve_weights.shape[1])
    p_value = regression.compute_joint_p_value(LinearFunctional(spline_selector, spline_selector))
    if p_value < SIGNIFICANCE_LEVEL:
        conclusion = "It is nonlinear, so the reported effect is an average slope"
    else:
        conclusion = "It is consistent with a straight line"
    return Analysis(
        title=f"The outcome along {name}",
        explanation=(
            "The dose-response curve: the expected change in the outcome from the median text, "
            f"adjusted for the controls. {conclusion} (p = {p_value:.2g}). These intervals treat "
            "the subspace as known."
        ),
        rows=tabulate_estimates(rows).drop(columns="p_value"),
        plot="curve",
        figures={"linearity_p_value": p_value},
    )
