"""Entanglement (E): whether the subspace also carries nuisances or other concepts."""

import numpy as np
from scipy.special import betaincinv

from causalab_concepts.subspace.diagnostics.held_out import fit_class_positions
from causalab_concepts.subspace.diagnostics.metrics import (
    NORMAL_QUANTILE_95,
    NORMAL_QUANTILE_975,
    compute_auc,
    subtract_class_means,
)
from causalab_concepts.subspace.diagnostics.record import ConceptInterference, NuisanceLeakage
from causalab_concepts.subspace.geometry import compute_principal_cosines, normalize_rows
from causalab_concepts.subspace.pair_sample import PairSample

MIN_RESIDUAL_DEGREES_OF_FREEDOM = 2
# Relative to the nuisance's largest absolute value. A smaller range is rounding error.
MIN_RELATIVE_NUISANCE_RANGE = 1e-9


def compute_nuisance_leakage(
    pairs: PairSample, basis: np.ndarray, nuisance: np.ndarray
) -> NuisanceLeakage:
    """Return how much the coordinates follow a nuisance. Pairs where it is NaN are omitted.

    `nuisance` is its change in each pair, (m,), or its value in both texts, (m, 2).
    """
    has_text_values = nuisance.ndim == 2
    changes = nuisance[:, 1] - nuisance[:, 0] if has_text_values else nuisance
    is_known = ~np.isnan(changes)
    pairs = pairs.select(is_known)
    changes = changes[is_known]
    k = basis.shape[1]
    degrees_of_freedom = len(changes) - k - 1
    if degrees_of_freedom < MIN_RESIDUAL_DEGREES_OF_FREEDOM:
        return NuisanceLeakage(correlation=0, null_correlation=1, share=None)
    explained_fraction = None
    if has_text_values and pairs.class_count == 2:
        explained_fraction = _bound_explained_edit_fraction(pairs, basis, nuisance[is_known])
    return NuisanceLeakage(
        correlation=_compute_multiple_correlation(pairs.differences @ basis, changes),
        # Under independence, R² has a Beta(k / 2, degrees of freedom / 2) distribution.
        null_correlation=np.sqrt(betaincinv(k / 2, degrees_of_freedom / 2, 0.95)),
        share=explained_fraction,
    )


def _compute_multiple_correlation(predictors: np.ndarray, target: np.ndarray) -> float:
    """Return R for the regression of the (m,) `target` on the (m, k) `predictors`, or 0."""
    if np.ptp(target) == 0:
        return 0
    target = target - target.mean()
    predictors = predictors - predictors.mean(axis=0)
    coefficients, *_ = np.linalg.lstsq(predictors, target)
    fitted = predictors @ coefficients
    return np.sqrt(fitted @ fitted / (target @ target))


def _bound_explained_edit_fraction(
    pairs: PairSample, basis: np.ndarray, nuisance: np.ndarray
) -> float | None:
    """Return a lower 95% bound on the fraction of the typical edit that the nuisance explains.

    A correlation cannot detect a change that every pair shares, such as three added words. The
    (m, 2) values of `nuisance` can: its within-class slope on the axis, times its mean change,
    predicts a part of the edit. Return None if the nuisance is constant within each class.
    """
    axis = basis @ (pairs.edit @ basis)
    projections = np.concatenate([pairs.negative @ axis, pairs.positive @ axis])
    nuisance_values = nuisance.T.ravel()
    columns = np.column_stack([projections, nuisance_values])
    centred_projections, centred_nuisance = subtract_class_means(columns, pairs.text_classes).T
    min_range = MIN_RELATIVE_NUISANCE_RANGE * np.abs(nuisance_values).max()
    if np.ptp(centred_nuisance) <= min_range or not axis.any():
        return None
    nuisance_sum_of_squares = centred_nuisance @ centred_nuisance
    slope = centred_nuisance @ centred_projections / nuisance_sum_of_squares
    residual_sum_of_squares = ((centred_projections - slope * centred_nuisance) ** 2).sum()
    slope_se = np.sqrt(residual_sum_of_squares / nuisance_sum_of_squares / (len(pairs) - 2))
    oriented_changes = (nuisance[:, 1] - nuisance[:, 0]) * pairs.orientations
    change_per_edit = oriented_changes.mean() / (pairs.edit @ axis)
    lower_bound = slope * change_per_edit - NORMAL_QUANTILE_95 * abs(slope_se * change_per_edit)
    return float(np.clip(lower_bound, 0, 1))


def compute_concept_interference(
    basis: np.ndarray, other_basis: np.ndarray, other_pairs: PairSample
) -> ConceptInterference:
    """Return the angles to another concept, and how well `basis` separates that one's two sides."""
    cosines = compute_principal_cosines(basis, other_basis)
    class_positions = fit_class_positions(other_pairs, basis)
    directions = normalize_rows(other_pairs.contrasts @ class_positions)
    midpoints = class_positions[other_pairs.classes].mean(axis=1)
    negative_scores = ((other_pairs.negative @ basis - midpoints) * directions).sum(axis=1)
    positive_scores = ((other_pairs.positive @ basis - midpoints) * directions).sum(axis=1)
    auc = compute_auc(negative_scores, positive_scores)
    # Under the null, the Mann-Whitney AUC of m texts a side has variance (2m + 1) / (12 m²).
    pair_count = len(other_pairs)
    null_prediction = 2 * NORMAL_QUANTILE_975 * np.sqrt((2 * pair_count + 1) / 12) / pair_count
    return ConceptInterference(
        cosine=cosines[0],
        angles=np.degrees(np.arccos(cosines)).tolist(),
        cross_prediction=max(2 * auc - 1, 0),
        null_prediction=min(null_prediction, 1),
    )
