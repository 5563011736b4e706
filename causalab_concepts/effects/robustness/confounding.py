"""Omitted-variable bias bounds, by DoubleML's sensitivity analysis."""

from dataclasses import replace

import numpy as np
import pandas as pd

from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.effects.crossfit import CrossFit
from causalab_concepts.effects.doubleml_export import build_doubleml_model
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError


def _reduce_to_single_treatment(effect: Effect, concept: str) -> CrossFit:
    """Return the fit with one treatment, whose coefficient is the concept's reported effect."""
    if effect.edit_effects and concept in effect.edit_effects.concept_fits:
        edit_fit = effect.edit_effects.concept_fits[concept]
        reported_effect = effect.edit_effects.get_identification_bounds(concept)[0].value
        psi = edit_fit.vertex_effects[0].value
        residuals = edit_fit.residuals / [1, reported_effect / (psi or 1)]
        return replace(
            effect.fit, z=residuals[:, 1:], residuals=residuals[None], folds=effect.folds[-1:]
        )
    weights = effect.scale(concept).weights[0]
    split_residuals = []
    for residuals, theta in zip(effect.residuals, effect.regression.theta_by_split, strict=True):
        y_residuals = residuals[:, 0]
        z_residuals = residuals[:, 1:]
        direction = np.linalg.solve(z_residuals.T @ z_residuals, weights)
        treatment = z_residuals @ direction / (weights @ direction)
        errors = y_residuals - z_residuals @ theta
        outcome = errors + treatment * (weights @ theta)
        split_residuals.append(np.column_stack([outcome, treatment]))
    return replace(effect.fit, z=split_residuals[0][:, 1:], residuals=np.array(split_residuals))


def confounding_bounds(effect: Effect, strength: float = 0.03) -> Analysis:
    """Bound the bias from an omitted confounder whose partial R² with Y and with Z is `strength`.

    Args:
        effect: A fit without weights or trials.
        strength: A fraction of the residual variance, from 0 to 1.

    Returns:
        A row for each concept, with bounds in the outcome's units. It needs the `doubleml` extra.

    Examples:
        >>> cc.confounding_bounds(effect, 0.05).figures
        {'strength': 0.05}
    """
    if not 0 < strength < 1:
        raise InputError(f"`strength` must be between 0 and 1, exclusive, got {strength}.")
    rows = []
    for concept, concept_effect in effect.concepts.items():
        fit = _reduce_to_single_treatment(effect, concept)
        model = build_doubleml_model([concept], effect.design, fit, np.zeros_like(fit.z))
        sensitivity = model.sensitivity_analysis(cf_y=strength, cf_d=strength).sensitivity_params
        theta_bounds = sensitivity["theta"]
        max_bias = float(theta_bounds["upper"][0] - theta_bounds["lower"][0]) / 2
        estimate = concept_effect.headline
        rows.append(
            {
                "concept": concept,
                "estimate": estimate.estimate,
                "bound_low": estimate.estimate - max_bias,
                "bound_high": estimate.estimate + max_bias,
                "ci_low": estimate.ci_low - max_bias,
                "ci_high": estimate.ci_high + max_bias,
                "robustness_value": float(sensitivity["rv"][0]),
            }
        )
    return Analysis(
        title="An omitted confounder",
        explanation=(
            f"These omitted-variable bias bounds hold if an unmeasured confounder explains up to "
            f"{strength:.0%} of the residual variance (partial R²) of both the outcome and the "
            "concept; the interval is widened by the same bias. The robustness value is the "
            "partial R² that would reduce the effect to zero."
        ),
        rows=pd.DataFrame(rows),
        figures={"strength": strength},
    )
