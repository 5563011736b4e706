"""The correction of ψ for measurement error, from gold-standard labels.

Let T be a text's label. An edit changes the text, and takes T from 0 to 1. With E[Y | text, T]
linear in T, its effect is

    ψ + β (1 − ρ),

where ρ is the edit's change in E[T | text], and β is the slope of Y − E[Y | text] on
T − E[T | text]. For a binary concept β is the whole effect, and for one that the text determines it
is 0. ψ comes from all the rows. ρ is ψ's weighted sum applied to T: to a prediction of it in every
row, plus the labelled rows' residuals over their sampling probabilities, as in prediction-powered
(Angelopoulos et al., 2023) and design-based inference (Egami et al., 2023).
"""

from dataclasses import dataclass

import numpy as np

from causalab_concepts.core.grouping import sum_by_group
from causalab_concepts.data.labels import Labels
from causalab_concepts.effects.algebra import (
    compute_barycentric_coordinates,
    compute_least_squares_operator,
)
from causalab_concepts.effects.design.design import MIN_ROWS, Design
from causalab_concepts.effects.edit_effect.concept_fit import ConceptFit, LabelPredictors
from causalab_concepts.effects.edit_effect.influence import InfluenceEstimate
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.riesz.features import standardize_columns
from causalab_concepts.errors import InputError

MIN_LABELS_PER_CLASS = CONSTANTS.min_labels_per_class


@dataclass(frozen=True)
class LabelCorrection:
    """The corrected effect, β and ρ, for each of a `ConceptFit`'s vertices."""

    vertex_effects: list[InfluenceEstimate]
    label_slopes: np.ndarray
    attenuation_factors: np.ndarray


@dataclass(frozen=True)
class _LabelModel:
    """A model of E[T | text]. Each array is (n,).

    Attributes:
        labels: T, with 0 in unlabelled rows.
        is_labelled: Whether a row has a label.
        weights: The sampling weight over the probability of a label, and 0 in unlabelled rows.
        predictions: E[T | text].
        residuals: T less its prediction, and 0 in unlabelled rows.
        outcome_slope_weights: Times `labels`, they give the mean slope on the predicted outcome.
        parameter_count: The number of coefficients.
    """

    labels: np.ndarray
    is_labelled: np.ndarray
    weights: np.ndarray
    predictions: np.ndarray
    residuals: np.ndarray
    outcome_slope_weights: np.ndarray
    parameter_count: int


@dataclass(frozen=True)
class _LabelSlopes:
    """β at each of q vertices.

    Attributes:
        values: (q,).
        row_influence: (q, n).
        assumed_biases: (q,) what was subtracted for the signal that the outcome's model missed.
    """

    values: np.ndarray
    row_influence: np.ndarray
    assumed_biases: np.ndarray


def require_enough_labels(labels: np.ndarray, concept: str) -> None:
    """Raise InputError unless (n,) `labels`, with NaN for none, suffice for a correction."""
    negative_count = (labels == 0).sum()
    positive_count = (labels == 1).sum()
    if min(negative_count, positive_count) < MIN_LABELS_PER_CLASS:
        raise InputError(
            f"`labels` for {concept} must have at least {MIN_LABELS_PER_CLASS} labels of each "
            f"side, got {negative_count} negative and {positive_count} positive. Label more rows."
        )
    labelled_count = np.isfinite(labels).sum()
    if labelled_count < MIN_ROWS:
        raise InputError(
            f"`labels` for {concept} must cover at least {MIN_ROWS} rows, got {labelled_count}. "
            "Label more rows."
        )


def _fit_label_model(
    predictors: LabelPredictors,
    moderators: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
) -> _LabelModel:
    """Return a linear model of the `labels`, with one saturating term in its linear prediction."""
    other_columns = [
        predictors.probability,
        predictors.position,
        predictors.residualized_probability,
    ]
    outcome_index = len(other_columns)
    columns = standardize_columns(np.column_stack([*other_columns, predictors.predicted_outcome]))
    regressors = np.c_[columns, moderators, np.ones(len(labels))]
    tolerance = CONSTANTS.label_predictor_rank_tolerance

    # A probability p is bounded, and tanh(4p − 2) saturates as p nears 0 or 1.
    index_coefficients = 4 * compute_least_squares_operator(regressors, weights, tolerance) @ labels
    saturating_term = np.tanh(regressors @ index_coefficients - 2)
    extended_regressors = np.c_[regressors, saturating_term]
    operator = compute_least_squares_operator(extended_regressors, weights, tolerance)
    predictions = extended_regressors @ (operator @ labels)

    mean_derivative = np.mean(1 - saturating_term**2)
    indirect_weights = mean_derivative * index_coefficients[outcome_index] * operator[-1]
    outcome_sd = predictors.predicted_outcome.std() or 1
    is_labelled = weights > 0
    return _LabelModel(
        labels=labels,
        is_labelled=is_labelled,
        weights=weights,
        predictions=predictions,
        residuals=(labels - predictions) * is_labelled,
        outcome_slope_weights=(operator[outcome_index] + indirect_weights) / outcome_sd,
        parameter_count=extended_regressors.shape[1],
    )


def _estimate_intraclass_correlation(
    model: _LabelModel, design: Design
) -> tuple[float, np.ndarray]:
    """Return the label residuals' correlation within fixed-effect groups, and its (n,) influence.

    The outcome's residuals have lost that fraction of the label's effect, with the group means.
    """
    residuals = model.residuals
    label_indicators = model.is_labelled.astype(float)
    residual_variance = np.mean(residuals[model.is_labelled] ** 2) or 1
    total_correlation = 0.0
    influence = np.zeros(len(residuals))
    groupings = design.fixed_effects.codes if design.fixed_effects else []
    for codes in groupings:
        partner_sums = sum_by_group(codes, residuals)[codes] - residuals
        partner_counts = sum_by_group(codes, label_indicators)[codes] - label_indicators
        cross_products = residuals * partner_sums / residual_variance
        denominator = partner_counts @ label_indicators + CONSTANTS.group_correlation_pseudocount
        correlation = cross_products.sum() / denominator
        if correlation > 0:
            total_correlation += correlation
            expected_products = correlation * partner_counts * label_indicators
            influence = influence + (cross_products - expected_products) / denominator
    return min(total_correlation, CONSTANTS.max_group_correlation), influence


def _estimate_label_slopes(
    fit: ConceptFit,
    model: _LabelModel,
    outcome_residuals: np.ndarray,
    moderators: np.ndarray,
    design: Design,
) -> _LabelSlopes:
    """Return β, the regression of the outcome's residuals on those of the labels."""
    solution = fit.solution
    # Controls that are fitted to all the rows absorb a fraction of each row's own residual.
    retained_fraction = 1 - solution.leverage
    if design.absorbed_effects:
        retained_fraction = retained_fraction * (1 - design.absorbed_effects.leverage)
    correlation, correlation_influence = _estimate_intraclass_correlation(model, design)
    retained_fraction = retained_fraction * (1 - correlation)

    vertex_weights = compute_barycentric_coordinates(moderators)
    regressors = model.residuals[:, None] * vertex_weights
    gram = regressors.T * (model.weights * retained_fraction) @ regressors
    jitter = CONSTANTS.label_slope_jitter * model.weights[model.is_labelled].mean()
    inverse_gram = np.linalg.inv(gram + jitter * np.eye(len(gram)))
    operator = regressors * model.weights[:, None] @ inverse_gram

    # The residuals still contain some of the text's effect on Y, which is no effect of the label.
    # It is assumed to covary with the label as the predicted outcome does.
    out_of_fold = solution.out_of_fold_residuals
    excess_squares = out_of_fold * (out_of_fold - solution.in_sample_residuals)
    missed_variance = max(design.weights @ excess_squares / len(design), 0)
    bias_multipliers = missed_variance * (design.weights @ vertex_weights) @ inverse_gram
    assumed_biases = bias_multipliers * (model.outcome_slope_weights @ model.labels)
    slopes = outcome_residuals @ operator - assumed_biases

    model_leverage = model.parameter_count / model.is_labelled.sum()
    leverage = retained_fraction * (operator * regressors).sum(axis=1) + model_leverage
    leverage = np.minimum(leverage, CONSTANTS.max_label_leverage)
    regression_residuals = outcome_residuals - retained_fraction * (regressors @ slopes)
    leave_one_out_residuals = regression_residuals / (1 - leverage)
    row_influence = (
        operator.T * leave_one_out_residuals
        - np.outer(bias_multipliers, model.outcome_slope_weights) * model.residuals
        + np.outer(slopes, correlation_influence) / (1 - correlation)
    )
    return _LabelSlopes(slopes, row_influence, assumed_biases)


def _impute_label_residuals(
    model: _LabelModel, outcome_residuals: np.ndarray, inverse_probabilities: np.ndarray
) -> np.ndarray:
    """Return every row's label residual, by augmented inverse-probability weighting."""
    cross_product = model.weights * model.residuals @ outcome_residuals
    predicted = outcome_residuals * cross_product / (model.weights @ outcome_residuals**2 or 1)
    return predicted + inverse_probabilities * (model.residuals - predicted)


def correct_with_labels(
    fit: ConceptFit,
    labels: Labels,
    concept: str,
    design: Design,
    moderators: np.ndarray | None = None,
) -> LabelCorrection:
    """Return ψ + β (1 − ρ). `moderators` are the (n, j) ones that `fit` was made with."""
    require_enough_labels(labels.sides[concept], concept)
    if moderators is None:
        moderators = np.empty((len(design), 0))
    inverse_probabilities = labels.compute_sampling_weights(concept)
    model = _fit_label_model(
        fit.label_predictors,
        moderators,
        np.nan_to_num(labels.sides[concept]),
        design.weights * inverse_probabilities,
    )
    outcome_residuals = fit.solution.compute_stacked_residuals(design)
    imputed_residuals = _impute_label_residuals(model, outcome_residuals, inverse_probabilities)
    attenuation_factors = fit.solution.weights.T @ (model.predictions + imputed_residuals)
    slopes = _estimate_label_slopes(fit, model, outcome_residuals, moderators, design)

    vertex_effects = []
    for vertex, psi in enumerate(fit.vertex_effects):
        beta = slopes.values[vertex]
        rho = attenuation_factors[vertex]
        rho_term = beta * fit.solution.weights[:, vertex] * imputed_residuals
        beta_term = (1 - rho) * slopes.row_influence[vertex]
        pair_terms = InfluenceEstimate.combine_linearly([(1, psi), (-beta, fit.attenuation_factor)])
        effect = InfluenceEstimate(
            value=psi.value + beta * (1 - rho),
            row_influence=psi.row_influence - rho_term + beta_term,
            pair_influence=pair_terms.pair_influence,
            assumed_correction=(rho - 1) * slopes.assumed_biases[vertex],
        )
        vertex_effects.append(effect)
    return LabelCorrection(vertex_effects, slopes.values, attenuation_factors)
