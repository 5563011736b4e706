"""Debiased contrasts of E[Y | features], in one batch.

A contrast is eᵀβ, where e is a linear combination of the pairs' differences in the features Φ, and
β holds the outcome's coefficients. Its Riesz representer is w = Φ (ΦᵀΦ + Λ)⁻¹ e, and the estimate
is wᵀy. Its bias is the imbalance e − Φᵀw times β. So the features that matter most get no penalty.
The rest get the penalty that predicts best, divided by the fit's degrees of freedom, which
minimises the error against the worst β of the fitted size (Armstrong, Kolesár and Kwon, 2020).
"""

from dataclasses import dataclass

import numpy as np

from causalab_concepts.core.grouping import sum_by_group
from causalab_concepts.effects.algebra import multiply_matrices
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.riesz.batch import Batch
from causalab_concepts.effects.riesz.extrapolation import (
    TOO_FEW_ROWS_MESSAGE,
    compute_out_of_span_fraction,
    estimate_extrapolation_bias,
)
from causalab_concepts.effects.riesz.feature_block import FeatureBlock
from causalab_concepts.effects.riesz.feature_space import FeatureSpace
from causalab_concepts.effects.riesz.projection_pursuit import ProjectionPursuit
from causalab_concepts.effects.riesz.ridge import (
    FullSampleRidge,
    RemlPenalties,
    RidgeSpectrum,
    TrainingRidge,
)
from causalab_concepts.effects.riesz.selection import FeatureName, FeatureSelector
from causalab_concepts.effects.riesz.solution import BatchSolution, RieszSolution, SolverRecord
from causalab_concepts.errors import OverlapError


def shrink_target_by_band(
    target: np.ndarray, pair_differences: np.ndarray, pair_weights: np.ndarray
) -> np.ndarray:
    """Return the (r, q) `target`, less the pairs' sampling noise in each band of the spectrum.

    This is a heuristic. Balancing to that noise would add variance and remove no confounding.

    Args:
        target: `(pair_weights @ pair_differences).T`.
        pair_differences: (m, r) in the eigenbasis, by ascending eigenvalue.
        pair_weights: (q, m).
    """
    if len(target) == 0:
        return target
    noise = multiply_matrices((pair_differences**2).T, (pair_weights**2).T)
    eigenvalue_ranks = np.arange(len(target))[::-1]
    bands = np.sqrt(eigenvalue_ranks).astype(int) // CONSTANTS.spectral_band_width
    band_energy = np.maximum(sum_by_group(bands, target**2), CONSTANTS.min_band_energy)
    signal_fraction = 1 - sum_by_group(bands, noise) / band_energy
    return target * np.maximum(signal_fraction, 0)[bands]


@dataclass(frozen=True)
class _FoldSelection:
    """All the unpenalized features of one fold, and the names of those that were selected.

    The (n,) residuals are of the fits to its training rows, with those features and without.
    """

    unpenalized: FeatureBlock
    selected_names: list[FeatureName]
    residuals: np.ndarray
    preselection_residuals: np.ndarray


class RieszSolver:
    """Holds what all the contrasts of one batch and one split share.

    Raises:
        OverlapError: If the batch has too few rows for the width of the activations.
    """

    def __init__(
        self, batch: Batch, space: FeatureSpace, outcome: np.ndarray, design_folds: np.ndarray
    ) -> None:
        self.batch = batch
        self.space = space
        self.selector = FeatureSelector(batch, space)
        self.spectrum = RidgeSpectrum(
            batch.build_feature_block(space.penalized), batch.restrict_folds(design_folds)
        )
        residualized_outcome = batch.residualize(outcome[batch.row_indices, None])
        self.outcome_sd = residualized_outcome.std() or 1
        self.outcome = residualized_outcome / self.outcome_sd
        # Identical texts share what the features miss, so they count once in choosing a penalty.
        text_means = batch.average_within_texts(self.outcome) / batch.sqrt_weights
        self.text_mean_outcome = batch.residualize(text_means)

        _, distinct_rows = np.unique(batch.text_codes, return_index=True)
        self.out_of_span_fraction = compute_out_of_span_fraction(
            space.penalized[distinct_rows, space.activation_columns]
        )
        is_too_wide = self.out_of_span_fraction > CONSTANTS.max_out_of_span_fraction
        if is_too_wide or batch.effective_row_count < 2:
            raise OverlapError(TOO_FEW_ROWS_MESSAGE)

    def _estimate_penalties(self, unpenalized: FeatureBlock) -> RemlPenalties:
        return self.spectrum.estimate_reml_penalties(
            unpenalized.values, self.text_mean_outcome, self.batch.effective_row_count
        )

    def _undersmooth_penalty(self, penalty: float) -> float:
        degrees_of_freedom = self.spectrum.compute_degrees_of_freedom(penalty)
        divisor = max(degrees_of_freedom, CONSTANTS.min_undersmoothing_divisor)
        max_penalty = CONSTANTS.max_undersmoothed_penalty_per_row * len(self.batch)
        return min(penalty / divisor, max_penalty)

    def _add_nonlinear_directions(
        self, unpenalized: FeatureBlock
    ) -> tuple[FeatureBlock, list[FeatureName]]:
        """Return `unpenalized` with the projection pursuit features, and each direction's name."""
        penalty = self._estimate_penalties(unpenalized).estimate
        pursuit = ProjectionPursuit(
            self.batch, self.space.principal_scores, self.spectrum, self.outcome, penalty
        )
        extended, direction_count = pursuit.add_directions(unpenalized)
        names = [
            FeatureName("spline", f"activation direction {index + 1}")
            for index in range(direction_count)
        ]
        return extended, names

    def _select_features(
        self, unpenalized: FeatureBlock, held_out_fold: int | None, penalty: float
    ) -> _FoldSelection:
        ridge = TrainingRidge(
            self.spectrum, held_out_fold, penalty, self.outcome, unpenalized.values
        )
        preselection_residuals = ridge.get_residuals()
        selected = self.selector.select_features(ridge, self.outcome)
        return _FoldSelection(
            unpenalized=FeatureBlock.concatenate([unpenalized, selected.block]),
            selected_names=selected.names,
            residuals=ridge.get_residuals()[:, 0],
            preselection_residuals=preselection_residuals[:, 0],
        )

    def _estimate_penalties_after_selection(self, unpenalized: FeatureBlock) -> RemlPenalties:
        """Return the penalties given the features that a selection on all the rows adds."""
        initial_penalty = self._estimate_penalties(unpenalized).estimate
        selection = self._select_features(unpenalized, None, initial_penalty)
        return self._estimate_penalties(selection.unpenalized)

    def solve_contrasts(
        self, unpenalized: FeatureBlock, pair_weights: np.ndarray, slope_weights: np.ndarray
    ) -> BatchSolution:
        """Return the weights of q contrasts, averaged over the folds' selections of features.

        Contrast i is `pair_weights[i]` times the pairs' effects, plus `slope_weights[i]` times the
        coefficients of `unpenalized`.

        Args:
            unpenalized: The caller's f features.
            pair_weights: (q, m).
            slope_weights: (q, f).
        """
        spectrum = self.spectrum
        row_count = len(self.batch)
        contrast_count, pair_count = pair_weights.shape
        base_features, direction_names = self._add_nonlinear_directions(unpenalized)
        penalties = self._estimate_penalties_after_selection(base_features)
        prediction_penalty = penalties.estimate
        undersmoothed_penalty = self._undersmooth_penalty(penalties.lower_bound)
        target = multiply_matrices(spectrum.pair_differences.T, pair_weights.T)
        signal_target = shrink_target_by_band(target, spectrum.pair_differences, pair_weights)

        # The first six arrays are sums over the folds. Each fold fills its rows of the last three.
        weights = np.zeros((row_count, contrast_count))
        penalized_coefficients = np.zeros_like(target)
        unbalanced_weights = np.zeros((row_count, contrast_count))
        shrunk_pair_effects = np.zeros(pair_count)
        debiased_pair_effects = np.zeros(pair_count)
        slopes = np.zeros(unpenalized.feature_count)
        in_sample_residuals = np.empty(row_count)
        out_of_fold_residuals = np.empty(row_count)
        preselection_residuals = np.empty(row_count)
        selected_features = []
        for fold in range(spectrum.fold_count):
            selection = self._select_features(base_features, fold, prediction_penalty)
            selected_features.append([*direction_names, *selection.selected_names])
            features = selection.unpenalized
            ridge = FullSampleRidge(spectrum, features, self.outcome)
            exact_target = multiply_matrices(features.pair_differences.T, pair_weights.T)
            exact_target[: unpenalized.feature_count] += slope_weights.T

            signal_representer = ridge.solve_normal_equations(
                undersmoothed_penalty, signal_target, exact_target
            )
            noise_representer = ridge.solve_normal_equations(
                prediction_penalty, target - signal_target, np.zeros_like(exact_target)
            )
            for representer in (signal_representer, noise_representer):
                penalized_coefficients += representer.penalized
                weights += multiply_matrices(features.values, representer.unpenalized)
            unbalanced = ridge.solve_normal_equations(np.inf, target, exact_target)
            unbalanced_weights += multiply_matrices(features.values, unbalanced.unpenalized)

            shrunk_fit = ridge.fit_outcome(prediction_penalty)
            debiased_fit = ridge.fit_outcome(undersmoothed_penalty)
            shrunk_pair_effects += ridge.predict_pair_effects(shrunk_fit)[:, 0]
            debiased_pair_effects += ridge.predict_pair_effects(debiased_fit)[:, 0]
            slopes += debiased_fit.unpenalized[: unpenalized.feature_count, 0]

            in_fold = spectrum.folds == fold
            full_sample_residuals = self.outcome - ridge.predict_rows(shrunk_fit)
            in_sample_residuals[in_fold] = full_sample_residuals[in_fold, 0]
            out_of_fold_residuals[in_fold] = selection.residuals[in_fold]
            preselection_residuals[in_fold] = selection.preselection_residuals[in_fold]
        weights += spectrum.predict_rows(penalized_coefficients)

        fold_sum_scale = self.outcome_sd / spectrum.fold_count
        bias = estimate_extrapolation_bias(
            unbalanced_weights - weights,
            self.outcome[:, 0],
            out_of_fold_residuals,
            self.out_of_span_fraction,
            fold_sum_scale,
        )
        solution = RieszSolution(
            weights=weights * self.batch.sqrt_weights / spectrum.fold_count,
            in_sample_residuals=self._restore_outcome_units(in_sample_residuals),
            out_of_fold_residuals=self._restore_outcome_units(out_of_fold_residuals),
            preselection_residuals=self._restore_outcome_units(preselection_residuals),
            shrunk_pair_effects=shrunk_pair_effects * fold_sum_scale,
            debiased_pair_effects=debiased_pair_effects * fold_sum_scale,
            unpenalized_slopes=slopes * fold_sum_scale,
            leverage=self.batch.leverage,
            extrapolation_bias=bias.estimate,
            min_extrapolation_bias=bias.lower_bound,
        )
        record = SolverRecord(
            row_indices=self.batch.row_indices,
            folds=spectrum.folds,
            prediction_penalty=prediction_penalty,
            lower_penalty=penalties.lower_bound,
            undersmoothed_penalty=undersmoothed_penalty,
            out_of_span_fraction=self.out_of_span_fraction,
            selected_features=selected_features,
        )
        return BatchSolution(solution, self.batch.weight_fraction, record)

    def _restore_outcome_units(self, residuals: np.ndarray) -> np.ndarray:
        return residuals * self.outcome_sd / self.batch.sqrt_weights[:, 0]
