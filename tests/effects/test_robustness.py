"""Robustness checks and effect heterogeneity."""

import numpy as np
import pandas as pd
import planted
import pytest
import statsmodels.api as sm

import causalab_concepts as cc

ROW_COUNT = 3000
Y, ACTIVATIONS, AXIS = planted.simulate_confounded_data(ROW_COUNT)
Z = ACTIVATIONS @ AXIS
CONFOUNDER_AXIS = planted.draw_orthonormal_axes(24, 2)[1]


@pytest.fixture(scope="module")
def subspace():
    return planted.fit_planted_subspace(AXIS, noise=0.03)


@pytest.fixture(scope="module")
def main_effect(subspace):
    return cc.estimate_effect(Y, ACTIVATIONS, subspace)


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def interval_contains(row, value):
    return row["ci_low"] < value < row["ci_high"]


def test_the_effect_is_total_without_adjustment_for_r(subspace, main_effect):
    total_effect = cc.estimate_effect(Y, ACTIVATIONS, subspace, controls="covariates")
    total_estimate = total_effect.per_edit.estimate
    assert total_estimate == pytest.approx(main_effect.unadjusted.per_edit.estimate, abs=0.01)
    result = cc.specifications({"main": main_effect, "total": total_effect, "k = 9": "refused"})
    assert list(result.table()["estimate"]) == [main_effect.per_edit.estimate, total_estimate]
    assert "refused" in result._repr_html_()


def test_an_outcome_based_control_works_where_r_determines_the_concept(rng):
    activations = rng.normal(size=(3000, 200))
    activations[:, 0] += activations[:, 1]
    activations[:, 2] = 0.1 * activations[:, 0] + 0.002 * activations[:, 2]
    y = activations[:, 0] + 2 * activations[:, 1] + rng.normal(size=3000)
    subspace = planted.fit_planted_subspace(np.eye(200)[0], noise=0)
    with pytest.raises(cc.OverlapError, match="controls: outcome"):
        cc.estimate_effect(y, activations, subspace)
    effect = cc.estimate_effect(y, activations, subspace, controls="outcome")
    assert effect.per_edit.estimate == pytest.approx(1, abs=0.2)
    assert effect.exploratory


def test_subgroup_effects_differ_only_under_true_heterogeneity(rng, subspace, main_effect):
    groups = rng.choice(["old", "young"], ROW_COUNT)
    cluster = np.arange(ROW_COUNT) // 5
    assert cc.subgroup_effects(main_effect, groups).figures["equality_p_value"]["concept"] > 0.05

    y = Y + 0.5 * Z * (groups == "young")
    effect = cc.estimate_effect(y, ACTIVATIONS, subspace, pd.DataFrame({"age": groups}), cluster)
    result = cc.subgroup_effects(effect, groups)
    contrast = result.details["contrasts"].iloc[0]
    assert interval_contains(result.rows.iloc[0], 1)
    assert interval_contains(result.rows.iloc[1], 1.5)
    assert interval_contains(contrast, 0.5)
    assert result.figures["equality_p_value"]["concept"] == pytest.approx(contrast["p_value"])

    ridge_effect = cc.estimate_effect(
        y, ACTIVATIONS, subspace, cluster=cluster, learner="ridge", pair_uncertainty="none"
    )
    residuals = ridge_effect.residuals[0]
    indicators = np.c_[groups == "old", groups == "young"].astype(float)
    reference = sm.OLS(residuals[:, 0], np.c_[indicators * residuals[:, 1:], indicators])
    reference_se = reference.fit(cov_type="cluster", cov_kwds={"groups": cluster}).bse[:2]
    scale = subspace.typical_step()[0] * ridge_effect.fit.inflation**0.5
    actual_se = cc.subgroup_effects(ridge_effect, groups).rows["se"]
    np.testing.assert_allclose(actual_se, reference_se * scale, rtol=0.01)


def test_subgroups_share_the_uncertainty_of_the_pairs(rng):
    noisy_subspace = planted.fit_planted_subspace(AXIS, count=20, noise=0.3)
    effect = cc.estimate_effect(Y, ACTIVATIONS, noisy_subspace)
    result = cc.subgroup_effects(effect, rng.integers(2, size=ROW_COUNT))
    assert (result.rows["se"] > effect.per_edit.se_pairs).all()
    assert result.details["contrasts"]["se"][0] < effect.per_edit.se_pairs / 2


@pytest.mark.parametrize("options", [{"learner": "ridge"}, {"scale": "graded"}])
@pytest.mark.parametrize("is_linear", [True, False])
def test_a_moderator_gives_its_slope_and_a_linearity_test(options, is_linear):
    subspace = planted.fit_planted_subspace(AXIS, noise=0.02)
    age = pd.Series(np.random.default_rng(1).uniform(20, 70, ROW_COUNT), name="age")
    moderation = age - 45 if is_linear else 2 * abs(age - 45)
    expected_slope = 0.02 if is_linear else 0
    y = Y + 0.02 * moderation * Z + 0.1 * age
    effect = cc.estimate_effect(y, ACTIVATIONS, subspace, **options)
    result = cc.moderator_effects(effect, age.mask(age.index % 10 == 0))
    assert result.details["slopes"]["estimate"][0] == pytest.approx(expected_slope, abs=0.007)
    assert (result.figures["linearity_p_value"]["concept"] > 0.01) == is_linear
    if is_linear:
        expected_curve = 1 + 0.02 * (result.rows["at"] - 45)
        np.testing.assert_allclose(result.rows["estimate"], expected_curve, atol=0.2)


def test_the_dose_response_curve_rejects_linearity_only_for_a_curve(subspace, main_effect):
    linear = cc.dose_response_curve(main_effect)
    assert linear.figures["linearity_p_value"] > 0.05
    np.testing.assert_allclose(linear.rows["estimate"], linear.rows["edits"], atol=0.25)

    y = Y + 0.3 * Z**2
    ridge = cc.dose_response_curve(cc.estimate_effect(y, ACTIVATIONS, subspace, learner="ridge"))
    default = cc.dose_response_curve(cc.estimate_effect(y, ACTIVATIONS, subspace, learner="auto"))
    np.testing.assert_allclose(default.rows["estimate"], ridge.rows["estimate"], atol=0.1)
    assert ridge.figures["linearity_p_value"] < 1e-6
    doses = ridge.rows["edits"]
    np.testing.assert_allclose(ridge.rows["estimate"], doses + 0.3 * doses**2, atol=0.35)


def test_confounding_bounds_cover_the_truth_at_a_planted_confounders_strength(rng, subspace):
    confounder = rng.normal(size=ROW_COUNT)
    y = Y + confounder
    activations = ACTIVATIONS + 0.5 * np.outer(confounder, AXIS)
    effect = cc.estimate_effect(y, activations, subspace)
    assert not interval_contains(cc.confounding_bounds(effect, 0.01).rows.iloc[0], 1)
    assert interval_contains(cc.confounding_bounds(effect, 0.2).rows.iloc[0], 1)

    ridge_effect = cc.estimate_effect(y, activations, subspace, learner="ridge")
    model = ridge_effect.to_doubleml()
    reference = model.sensitivity_analysis(cf_y=0.1, cf_d=0.1).sensitivity_params
    row = cc.confounding_bounds(ridge_effect, 0.1).rows.iloc[0]
    expected_bound = reference["theta"]["lower"][0] * subspace.typical_step()[0]
    assert row["bound_low"] == pytest.approx(expected_bound)
    assert row["robustness_value"] == pytest.approx(reference["rv"][0], abs=1e-4)


def test_negative_controls_flag_only_a_concept_with_an_effect(subspace):
    null_axis = np.linalg.svd(np.array([AXIS, CONFOUNDER_AXIS])).Vh[-1]
    fits = {}
    for name, axis in {"active": CONFOUNDER_AXIS, "inert": null_axis}.items():
        subspaces = {"main": subspace, name: planted.fit_planted_subspace(axis, seed=1)}
        fits[name] = cc.estimate_effect(Y, ACTIVATIONS, subspaces)
    assert cc.negative_controls(fits).figures["failed"] == ["active"]


def test_labels_correct_attenuation_from_measurement_error(rng):
    labels = rng.integers(2, size=3000)
    activations = rng.normal(size=(3000, 24)) * 0.5 + np.outer(labels, AXIS)
    y = labels + activations @ CONFOUNDER_AXIS + 0.5 * rng.normal(size=3000)
    negative, positive = planted.simulate_pairs(2 * AXIS)
    effect = cc.estimate_effect(y, activations, cc.fit_subspace(negative / 2, positive / 2))
    assert effect["concept"].measurement.graded.ci_high < 0.7
    samples = [np.where(np.arange(3000) // 300 == index, labels, np.nan) for index in range(10)]
    rows = pd.concat([cc.labelled_effects(effect, sample).rows for sample in samples])
    assert rows["estimate"].mean() == pytest.approx(1, abs=0.05)
    assert sum(interval_contains(row, 1) for _, row in rows.iterrows()) >= 8
    with pytest.raises(cc.InputError, match="10 labels of each side"):
        cc.labelled_effects(effect, np.where(np.arange(3000) < 12, labels, np.nan))


def test_rated_effect_corrects_for_selection_on_the_edit_size(rng):
    negative, positive = planted.simulate_pairs(AXIS, 400, noise=0.01)
    edit_sizes = rng.uniform(0, 2, 400)
    subspace = cc.fit_subspace(negative, positive + np.outer(edit_sizes, AXIS))
    changes = np.where(edit_sizes > 1, 1 + edit_sizes + 0.05 * rng.normal(size=400), np.nan)
    assert interval_contains(dict(cc.rated_effect(subspace, changes)), 2)


def test_domain_checks_detect_a_shift_and_a_rotation(rng, subspace):
    assert not cc.domain_shift(subspace, ACTIVATIONS).findings
    shifted = cc.domain_shift(subspace, ACTIVATIONS + 8 * CONFOUNDER_AXIS)
    assert subspace.with_findings(*shifted.findings).verdict == "noisy"
    with_true_labels = cc.domain_shift(subspace, ACTIVATIONS, Z > 0)
    with_random_labels = cc.domain_shift(subspace, ACTIVATIONS, rng.integers(2, size=ROW_COUNT))
    assert with_true_labels.findings[0].verdict == "clean"
    assert with_random_labels.findings[0].verdict == "none"
    replicate = cc.compare_domains(subspace, planted.fit_planted_subspace(AXIS, seed=1))
    rotated_subspace = planted.fit_planted_subspace(AXIS + CONFOUNDER_AXIS, seed=1)
    rotated = cc.compare_domains(subspace, rotated_subspace)
    assert replicate["cosine"] == pytest.approx(replicate["expected"], abs=0.01)
    assert rotated["cosine"] < 0.8 < rotated["expected"]


def test_exports_escape_formulas_and_latex(tmp_path, subspace):
    effect = cc.estimate_effect(Y, ACTIVATIONS, {"=50%_a&b\\input{x}": subspace})
    cc.export(effect, tmp_path / "effect.csv")
    cc.export(effect, tmp_path / "effect.tex")
    table = pd.read_csv(tmp_path / "effect.csv")
    assert table["concept"][0].startswith("'=")
    assert table["estimate"][0] == pytest.approx(effect.per_edit.estimate)
    assert r"=50\%\_a\&b\textbackslash{}input\{x\}" in (tmp_path / "effect.tex").read_text()
