"""Fixed effects and multiway clustering."""

import numpy as np
import pandas as pd
import planted
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import causalab_concepts as cc
from causalab_concepts.effects.design.fixed_effects import FixedEffects

AXIS = planted.draw_orthonormal_axes(24, 2)[0]
NARROW_AXIS = np.eye(8)[0]


@pytest.fixture(scope="module")
def subspace():
    return planted.fit_planted_subspace(AXIS, noise=0.02)


@pytest.fixture(scope="module")
def narrow_subspace():
    return planted.fit_planted_subspace(NARROW_AXIS, noise=0.001)


@pytest.fixture(scope="module")
def crossed_data():
    """A table and its activations. Senders and days confound the effect, and moderate it."""
    row_count = 3000
    rng = np.random.default_rng(0)
    senders = rng.integers(80, size=row_count)
    days = rng.integers(50, size=row_count)
    intercepts = rng.normal(size=80)[senders] + rng.normal(size=50)[days]
    slopes = rng.normal(size=80)[senders] + rng.normal(size=50)[days]
    activations = rng.normal(size=(row_count, 24)) + np.outer(intercepts, AXIS)
    z = activations @ AXIS
    table = pd.DataFrame({"sender": senders, "day": days})
    table["y"] = z + 2 * intercepts + 0.3 * slopes * (z - intercepts) + rng.normal(size=row_count)
    table["age"] = rng.normal(size=row_count)
    table["weight"] = rng.uniform(0.5, 2, row_count)
    return table, activations


@given(st.integers(0, 1000), st.lists(st.integers(1, 25), min_size=1, max_size=3))
def test_absorption_equals_least_squares_on_the_indicators(seed, level_counts):
    rng = np.random.default_rng(seed)
    factors = []
    for level_count in level_counts:
        _, codes = np.unique(rng.integers(level_count, size=60), return_inverse=True)
        factors.append(codes)
    weights = rng.uniform(0.1, 5, 60)
    values = rng.normal(size=(60, 2))
    sqrt_weights = np.sqrt(weights)[:, None]
    indicators = np.hstack([np.eye(codes.max() + 1)[codes] for codes in factors])
    coefficients, _, expected_rank, _ = np.linalg.lstsq(
        indicators * sqrt_weights, values * sqrt_weights, 1e-10
    )
    fixed_effects = FixedEffects(factors, weights)
    expected_residuals = values - indicators @ coefficients
    np.testing.assert_allclose(fixed_effects.residualize(values), expected_residuals, atol=1e-8)
    assert fixed_effects.rank == expected_rank


@pytest.mark.parametrize(
    ("cluster_columns", "weight_column"), [(["sender", "day"], None), (["sender"], "weight")]
)
def test_two_way_designs_agree_with_pyfixest(
    cluster_columns, weight_column, crossed_data, subspace
):
    import pyfixest

    table, activations = crossed_data
    effect = cc.estimate_effect(
        table["y"],
        activations,
        subspace,
        table[["age"]],
        table[cluster_columns],
        learner="ridge",
        penalty=1e-6,
        fixed_effects=[table["sender"], table["day"]],
        weights=table.get(weight_column),
        pair_uncertainty="none",
        repeats=5,
    )
    r_columns = pd.DataFrame(effect.r[:, :-1]).add_prefix("r")
    frame = pd.concat([table.assign(z=effect.z[:, 0]), r_columns], axis=1)
    covariance_type = {"CRV1": "+".join(cluster_columns)}
    for slopes, controls in ((effect, ["age", *r_columns]), (effect["concept"].within, [])):
        formula = f"y ~ {' + '.join(['z', *controls])} | sender + day"
        reference = pyfixest.feols(formula, frame, covariance_type, weights=weight_column)
        assert slopes.per_unit[0].estimate == pytest.approx(reference.coef()["z"], abs=0.005)
        assert slopes.per_unit[0].se == pytest.approx(reference.se()["z"], rel=0.04)


def test_the_default_needs_both_fixed_effects_and_reports_them(crossed_data, subspace):
    table, activations = crossed_data
    factors = table[["sender", "day"]]
    arguments = (table["y"], activations, subspace)
    options = {"cluster": factors, "scale": "graded"}
    two_way = cc.estimate_effect(*arguments, fixed_effects=factors, **options)
    one_way = cc.estimate_effect(*arguments, fixed_effects=table["day"], **options)
    assert two_way.per_edit.estimate == pytest.approx(1, abs=0.15)
    assert one_way.per_edit.ci_low > 1.5
    assert two_way.unadjusted.per_edit.ci_low > 1.5
    html = two_way._repr_html_()
    assert "fixed effects for sender and day" in html
    assert "clustered by day and sender" in html


@pytest.mark.slow
@pytest.mark.parametrize("group_size", [2, 300])
def test_fixed_effects_remove_group_level_confounding(group_size):
    y, activations, axis = planted.simulate_confounded_data(3000)
    subspace = planted.fit_planted_subspace(axis, noise=0.03)
    groups = np.arange(3000) // group_size
    confounder = np.random.default_rng(3).normal(size=3000)[groups]
    y += 4 * confounder
    activations += np.outer(confounder, axis)
    assert cc.estimate_effect(y, activations, subspace).per_edit.ci_low > 1.5
    effect = cc.estimate_effect(y, activations, subspace, fixed_effects=groups)
    assert effect.per_edit.estimate == pytest.approx(1, abs=3 * effect.per_edit.se)
    np.testing.assert_allclose(effect.z, subspace.decompose(activations)[0])


def test_a_concept_that_is_constant_within_groups_is_refused(narrow_subspace):
    y = np.random.default_rng(0).normal(size=600)
    activations = np.random.default_rng(1).normal(size=(600, 8))
    groups = np.arange(600) // 15
    activations[:, 0] = activations[groups, 0] + 0.01 * activations[:, 0]
    with pytest.raises(cc.OverlapError):
        cc.estimate_effect(y, activations, narrow_subspace, fixed_effects=groups)


def test_a_nonlinear_learner_is_unbiased_with_fixed_effects(narrow_subspace):
    rng = np.random.default_rng(0)
    groups = np.arange(2000) // 5
    x = rng.normal(size=400)[groups] + rng.normal(size=2000)
    activations = rng.normal(size=(2000, 8))
    activations[:, 0] += x**2 / 2
    y = activations[:, 0] + x**2 + rng.normal(size=400)[groups] + rng.normal(size=2000)
    learner = make_pipeline(PolynomialFeatures(2), LinearRegression())
    effect = cc.estimate_effect(
        y, activations, narrow_subspace, x, fixed_effects=groups, learner=learner
    )
    assert effect.per_unit[0].estimate == pytest.approx(1, abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("true_effect", [0, 1])
def test_label_corrected_intervals_cover_with_fixed_effects(true_effect):
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 2
    negative, positive = planted.simulate_pairs(2 * NARROW_AXIS)
    subspace = cc.fit_subspace(negative / 2, positive / 2)
    tables = []
    for _ in range(60):
        labels = (rng.random(600) < rng.random(300)[groups]).astype(float)
        activations = rng.normal(size=(600, 8)) / 2 + np.outer(labels, NARROW_AXIS)
        y = true_effect * labels + rng.normal(size=300)[groups] + rng.normal(size=600) / 2
        effect = cc.estimate_effect(
            y, activations, subspace, fixed_effects=groups, learner="ridge", pair_uncertainty="none"
        )
        # Only a quarter of the groups have a label for both rows.
        sampled_labels = np.where(rng.random(600) < 0.5, labels, np.nan)
        tables.append(cc.labelled_effects(effect, sampled_labels).rows)
    rows = pd.concat(tables)
    assert rows["estimate"].mean() == pytest.approx(true_effect, abs=0.05)
    assert ((rows["ci_low"] < true_effect) & (true_effect < rows["ci_high"])).mean() >= 0.9
