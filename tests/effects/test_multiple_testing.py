"""Several outcomes, and the corrections for the number of tests."""

import numpy as np
import pandas as pd
import planted
import pytest
from statsmodels.stats.multitest import multipletests
from studies import run_study_command

import causalab_concepts as cc
from causalab_concepts.models.encoding.encoder import Encoder


def test_corrections_agree_with_statsmodels_and_use_the_correlation():
    axis = planted.draw_orthonormal_axes(24, 2)[0]
    subspace = planted.fit_planted_subspace(axis, noise=0.02)
    rng = np.random.default_rng(0)
    activations = rng.normal(size=(1500, 24))
    noise = rng.normal(size=(1500, 6))
    options = {"learner": "ridge", "pair_uncertainty": "none"}
    outcomes = pd.DataFrame(noise + np.outer(activations @ axis, np.linspace(0, 0.1, 6)))
    outcomes.iloc[:200, 1] = np.nan
    effects = cc.estimate_effects(outcomes, activations, subspace, weights=np.ones(1500), **options)
    separate_fit = cc.estimate_effect(outcomes[1][200:], activations[200:], subspace, **options)
    assert effects["1"].per_edit.estimate == pytest.approx(separate_fit.per_edit.estimate)

    table = cc.adjust(effects).rows
    for column, method, tolerance in (
        ("p_holm", "holm", 1e-12),
        ("p_fdr", "fdr_bh", 1e-12),
        ("p_adjusted", "holm-sidak", 0.008),
    ):
        expected = multipletests(table["p_value"], method=method)[1]
        np.testing.assert_allclose(table[column], expected, atol=tolerance)
    standard_errors = np.array([effect.per_edit.se for effect in effects.values()])
    critical_values = (table["simultaneous_high"] - table["estimate"]) / standard_errors
    np.testing.assert_allclose(critical_values, 2.631, atol=0.02)

    correlated_outcomes = outcomes[[3]].to_numpy() + 0.001 * noise
    result = cc.adjust(cc.estimate_effects(correlated_outcomes, activations, subspace, **options))
    np.testing.assert_allclose(result.rows["p_adjusted"], result.rows["p_value"], atol=0.006)
    assert result.figures["level_of_each_interval"] == pytest.approx(0.95, abs=0.004)


def test_several_outcomes_are_encoded_once_and_equal_separate_runs(study, monkeypatch):
    data_path = study.parent / "data.csv"
    data = pd.read_csv(data_path)
    data["negated"] = (-data["y"]).fillna(0).mask(data.index % 3 == 1)
    data.to_csv(data_path, index=False)
    original_read = Encoder.read
    text_counts = []

    def record_read(encoder, texts, spans=None):
        text_counts.append(len(texts))
        return original_read(encoder, texts, spans)

    monkeypatch.setattr(Encoder, "read", record_read)
    status, results = run_study_command(study, "data.outcome=[y, negated]", "data.subgroup=null")
    assert status == 0
    assert sum(count > 300 for count in text_counts) == 1
    assert [outcome["stage2"]["rows"] for outcome in results["outcomes"].values()] == [598, 400]
    assert len(results["analyses"]["multiple_tests"]["table"]) == 2
    effect_table = pd.read_csv(study.parent / "out/tables/effects.csv")
    assert set(effect_table["outcome"]) == {"y", "negated"}

    _, separate_results = run_study_command(study, "data.outcome=negated")
    expected = separate_results["effects"]["praise"]["per_edit"]
    actual = results["outcomes"]["negated"]["effects"]["praise"]["per_edit"]
    assert actual == pytest.approx(expected, rel=1e-3, abs=1e-5)
    assert expected["estimate"] == pytest.approx(-1, abs=0.2)
