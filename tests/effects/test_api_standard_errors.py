"""Standard errors against statsmodels, and against the spread over simulated samples."""

import numpy as np
import pandas as pd
import planted
import pytest
import statsmodels.api as sm

import causalab_concepts as cc

Y, H, U = planted.simulate_confounded_data()
SUBSPACE = planted.fit_planted_subspace(U)


@pytest.mark.slow
def test_standard_errors_are_not_too_small_with_six_rows_per_dimension():
    _, _, axis = planted.simulate_confounded_data(width=50)
    exact_subspace = planted.fit_planted_subspace(axis, noise=0)
    effects = []
    for seed in range(300):
        y, activations, _ = planted.simulate_confounded_data(300, 50, seed=seed)
        effects.append(cc.estimate_effect(y, activations, exact_subspace, learner="ridge"))
    empirical_sd = np.std([effect.per_edit.estimate for effect in effects])
    reported_ses = np.array([effect.per_edit.se for effect in effects])
    first_order_ses = reported_ses / np.sqrt([effect.fit.inflation for effect in effects])
    assert first_order_ses.mean() < 0.95 * empirical_sd < reported_ses.mean() < 1.2 * empirical_sd


def test_weighted_clustered_standard_errors_equal_statsmodels():
    rng = np.random.default_rng(0)
    clusters = rng.integers(60, size=len(Y))
    weights = rng.uniform(0.2, 3, len(Y))
    subspace = cc.fit_subspace(*planted.simulate_pairs(U), 2)
    effect = cc.estimate_effect(Y, H, subspace, cluster=clusters, weights=weights)
    residuals = effect.residuals[0]
    reference = sm.WLS(residuals[:, 0], residuals[:, 1:], weights).fit(
        cov_type="cluster", cov_kwds={"groups": clusters, "use_correction": False}
    )
    np.testing.assert_allclose(effect.theta, reference.params)
    expected_covariance = reference.cov_params() * 60 / 59 * effect.fit.inflation
    np.testing.assert_allclose(effect.regression.sampling_covariance, expected_covariance)
    assert (pd.Series(effect.folds[0]).groupby(clusters).nunique() == 1).all()


def test_duplicated_texts_share_a_fold_and_leave_the_standard_error_unchanged():
    original = cc.estimate_effect(Y[:300], H[:300], SUBSPACE)
    rows = np.tile(np.arange(300), 4)
    duplicated = cc.estimate_effect(Y[rows], H[rows], SUBSPACE)
    assert (duplicated.folds[0].reshape(4, 300) == original.folds[0]).all()
    assert duplicated.per_edit.se == pytest.approx(original.per_edit.se, rel=0.01)


def test_raters_crossed_with_texts_get_two_way_clustering():
    rng = np.random.default_rng(0)
    texts, raters = np.divmod(np.arange(100 * 40), 40)
    y = Y[texts] + rng.normal(size=len(texts))
    effect = cc.estimate_effect(y, H[texts], SUBSPACE, cluster=raters, pair_uncertainty="none")
    residuals = effect.residuals[0]
    reference = sm.OLS(residuals[:, 0], residuals[:, 1]).fit(
        cov_type="cluster", cov_kwds={"groups": np.c_[texts, raters]}
    )
    expected_se = reference.bse[0] * effect.fit.inflation**0.5
    assert effect.per_unit[0].se == pytest.approx(expected_se, rel=0.01)
    assert "Shared texts" in effect.notes[0]


@pytest.mark.slow
def test_intervals_cover_only_when_they_include_the_variance_of_the_pairs():
    is_covered = {"ridge": [], "none": []}
    for seed in range(150):
        y, activations, _ = planted.simulate_confounded_data(800, seed=seed)
        subspace = planted.fit_planted_subspace(U, count=40, noise=0.25, seed=seed)
        for pair_uncertainty, results in is_covered.items():
            effect = cc.estimate_effect(
                y, activations, subspace, learner="ridge", pair_uncertainty=pair_uncertainty
            )
            results.append(effect.per_edit.ci_low < 1 < effect.per_edit.ci_high)
    assert 0.9 <= np.mean(is_covered["ridge"]) <= 0.99
    assert np.mean(is_covered["none"]) < 0.75
