"""A model of how a pilot's variance components fall with more texts, pairs and labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from causalab_concepts.core.grouping import renumber_codes
from causalab_concepts.effects.edit_effect.influence import InfluenceEstimate
from causalab_concepts.effects.edit_effect.probe import (
    assign_probe_folds,
    predict_concept_probabilities,
)
from causalab_concepts.effects.edit_effect.result import EditEffects
from causalab_concepts.effects.edit_effect.variance import TWO_SIDED_CRITICAL_VALUE
from causalab_concepts.effects.result import Effect
from causalab_concepts.effects.riesz.features import normalize_total_variance, standardize_columns

TARGET_POWER = 0.8
MIN_ATTENUATION_FACTOR = 0.02
LEARNING_CURVE_SPLITS = 3
MAX_LEARNING_EXPONENT = 0.5


@dataclass(frozen=True)
class StudySize:
    """The numbers of observed texts, of pairs, and of labelled texts."""

    texts: int
    pairs: int
    labels: int


class _SamplingDistribution(NamedTuple):
    """The tested estimate has mean `attenuation_factor` × the effect, and this `se`."""

    attenuation_factor: float
    se: float


@dataclass(frozen=True)
class PowerModel:
    """The variance components in a pilot of `pilot_size`.

    Attributes:
        observation_variance, pair_variance: From sampling each, if the effect were zero.
        extrapolation_variance: From confounding outside the rows' span, which soon vanishes.
        attenuation_factor: ρ.
        attenuation_variance: The pairs' further variance for each squared unit of effect.
        learning_exponent: 1 − ρ is proportional to the number of pairs to minus this power.
        outcome_variance, label_variance: The residual variance of each, given the text.
        is_scale_unknown: Whether the interval must cover both a binary and a graded concept.
    """

    pilot_size: StudySize
    observation_variance: float
    pair_variance: float
    extrapolation_variance: float = 0
    attenuation_factor: float = 1
    attenuation_variance: float = 0
    learning_exponent: float = 0
    outcome_variance: float = 1
    label_variance: float = 0
    is_scale_unknown: bool = False

    def _predict_distribution(self, size: StudySize, effect: float) -> _SamplingDistribution:
        text_ratio = self.pilot_size.texts / size.texts
        pair_ratio = self.pilot_size.pairs / size.pairs
        probe_error = (1 - self.attenuation_factor) * pair_ratio**self.learning_exponent
        attenuation_factor = max(1 - probe_error, MIN_ATTENUATION_FACTOR)
        observation_variance = self.observation_variance * text_ratio
        # The effect of what the probe cannot predict adds to the outcome's noise.
        relative_noise = effect**2 * self.label_variance / self.outcome_variance
        measurement_variance = observation_variance * relative_noise
        # The pairs move the outcome's fit. More rows reduce its noise, but not its true slopes.
        pair_variance = self.pair_variance * pair_ratio * np.sqrt(text_ratio)
        extrapolation_variance = self.extrapolation_variance * text_ratio**4
        variance = observation_variance + extrapolation_variance + pair_variance
        if not size.labels or not self.label_variance:
            variance += measurement_variance + effect**2 * self.attenuation_variance * pair_ratio
            return _SamplingDistribution(attenuation_factor, np.sqrt(variance))
        label_count = min(size.labels, size.texts)
        label_information = label_count * self.label_variance
        variance += (1 - attenuation_factor) ** 2 * self.outcome_variance / label_information
        variance += measurement_variance * (size.texts / label_count - 1)
        return _SamplingDistribution(1, np.sqrt(variance))

    def compute_power(self, size: StudySize, effect: float) -> float:
        """Return the power of the two-sided 5% test, for a true `effect` per edit."""
        attenuation_factor, se = self._predict_distribution(size, effect)
        expected_z = attenuation_factor * effect / se
        return float(
            ndtr(expected_z - TWO_SIDED_CRITICAL_VALUE)
            + ndtr(-expected_z - TWO_SIDED_CRITICAL_VALUE)
        )

    def find_minimum_detectable_effect(self, size: StudySize) -> float:
        """Return the effect per edit that has `TARGET_POWER`, or infinity if none has."""
        upper_bound = 1000 * self._predict_distribution(size, 0).se
        if self.compute_power(size, upper_bound) < TARGET_POWER:
            return np.inf
        return brentq(
            lambda effect: self.compute_power(size, effect) - TARGET_POWER,
            0,
            upper_bound,
            xtol=1e-9 * upper_bound,
        )

    def compute_interval_width(self, size: StudySize, effect: float) -> float:
        """Return the expected width of the 95% interval, in the outcome's units."""
        attenuation_factor, se = self._predict_distribution(size, effect)
        if self.is_scale_unknown and attenuation_factor < 1:
            identified_set_width = abs(effect) * (1 - attenuation_factor)
            return identified_set_width + TWO_SIDED_CRITICAL_VALUE * se * (
                1 + 1 / attenuation_factor
            )
        return 2 * TWO_SIDED_CRITICAL_VALUE * se / attenuation_factor


def _estimate_learning_exponent(edits: EditEffects, concept: str) -> float:
    """Return the exponent of the probe's learning curve, from refits on halves of the pairs."""
    estimator = edits.estimator
    pair_activations = estimator.concept_pairs[concept].activations
    unit_codes, wording_codes = estimator.variance_estimator.pair_clusters[concept]
    stacked = np.concatenate(pair_activations)
    stacked_features = normalize_total_variance(standardize_columns(stacked), len(stacked))
    features = stacked_features.reshape(pair_activations.shape)

    def compute_probe_error(pair_mask: np.ndarray) -> float:
        """Return 1 − ρ for a probe that is fitted on these pairs."""
        wordings = None if wording_codes is None else renumber_codes(wording_codes[pair_mask])
        folds = assign_probe_folds(renumber_codes(unit_codes[pair_mask]), wordings, estimator.seed)
        _, pair_probabilities = predict_concept_probabilities(
            stacked_features, features[:, pair_mask], folds
        )
        return max(1 - np.diff(pair_probabilities, axis=0).mean(), 0.01)

    rng = np.random.default_rng(estimator.seed)
    half_errors = []
    for _ in range(LEARNING_CURVE_SPLITS):
        in_first_half = rng.permutation(unit_codes.max() + 1)[unit_codes] % 2 == 0
        half_errors.append(compute_probe_error(in_first_half))
        half_errors.append(compute_probe_error(~in_first_half))
    full_error = compute_probe_error(np.ones(len(unit_codes), bool))
    return float(np.clip(np.log2(np.mean(half_errors) / full_error), 0, MAX_LEARNING_EXPONENT))


def fit_power_model(pilot: Effect, concept: str) -> PowerModel:
    """Return the power model for one concept, from the pilot's standard errors."""
    concept_effect = pilot[concept]
    size = StudySize(
        texts=len(pilot.design),
        pairs=pilot.subspaces[concept].diagnostics.pairs,
        labels=concept_effect.measurement.labels if concept_effect.measurement else 0,
    )
    if pilot.edit_effects and concept in pilot.edit_effects.concept_fits:
        return _fit_edit_power_model(pilot.edit_effects, concept, size)
    estimate = concept_effect.headline
    return PowerModel(size, estimate.se_observations**2, estimate.se_pairs**2)


def _fit_edit_power_model(edits: EditEffects, concept: str, size: StudySize) -> PowerModel:
    """Return the power model of the default estimator, whose ψ is attenuated by ρ."""
    design = edits.estimator.design
    variance_estimator = edits.estimator.variance_estimator
    edit_fit = edits.concept_fits[concept]
    scale = edits.scales.get(concept)
    psi = edit_fit.vertex_effects[0]
    rho = edit_fit.attenuation_factor
    full_effect = psi.value / rho.value
    extrapolation_variance = float(edit_fit.solution.extrapolation_bias[0] ** 2)
    psi_variance = variance_estimator.build_interval(psi).se_observations ** 2
    observation_variance = max(psi_variance - extrapolation_variance, 1e-300)

    def compute_pair_variance(psi_weight: float, rho_weight: float) -> float:
        combination = InfluenceEstimate.combine_linearly([(psi_weight, psi), (rho_weight, rho)])
        return variance_estimator.build_interval(combination).se_pairs ** 2

    # The pairs move the fitted outcome through the concept, and through its other predictors. Only
    # the first part grows with the effect.
    pair_variance = compute_pair_variance(1, -full_effect)
    measure_variance = design.compute_sd(edit_fit.label_predictors.residualized_probability) ** 2
    prediction_variance = design.compute_sd(edit_fit.label_predictors.predicted_outcome) ** 2
    concept_variance = full_effect**2 * measure_variance
    prediction_variance = max(prediction_variance, concept_variance, 1e-300)
    null_pair_variance = pair_variance * (1 - concept_variance / prediction_variance)
    attenuation_variance = pair_variance * measure_variance / prediction_variance
    attenuation_variance += compute_pair_variance(0, 1)
    if scale == "graded":
        return PowerModel(
            pilot_size=size,
            observation_variance=observation_variance,
            pair_variance=null_pair_variance,
            extrapolation_variance=extrapolation_variance,
            attenuation_variance=attenuation_variance / rho.value**2,
        )

    probability = np.clip(edit_fit.label_predictors.probability, 0, 1)
    label_variance = np.average(probability * (1 - probability), weights=design.weights)
    outcome_variance = observation_variance / (edit_fit.solution.weights[:, 0] ** 2).sum()
    null_noise_fraction = 1.0
    if scale == "binary":  # the concept's own effect in the pilot is part of the pilot's noise
        null_noise_fraction = max(1 - full_effect**2 * label_variance / outcome_variance, 0.5)
    return PowerModel(
        pilot_size=size,
        observation_variance=observation_variance * null_noise_fraction,
        pair_variance=null_pair_variance,
        extrapolation_variance=extrapolation_variance,
        attenuation_factor=rho.value,
        attenuation_variance=attenuation_variance,
        learning_exponent=_estimate_learning_exponent(edits, concept),
        outcome_variance=outcome_variance * null_noise_fraction,
        label_variance=label_variance,
        is_scale_unknown=scale is None,
    )
