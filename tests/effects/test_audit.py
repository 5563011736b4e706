"""`Effect.get_audit`: the estimate and its standard error can be recomputed from it."""

from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import planted
import pytest
from edit_scenarios import (
    CONCEPT_AXIS,
    fit_planted_subspace,
    fit_subspace_with_texts,
    simulate_word_confounding,
)
from scipy import stats
from scipy.special import expit

import causalab_concepts as cc

ROW_COUNT = 400
Y, H, _ = planted.simulate_confounded_data(ROW_COUNT)
GROUPS = np.arange(ROW_COUNT) // 5
SAMPLING_WEIGHTS = 1 + np.arange(ROW_COUNT) % 3


def compute_sandwich_variance(influence, clusters):
    if clusters is None:
        return influence @ influence
    sums = np.bincount(clusters, influence)
    return sums @ sums * len(sums) / (len(sums) - 1)


def assert_reproduces_interval(audit, estimate):
    assert audit.variance.standard_error == pytest.approx(estimate.se)
    margin = stats.t.ppf(0.975, audit.variance.degrees_of_freedom) * estimate.se
    assert audit.estimate + margin == pytest.approx(estimate.ci_high)


@pytest.mark.parametrize(
    ("options", "clusters"),
    [
        ({}, None),
        ({"cluster": GROUPS}, GROUPS),
        ({"weights": SAMPLING_WEIGHTS, "covariates": np.sin(np.arange(ROW_COUNT))}, None),
        ({"fixed_effects": GROUPS, "weights": SAMPLING_WEIGHTS}, GROUPS),
        ({"repeats": 3, "folds": 4}, None),
        ({"scale": "binary"}, None),
    ],
    ids=["default", "clusters", "weights", "fixed effects", "repeats", "binary"],
)
def test_the_audit_reproduces_the_estimate_and_its_standard_error(options, clusters):
    effect = cc.estimate_effect(Y, H, fit_planted_subspace(), **options)
    measurement = effect["concept"].measurement
    audit = effect.get_audit()
    assert audit.weights @ Y == measurement.graded.estimate == audit.estimate
    assert audit.estimate / audit.attenuation_factor == measurement.binary.estimate
    assert audit.weights.sum() == pytest.approx(0, abs=1e-10)

    def compute_row_variance(residuals):
        return compute_sandwich_variance(audit.weights * residuals, clusters)

    in_sample = audit.in_sample_residuals / np.sqrt(1 - audit.leverage)
    out_of_fold = audit.out_of_fold_residuals / np.sqrt(1 - audit.leverage)
    variance_of_sum = compute_row_variance(in_sample + out_of_fold)
    variance_of_difference = compute_row_variance(in_sample - out_of_fold)
    noise_variance = (variance_of_sum - variance_of_difference) / 4
    sandwich_variance = compute_row_variance(audit.out_of_fold_residuals)
    assert audit.extrapolation_bias == 0
    assert audit.variance.observations == pytest.approx(noise_variance)
    assert audit.variance.calibration_factor == pytest.approx(noise_variance / sandwich_variance)
    assert audit.variance.pairs == pytest.approx(audit.pair_influence @ audit.pair_influence)
    assert_reproduces_interval(audit, measurement.graded)

    np.testing.assert_array_equal(audit.folds, effect.folds)
    penalties = audit.penalties
    assert penalties["split"].tolist() == list(range(options.get("repeats", 1)))
    assert (penalties["undersmoothed_penalty"] < penalties["lower_penalty"]).all()
    assert (penalties["lower_penalty"] <= penalties["prediction_penalty"]).all()


def test_the_weights_balance_the_controls():
    covariate = np.sin(np.arange(ROW_COUNT))
    effect = cc.estimate_effect(Y, H, fit_planted_subspace(), covariate, fixed_effects=GROUPS)
    weights = effect.get_audit().weights
    assert weights @ covariate == pytest.approx(0, abs=1e-10)
    np.testing.assert_allclose(np.bincount(GROUPS, weights), 0, atol=1e-10)
    np.testing.assert_allclose(weights @ H, CONCEPT_AXIS, atol=0.05)


def test_planted_confounders_are_among_the_selected_features():
    rng = np.random.default_rng(0)
    subspace = fit_subspace_with_texts(rng, 100)
    sample = simulate_word_confounding(rng, 800, propensity=expit)
    has_word = np.array(["w3" in text for text in sample.texts])
    covariates = pd.DataFrame(
        {
            "region": rng.choice(["north", "south", "west"], 800),
            "age": rng.normal(size=800),
        }
    )
    interaction = covariates["age"].to_numpy() * (covariates["region"] == "west").to_numpy()
    y = sample.has_concept - 2 * has_word + 2 * interaction + 0.3 * rng.normal(size=800)
    texts = [f"{text} {index}" for index, text in enumerate(sample.texts)]
    effect = cc.estimate_effect(y, sample.activations, subspace, covariates, texts=texts, repeats=2)

    features = effect.get_audit().selected_features
    assert list(features) == ["batch", "split", "fold", "kind", "name"]
    fold_counts = features.value_counts(["kind", "name"])
    assert fold_counts["word", "w3"] == 10
    assert fold_counts["product", "region: west × age"] == 10
    assert fold_counts.get(("word", "w7"), 0) < 10


def test_each_concept_has_its_own_audit():
    other_subspace = planted.fit_planted_subspace(
        planted.draw_orthonormal_axes(24, 1, seed=1)[0], count=60
    )
    effect = cc.estimate_effect(Y, H, {"a": fit_planted_subspace(), "b": other_subspace})
    for name, pair_count in [("a", 100), ("b", 60)]:
        audit = effect.get_audit(name)
        assert audit.weights @ Y == effect[name].per_edit.estimate
        assert audit.pair_influence.shape == (pair_count,)
        assert_reproduces_interval(audit, effect[name].measurement.graded)
    with pytest.raises(cc.InputError, match="Choose a concept"):
        effect.get_audit()
    with pytest.raises(cc.InputError, match="no concept 'c'"):
        effect.get_audit("c")


def test_the_audit_cannot_modify_the_effect():
    audit = cc.estimate_effect(Y, H, fit_planted_subspace(), pair_uncertainty="none").get_audit()
    assert audit.pair_influence is None
    assert audit.variance.pairs == 0
    with pytest.raises(FrozenInstanceError):
        audit.estimate = 0
    with pytest.raises(ValueError, match="read-only"):
        audit.weights[0] = 0


def test_fixed_texts_have_the_weights_of_a_difference_in_means():
    is_treated = np.arange(ROW_COUNT) % 4 == 0
    activations = H[0] + np.outer(is_treated, CONCEPT_AXIS)
    effect = cc.estimate_effect(Y, activations, fit_planted_subspace())
    audit = effect.get_audit()
    assert audit.estimator == "fixed_texts"
    np.testing.assert_allclose(audit.weights, np.where(is_treated, 1 / 100, -1 / 300))
    assert audit.weights @ Y == pytest.approx(effect.per_edit.estimate, abs=1e-10)
    assert_reproduces_interval(audit, effect.per_edit)


@pytest.mark.parametrize("controls", ["covariates", "outcome"])
def test_other_controls_have_the_weights_of_per_edit(controls):
    effect = cc.estimate_effect(
        Y, H, fit_planted_subspace(), controls=controls, weights=SAMPLING_WEIGHTS, repeats=2
    )
    audit = effect.get_audit()
    assert audit.estimator == "partially_linear"
    assert audit.weights @ Y == pytest.approx(effect.per_edit.estimate, abs=1e-10)
    assert_reproduces_interval(audit, effect.per_edit)


def test_a_learner_without_weights_is_refused():
    effect = cc.estimate_effect(Y, H, fit_planted_subspace(), learner="ridge")
    with pytest.raises(cc.InputError, match="`learner: auto`, got 'ridge'"):
        effect.get_audit()
