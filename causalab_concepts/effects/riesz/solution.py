"""Contrasts of the outcome as weighted sums of it, with the inputs of their variance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.inference.covariance import compute_sampling_covariance
from causalab_concepts.effects.riesz.extrapolation import TOO_FEW_ROWS_MESSAGE
from causalab_concepts.effects.riesz.selection import FeatureName
from causalab_concepts.errors import OverlapError


@dataclass(frozen=True)
class RieszSolution:
    """q contrasts over n rows and m pairs, in the outcome's units.

    Attributes:
        weights: (n, q); the contrasts are `weights.T @ outcome`.
        in_sample_residuals: (n,) from the fit to all the rows.
        out_of_fold_residuals: (n,) from the fit without the row's fold.
        preselection_residuals: (n,) out of fold too, but without the selected features.
        shrunk_pair_effects: (m,) each edit's change in the fit at the prediction penalty.
        debiased_pair_effects: (m,) the same at the undersmoothed penalty.
        unpenalized_slopes: (f,) the debiased coefficients of the caller's unpenalized features.
        leverage: (n,) on the covariates, which makes the residuals too small.
        extrapolation_bias: (q,) the confounding outside the span of the observed activations.
        min_extrapolation_bias: (q,) that bias less one standard error.
    """

    weights: np.ndarray
    in_sample_residuals: np.ndarray
    out_of_fold_residuals: np.ndarray
    preselection_residuals: np.ndarray
    shrunk_pair_effects: np.ndarray
    debiased_pair_effects: np.ndarray
    unpenalized_slopes: np.ndarray
    leverage: np.ndarray
    extrapolation_bias: np.ndarray
    min_extrapolation_bias: np.ndarray

    def compute_sandwich_variances(self, residuals: np.ndarray, design: Design) -> np.ndarray:
        """Return the (q,) cluster-robust variances of the contrasts, for (n,) `residuals`."""
        covariance, _ = compute_sampling_covariance(self.weights * residuals[:, None], design)
        return np.diag(covariance)

    def compute_calibration_factor(self, design: Design) -> float:
        """Return the contrasts' variance over the sandwich variance of the out-of-fold residuals.

        It is usually below 1. Out-of-fold residuals contain signal that the weights balance away,
        and in-sample residuals are too small. Their product estimates the variance of the noise
        (as in Kline, Saggio and Sølvsten, 2020). The squared extrapolation bias is added to it.

        Raises:
            OverlapError: If the extrapolation bias is clearly large beside the standard error.
        """
        leverage_scale = np.sqrt(1 - self.leverage)
        in_sample = self.in_sample_residuals / leverage_scale
        out_of_fold = self.out_of_fold_residuals / leverage_scale
        # The polarization identity gives the product of the two from two variances.
        variance_of_sum = self.compute_sandwich_variances(in_sample + out_of_fold, design)
        variance_of_difference = self.compute_sandwich_variances(in_sample - out_of_fold, design)
        cross_variance = (variance_of_sum - variance_of_difference) / 4
        out_of_fold_variance = self.compute_sandwich_variances(out_of_fold, design)
        min_variance = CONSTANTS.min_calibration_factor * out_of_fold_variance
        noise_variance = np.maximum(cross_variance, min_variance) + CONSTANTS.min_denominator

        max_squared_bias = CONSTANTS.max_extrapolation_bias_in_ses**2 * noise_variance
        if (self.min_extrapolation_bias**2 > max_squared_bias).any():
            raise OverlapError(TOO_FEW_ROWS_MESSAGE)
        mean_squared_error = noise_variance + self.extrapolation_bias**2
        sandwich_variance = self.compute_sandwich_variances(self.out_of_fold_residuals, design)
        return float(np.mean(mean_squared_error / (sandwich_variance + CONSTANTS.min_denominator)))

    def compute_stacked_residuals(self, design: Design) -> np.ndarray:
        """Return the (n,) residuals of the best convex combination of the two out-of-fold fits.

        The selection thresholds are low, which suits balancing but makes the prediction noisy.
        """
        difference = self.out_of_fold_residuals - self.preselection_residuals
        cross_product = design.weights @ (difference * self.out_of_fold_residuals)
        preselection_weight = cross_product / (design.weights @ difference**2 or 1)
        return self.out_of_fold_residuals - np.clip(preselection_weight, 0, 1) * difference

    def estimate_pair_effect_deviations(self) -> np.ndarray:
        """Return the (m,) centred pair effects, scaled to vary as much as the true ones.

        This is a heuristic. The shrunk effects vary too little and the debiased ones too much, so
        their covariance is taken as the true variance.
        """
        shrunk = self.shrunk_pair_effects - self.shrunk_pair_effects.mean()
        debiased = self.debiased_pair_effects - self.debiased_pair_effects.mean()
        reliability = shrunk @ debiased / (debiased @ debiased or 1)
        return debiased * np.sqrt(np.clip(reliability, 0, 1))


@dataclass(frozen=True)
class SolverRecord:
    """The data-dependent choices in one batch and one split.

    Attributes:
        row_indices: (n,) the batch's rows in the design.
        folds: (n,) the fold of each.
        prediction_penalty: The REML estimate, which gives the residuals.
        lower_penalty: The smallest penalty in its likelihood interval.
        undersmoothed_penalty: The penalty that gives the weights.
        out_of_span_fraction: See `compute_out_of_span_fraction`.
        selected_features: For each fold, the features that were selected without its rows.
    """

    row_indices: np.ndarray
    folds: np.ndarray
    prediction_penalty: float
    lower_penalty: float
    undersmoothed_penalty: float
    out_of_span_fraction: float
    selected_features: list[list[FeatureName]]


@dataclass(frozen=True)
class BatchSolution:
    """The solution in a batch that has `weight_fraction` of the design's sampling weight."""

    solution: RieszSolution
    weight_fraction: float
    record: SolverRecord


def average_solutions(batches: Sequence[BatchSolution], row_count: int) -> RieszSolution:
    """Return the weighted mean of the solutions of several batches or splits, over all the rows."""
    total_fraction = sum(batch.weight_fraction for batch in batches)
    contrast_count = batches[0].solution.weights.shape[1]
    weights = np.zeros((row_count, contrast_count))
    in_sample_sums = np.zeros(row_count)
    out_of_fold_sums = np.zeros(row_count)
    preselection_sums = np.zeros(row_count)
    leverage = np.zeros(row_count)
    split_counts = np.zeros(row_count)
    for batch in batches:
        rows = batch.record.row_indices
        weights[rows] += batch.solution.weights * batch.weight_fraction / total_fraction
        in_sample_sums[rows] += batch.solution.in_sample_residuals
        out_of_fold_sums[rows] += batch.solution.out_of_fold_residuals
        preselection_sums[rows] += batch.solution.preselection_residuals
        leverage[rows] = batch.solution.leverage
        split_counts[rows] += 1

    def average_field(get_field: Callable[[RieszSolution], np.ndarray]) -> np.ndarray:
        terms = [
            get_field(batch.solution) * batch.weight_fraction / total_fraction for batch in batches
        ]
        return np.sum(terms, axis=0)

    return RieszSolution(
        weights=weights,
        in_sample_residuals=in_sample_sums / split_counts,
        out_of_fold_residuals=out_of_fold_sums / split_counts,
        preselection_residuals=preselection_sums / split_counts,
        shrunk_pair_effects=average_field(lambda solution: solution.shrunk_pair_effects),
        debiased_pair_effects=average_field(lambda solution: solution.debiased_pair_effects),
        unpenalized_slopes=average_field(lambda solution: solution.unpenalized_slopes),
        leverage=leverage,
        extrapolation_bias=average_field(lambda solution: solution.extrapolation_bias),
        min_extrapolation_bias=average_field(lambda solution: solution.min_extrapolation_bias),
    )
