"""Designs in which the usual formulas fail: the interval covers, or the design is refused."""

import numpy as np
import pandas as pd
import planted
import pytest

import causalab_concepts as cc
from causalab_concepts.effects.design.builder import build_design
from causalab_concepts.effects.inference.estimate import Estimate

AXIS = np.eye(8)[0]
WIDE_AXIS = planted.draw_orthonormal_axes(24, 2)[0]
ZIPF_SIZES = np.maximum((300 / np.arange(1, 61) ** 1.3).astype(int), 2)
ZIPF_CLUSTERS = np.repeat(range(60), ZIPF_SIZES)
Y = np.random.default_rng(0).normal(size=600)
ACTIVATIONS = np.random.default_rng(1).normal(size=(600, 8))


@pytest.fixture(scope="module")
def subspace():
    return planted.fit_planted_subspace(AXIS, noise=0.001)


@pytest.fixture(scope="module")
def wide_subspace():
    return planted.fit_planted_subspace(WIDE_AXIS, noise=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["auto", "ridge"])
@pytest.mark.parametrize("parameter", ["cluster", "weights"])
def test_intervals_cover_with_unequal_clusters_or_weights(parameter, learner, subspace):
    rng = np.random.default_rng(0)
    row_count = len(ZIPF_CLUSTERS)
    estimates = []
    for _ in range(100):
        activations = rng.normal(size=(row_count, 8))
        cluster_effects = rng.normal(size=(2, 60))[:, ZIPF_CLUSTERS]
        if parameter != "cluster":
            cluster_effects[:] = 0
        concept_shift, outcome_shift = cluster_effects
        activations[:, 0] += concept_shift
        y = activations[:, 0] + activations[:, 1] / 2 + outcome_shift + rng.normal(size=row_count)
        if parameter == "cluster":
            options = {"cluster": ZIPF_CLUSTERS}
        else:
            options = {"weights": np.exp(1.7 * rng.normal(size=row_count)).clip(max=200)}
        effect = cc.estimate_effect(
            y, activations, subspace, learner=learner, pair_uncertainty="none", **options
        )
        estimates.append(effect.per_unit[0])
    assert np.mean([estimate.ci_low < 1 < estimate.ci_high for estimate in estimates]) >= 0.92
    assert 0.2 < np.mean([estimate.ci_high - estimate.ci_low for estimate in estimates]) < 1.3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"cluster": np.r_[np.zeros(300), np.arange(300) // 2 + 1]}, "One cluster holds 50%"),
        ({"weights": np.r_[1e4, np.ones(599)]}, "holds 94%"),
        ({"y": np.arange(600) < 3}, "all but 3 rows"),
        ({"covariates": np.c_[ACTIVATIONS[:, 1], 100 * Y + 3]}, "give the outcome exactly"),
        ({"covariates": (np.arange(600) % 190).astype(str), "learner": "ridge"}, "learner: auto"),
        ({"activations": ACTIVATIONS[np.arange(600) % 2], "learner": "ridge"}, "2 different texts"),
    ],
)
def test_a_degenerate_design_is_refused(overrides, message, subspace):
    arguments = {"y": Y, "activations": ACTIVATIONS, "subspace": subspace} | overrides
    with pytest.raises(cc.InputError, match=message):
        cc.estimate_effect(**arguments)


def test_counts_equal_one_row_for_each_trial(wide_subspace):
    rng = np.random.default_rng(0)
    activations = rng.normal(size=(600, 24))
    trials = rng.integers(1, 40, 600)
    clicks = rng.binomial(trials, np.clip(0.3 + 0.05 * activations @ WIDE_AXIS, 0, 1))
    text_indices = np.repeat(np.arange(600), trials)
    trial_numbers = np.arange(len(text_indices)) - np.searchsorted(text_indices, text_indices)
    is_click = trial_numbers < clicks[text_indices]
    options = {"learner": "ridge", "pair_uncertainty": "none"}
    aggregated = cc.estimate_effect(clicks, activations, wide_subspace, trials=trials, **options)
    expanded = cc.estimate_effect(is_click, activations[text_indices], wide_subspace, **options)
    assert aggregated.per_edit.estimate == pytest.approx(expanded.per_edit.estimate, rel=1e-6)
    assert aggregated.per_edit.se == pytest.approx(expanded.per_edit.se, rel=0.01)
    default = cc.estimate_effect(clicks, activations, wide_subspace, trials=trials, scale="graded")
    assert default.per_edit.estimate == pytest.approx(0.05, abs=0.012)
    assert "the probability of" in expanded._repr_html_()
    assert "as a share of trials" in default._repr_html_()
    with pytest.raises(cc.InputError, match="out of"):
        cc.estimate_effect(trials, activations, wide_subspace, trials=clicks)
    with pytest.raises(cc.InputError, match="trials"):
        cc.matching(aggregated)


def test_a_fixed_design_may_have_a_large_control_arm(wide_subspace):
    rng = np.random.default_rng(0)
    base_texts = 3 * rng.normal(size=(6, 24))
    arms = np.where(rng.random(3000) < 0.45, 0, rng.integers(12, size=3000))
    activations = np.vstack([base_texts, base_texts + WIDE_AXIS])[arms]
    y = (arms >= 6) + rng.normal(size=3000)
    effect = cc.estimate_effect(y, activations, wide_subspace)
    assert effect.fixed_texts
    assert effect.per_edit.estimate == pytest.approx(1, abs=0.15)


def test_fixed_texts_drop_notes_by_kind_and_not_by_wording():
    covariates = pd.DataFrame({"texts_read": np.r_[np.nan, ACTIVATIONS[1:, 0]]})
    design = build_design(Y, np.arange(600) % 12, covariates)
    covariate_note, text_count_note = design.notes
    assert "texts_read is missing" in covariate_note
    assert "12 different texts" in text_count_note
    assert design.with_fixed_texts(["Fixed."]).notes == [covariate_note, "Fixed."]


def test_a_skipped_length_check_is_reported(subspace):
    assert subspace.reasons[-1].startswith("Not checked: whether the axis follows length")
    texts = (["a b"] * 100, [f"a b {index}" for index in range(100)])
    with_texts = cc.fit_subspace(*planted.simulate_pairs(AXIS), texts=texts)
    assert "length" in with_texts.diagnostics.nuisances


def test_a_tiny_estimate_is_printed_in_scientific_notation():
    assert str(Estimate.from_variance(1e-9, 1e-20)) == "1e-09 [8.04e-10, 1.2e-09]"
