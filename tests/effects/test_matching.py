"""Nearest-neighbour matching and optimal transport."""

import numpy as np
import pandas as pd
import planted
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import causalab_concepts as cc

for_each_estimator = pytest.mark.parametrize("estimator", [cc.matching, cc.transport])


def simulate_observational_data(seed=0, row_count=900):
    """Return y, a binary treatment with effect 2, and two covariates."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 2))
    treated = (x[:, 0] + rng.logistic(size=row_count) > 1.5).astype(int)
    y = 2 * treated + 3 * x[:, 0] + x[:, 1] ** 2 + rng.normal(size=row_count)
    return y, treated, x


@pytest.fixture(scope="module")
def concept_effect():
    y, activations, axis = planted.simulate_confounded_data()
    return cc.estimate_effect(y, activations, planted.fit_planted_subspace(axis, noise=0))


@pytest.mark.slow
@for_each_estimator
def test_intervals_cover_a_planted_effect(estimator):
    fits = [estimator(*simulate_observational_data(seed)) for seed in range(100)]
    assert np.mean([fit.att for fit in fits]) == pytest.approx(2, abs=0.1)
    assert np.mean([fit.effect.ci_low < 2 < fit.effect.ci_high for fit in fits]) >= 0.92
    assert fits[0].balance["before"].abs().max() > 0.7
    assert fits[0].balance["after"].abs().max() < 0.1
    assert "Standardised" in fits[0]._repr_html_()


def test_plans_equal_brute_force():
    y, treated, x = simulate_observational_data(row_count=200)
    scaled = x / x.std(axis=0)
    distances = cdist(scaled[treated == 1], scaled[treated == 0], "sqeuclidean")
    options = {"caliper": None, "correct_bias": False}
    treated_mean = y[treated == 1].mean()
    control_outcomes = y[treated == 0]

    nearest_outcomes = control_outcomes[distances.argsort(axis=1)[:, :3]]
    matched = cc.matching(y, treated, x, neighbours=3, **options)
    assert matched.att == pytest.approx(treated_mean - nearest_outcomes.mean())

    _, assigned_controls = linear_sum_assignment(distances)
    transported = cc.transport(y, treated, x, capacity=1, **options)
    expected_att = treated_mean - control_outcomes[assigned_controls].mean()
    assert transported.att == pytest.approx(expected_att)
    np.testing.assert_allclose(transported.plan.sum(axis=1), treated)
    assert transported.plan.sum(axis=0).max() <= 1 + 1e-9


def test_matching_with_ties_is_independent_of_row_order():
    y, treated, x = simulate_observational_data()
    forward = cc.matching(y, treated, x.round())
    backward = cc.matching(y[::-1], treated[::-1], x.round()[::-1])
    assert forward.att == pytest.approx(backward.att)


@for_each_estimator
def test_an_overlap_error_names_the_covariate(estimator):
    y, treated, x = simulate_observational_data()
    covariates = pd.DataFrame({"age": x[:, 1], "income": x[:, 0] + 40 * treated})
    with pytest.raises(cc.OverlapError, match="differ most in income"):
        estimator(y, treated, covariates)


def test_a_solver_that_does_not_converge_is_an_error():
    with (
        pytest.raises(cc.InputError, match="converge"),
        pytest.warns(UserWarning, match="numItermax"),
    ):
        cc.transport(*simulate_observational_data(), max_iterations=3)


@pytest.mark.parametrize(
    ("estimator", "options"),
    [(cc.matching, {}), (cc.transport, {}), (cc.transport, {"z_cost": 0.1})],
)
def test_a_planted_effect_is_recovered_in_concept_space(estimator, options, concept_effect):
    estimate = estimator(concept_effect, **options).effect
    assert estimate.estimate == pytest.approx(1, abs=3 * estimate.se)
    assert estimate.se < 0.1


@for_each_estimator
def test_lalonde_experimental_estimate_is_recovered(estimator, public_data):
    experiment = pd.read_csv(public_data / "lalonde" / "nsw.csv")
    survey = pd.read_csv(public_data / "lalonde" / "cps.csv")
    data = pd.concat([experiment[experiment["treat"] == 1], survey])
    estimate = estimator(data["re78"], data["treat"], data.loc[:, "age":"re75"]).effect
    assert abs(estimate.estimate - 1794) < estimate.se
