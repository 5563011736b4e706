"""The default estimate against planted effects, on real texts, synthetic texts and arrays."""

import numpy as np
import pandas as pd
import planted
import pytest
from edit_scenarios import (
    CONCEPT_AXIS,
    assert_recovers_effect,
    encode_texts,
    fit_subspace_with_texts,
    simulate_word_confounding,
)
from scipy.special import expit

import causalab_concepts as cc


@pytest.mark.slow
@pytest.mark.parametrize("true_effect", [0, 1, -1])
def test_words_are_adjusted_for_and_the_interval_allows_for_attenuation(true_effect):
    rng = np.random.default_rng(0)
    binary_estimates = []
    default_estimates = []
    estimates_without_texts = []
    for _ in range(6):
        subspace = fit_subspace_with_texts(rng, 300)
        sample = simulate_word_confounding(rng, 1500, propensity=expit)
        y = true_effect * sample.has_concept + 0.5 * sample.confounder + 0.5 * rng.normal(size=1500)
        texts = [f"{text} {index}" for index, text in enumerate(sample.texts)]
        fit = cc.estimate_effect(y, sample.activations, subspace, texts=texts)["concept"]
        fit_without_texts = cc.estimate_effect(y, sample.activations, subspace)["concept"]
        binary_estimates.append(fit.measurement.binary.estimate)
        default_estimates.append(fit.per_edit.estimate)
        estimates_without_texts.append(fit_without_texts.measurement.binary.estimate)
        assert fit.measurement.features == ["activations", "words", "length"]

    assert np.mean(binary_estimates) == pytest.approx(true_effect, abs=0.06)
    # At this separation a linear fit recovers 0.63 of the effect, and the best probe 0.77.
    assert np.mean(default_estimates) == pytest.approx(0.7 * true_effect, abs=0.07)
    assert np.mean(estimates_without_texts) == pytest.approx(true_effect + 0.41, abs=0.1)
    assert fit.per_edit.ci_low < true_effect < fit.per_edit.ci_high
    assert (fit.per_edit.p_value < 0.05) == (true_effect != 0)
    declared = cc.estimate_effect(y, sample.activations, subspace, scale="binary", texts=texts)
    assert declared.per_edit == fit.measurement.binary


@pytest.mark.download
@pytest.mark.parametrize("true_effect", [0, 1])
def test_confounding_words_are_removed_from_real_texts(true_effect, public_data):
    table = pd.read_csv(public_data / "geneval_gender" / "pairs.csv")
    negative = encode_texts(*table["negative"])
    positive = encode_texts(*table["positive"])
    subspace = cc.fit_subspace(negative[:150], positive[:150])
    observed = table[150:]
    words = ["and", "in", "was", "of", "to", "a", "as", "for", "with", "on", "at", "by"]
    has_word = np.array([observed["negative"].str.contains(rf"\b{word}\b") for word in words]).T

    rng = np.random.default_rng(0)
    default_errors = []
    ridge_errors = []
    for _ in range(4):
        confounder = has_word @ rng.choice([-1, 1], len(words))
        confounder = (confounder - confounder.mean()) / confounder.std()
        has_concept = rng.random(len(observed)) < expit(confounder)
        activations = np.where(has_concept[:, None], positive[150:], negative[150:])
        texts = np.where(has_concept, observed["positive"], observed["negative"])
        y = true_effect * has_concept + 0.5 * confounder + 0.5 * rng.normal(size=len(observed))
        default_fit = cc.estimate_effect(y, activations, subspace, texts=texts, scale="binary")
        ridge_fit = cc.estimate_effect(y, activations, subspace, texts=texts, learner="ridge")
        default_errors.append(default_fit.per_edit.estimate - true_effect)
        ridge_errors.append(ridge_fit.per_edit.estimate - true_effect)
    assert abs(np.mean(default_errors)) < 0.07
    if true_effect == 0:
        assert np.mean(ridge_errors) > 0.15


@pytest.mark.slow
def test_the_default_interval_covers_at_its_level():
    coverage_rows = []
    for seed in range(120):
        y, activations, _ = planted.simulate_confounded_data(300, seed=seed)
        subspace = cc.fit_subspace(*planted.simulate_pairs(CONCEPT_AXIS, 40, 0.2, seed), splits=20)
        fit = cc.estimate_effect(y, activations, subspace, allow_rejected=True)["concept"]
        intervals = [fit.per_edit, fit.measurement.graded, fit.per_unit[0]]
        coverage_rows.append([interval.ci_low < 1 < interval.ci_high for interval in intervals])
    default_coverage, graded_coverage, theta_coverage = np.mean(coverage_rows, axis=0)
    assert default_coverage == pytest.approx(0.945, abs=0.046)
    assert graded_coverage == pytest.approx(0.945, abs=0.046)
    assert theta_coverage == pytest.approx(0.945, abs=0.046)


@pytest.mark.download
@pytest.mark.parametrize("scale", [None, "binary"])
def test_both_sides_of_the_pairs_can_be_the_observations(scale, public_data):
    table = pd.read_csv(public_data / "yelp_rewrites" / "pairs.csv")[:200]
    subspace = cc.fit_subspace(encode_texts(*table["negative"]), encode_texts(*table["positive"]))
    rng = np.random.default_rng(0)
    pair_noise = np.tile(rng.normal(size=200), 2) / 2
    y = np.repeat([0, 1], 200) + pair_noise + rng.normal(size=400) / 4
    activations = encode_texts(*table["negative"], *table["positive"])
    per_edit = cc.estimate_effect(y, activations, subspace, scale=scale).per_edit
    assert_recovers_effect(per_edit, 1, 0.08)
    assert per_edit.ci_high - per_edit.ci_low < 0.3
