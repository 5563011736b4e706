"""Every constant of the default estimator. docs/estimator.md shows where each one enters.

The annotation of a field gives its origin:

- `Literature`: it follows from a published result.
- `Numerical`: it guards against rounding, bounds memory or time, or seeds a random stream.
- `Tuned`: it was chosen by judgement or by simulation, and has no derivation.
"""

from dataclasses import dataclass
from typing import Annotated

type Literature[T] = Annotated[T, "literature"]
type Numerical[T] = Annotated[T, "numerical"]
type Tuned[T] = Annotated[T, "tuned"]


@dataclass(frozen=True)
class EstimatorConstants:
    # Batches and covariates (riesz/batch.py)
    # A batch has many times as many rows as features, so a larger one would gain little.
    max_batch_rows: Numerical[int] = 20_000
    batch_seed: Numerical[int] = 0
    residualization_chunk_columns: Numerical[int] = 256
    max_discrete_values: Tuned[int] = 4
    rows_per_covariate_spline: Tuned[int] = 50
    covariate_rank_tolerance: Numerical[float] = 1e-9
    max_covariate_leverage: Numerical[float] = 0.99
    max_fold_fraction: Tuned[float] = 0.9

    # Features (riesz/features.py, riesz/feature_space.py)
    constant_value_tolerance: Numerical[float] = 1e-6
    constant_sd_tolerance: Numerical[float] = 1e-12
    # A fraction of the mean SD, so that the rounding of a nearly constant unit is not amplified.
    min_relative_activation_sd: Tuned[float] = 0.1
    spline_knot_quantiles: Tuned[tuple[float, ...]] = (0.15, 0.38, 0.62, 0.85)
    principal_rank_tolerance: Numerical[float] = 1e-9
    rows_per_principal_axis: Tuned[int] = 15
    max_principal_axes: Numerical[int] = 1024
    kernel_axis_count: Tuned[int] = 32
    texts_per_landmark: Tuned[int] = 5
    max_landmarks: Tuned[int] = 512
    landmark_seed: Numerical[int] = 0
    kernel_rank_tolerance: Numerical[float] = 1e-6
    max_ngram_length: Tuned[int] = 2
    max_vocabulary_size: Tuned[int] = 1000
    min_texts_per_word: Tuned[int] = 3

    # The probe (edit_effect/probe.py)
    probe_penalty: Tuned[float] = 1 / 30
    probe_tolerance: Numerical[float] = 1e-3
    max_probe_iterations: Numerical[int] = 1000
    probe_fold_count: Tuned[int] = 8
    min_pairs_for_fewer_folds: Numerical[int] = 400
    reduced_probe_fold_count: Numerical[int] = 4
    probe_fold_stream: Numerical[int] = 9
    min_wording_groups: Tuned[int] = 5
    max_wording_group_fraction: Tuned[float] = 0.5
    min_prevalence: Tuned[float] = 0.05
    min_probe_separation: Numerical[float] = 1e-9
    min_attenuation_factor: Tuned[float] = 0.02

    # Penalties (riesz/ridge.py, riesz/solver.py)
    # The grid is of the noise's variance over the variance that one kind of feature explains.
    min_penalty_exponent: Tuned[int] = -4
    max_penalty_exponent: Tuned[int] = 3
    penalty_grid_size: Tuned[int] = 22
    # The 95% quantile of χ² with one degree of freedom.
    likelihood_ratio_cutoff: Literature[float] = 3.84
    # The penalty of a standardised "unpenalized" feature, which resolves exact collinearity.
    unpenalized_jitter: Numerical[float] = 0.01
    dual_rank_tolerance: Numerical[float] = 1e-10
    min_undersmoothing_divisor: Tuned[int] = 30
    # An outcome that shows no signal must not switch the balancing off.
    max_undersmoothed_penalty_per_row: Tuned[float] = 1e-4
    spectral_band_width: Tuned[int] = 2
    min_band_energy: Numerical[float] = 1e-30

    # Projection pursuit (riesz/projection_pursuit.py)
    max_direction_count: Tuned[int] = 3
    min_direction_t: Tuned[float] = 3.5
    gauss_newton_step_count: Tuned[int] = 6
    gauss_newton_damping: Numerical[float] = 1e-6
    lanczos_tolerance: Numerical[float] = 1e-3
    min_residual_sd: Numerical[float] = 1e-3

    # Feature selection (riesz/selection.py)
    # The thresholds are low, since a missed feature gives bias and a needless one only noise.
    min_word_t: Tuned[float] = 2.5
    min_interaction_t: Tuned[float] = 3.2
    word_pass_count: Tuned[int] = 2
    screened_count: Tuned[int] = 100
    large_sample_screened_count: Tuned[int] = 20
    large_sample_rows_per_feature: Tuned[int] = 4
    max_selected_count: Tuned[int] = 100
    rows_per_selected_feature: Tuned[int] = 8
    interaction_budget_divisor: Tuned[int] = 4
    max_parent_covariates: Tuned[int] = 12
    max_parent_words: Tuned[int] = 8
    common_word_count: Tuned[int] = 150
    length_step_quantiles: Tuned[tuple[float, ...]] = (0.25, 0.5, 0.75)
    word_product_score_offset: Numerical[int] = 1
    relative_collinearity_tolerance: Numerical[float] = 1e-3
    absolute_collinearity_tolerance: Numerical[float] = 0.1

    # Variance and interval (riesz/extrapolation.py, riesz/solution.py, edit_effect/variance.py)
    # With about as many features as rows, the noise is hard to tell from the signal.
    min_calibration_factor: Tuned[float] = 0.5
    span_jitter: Numerical[float] = 1e-8
    max_out_of_span_fraction: Tuned[float] = 0.75
    extrapolation_multiplier: Tuned[int] = 2
    max_extrapolation_bias_in_ses: Tuned[int] = 2
    min_denominator: Numerical[float] = 1e-300
    confidence_level: Literature[float] = 0.95

    # Labels (edit_effect/label_correction.py)
    min_labels_per_class: Tuned[int] = 10
    label_predictor_rank_tolerance: Numerical[float] = 1e-6
    # In rows. It keeps β finite where the text predicts every label.
    label_slope_jitter: Numerical[float] = 0.01
    group_correlation_pseudocount: Tuned[int] = 20
    max_group_correlation: Tuned[float] = 0.7
    max_label_leverage: Tuned[float] = 0.9

    # Fixed texts (edit_effect/text_matching.py, edit_effect/fixed_texts.py)
    max_fixed_texts: Tuned[int] = 300
    min_rows_per_fixed_text: Tuned[int] = 3
    match_cosine_quantile: Tuned[float] = 0.05
    match_cosine_fraction: Tuned[float] = 0.9
    match_detour_ratio: Tuned[float] = 1.2
    text_match_cosine_divisor: Tuned[int] = 3
    min_text_match_cosine: Tuned[float] = 0.15
    match_edit_size_quantile: Tuned[float] = 0.95
    match_edit_size_multiplier: Tuned[int] = 2
    match_edit_size_offset: Tuned[int] = 2
    lsqr_tolerance: Numerical[float] = 1e-12
    max_lsqr_iterations: Numerical[int] = 10_000
    max_contrast_error: Numerical[float] = 1e-6

    # θ (nuisance/auto.py)
    min_rows_per_unpenalized_control: Tuned[int] = 10


CONSTANTS = EstimatorConstants()
