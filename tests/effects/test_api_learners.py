"""θ against DoubleML and scikit-learn, on the same folds."""

import doubleml
import numpy as np
import planted
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge

import causalab_concepts as cc
from causalab_concepts.effects.nuisance.fold_grams import LazyDataMatrix
from causalab_concepts.effects.nuisance.gram_ridge import CrossFittedRidge

Y, H, U = planted.simulate_confounded_data()
SUBSPACE = planted.fit_planted_subspace(U)
FOREST = RandomForestRegressor(5, max_depth=3, random_state=0)


def fit_doubleml_on_same_folds(effect, y, learner):
    data = doubleml.DoubleMLData.from_arrays(effect.r, y, effect.z)
    splits = []
    for folds in effect.folds:
        test_masks = [folds == fold for fold in range(5)]
        splits.append([(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in test_masks])
    return doubleml.DoubleMLPLR(data, learner, learner).set_sample_splitting(splits).fit()


class RidgeWithUnpenalizedCovariates(Ridge):
    """Ridge regression that does not penalize its first two columns."""

    def fit(self, controls, target, sample_weight):
        covariates = controls[:, :2]
        responses = np.c_[controls[:, 2:], target]
        self.covariate_model_ = LinearRegression().fit(covariates, responses, sample_weight)
        residuals = responses - self.covariate_model_.predict(covariates)
        return super().fit(residuals[:, :-1], residuals[:, -1], sample_weight)

    def predict(self, controls):
        fitted = self.covariate_model_.predict(controls[:, :2])
        return fitted[:, -1] + super().predict(controls[:, 2:] - fitted[:, :-1])


@pytest.mark.parametrize(
    ("reference_learner", "options"),
    [
        (Ridge(30.0), {"penalty": 30.0}),
        (Ridge(30.0), {"learner": Ridge(30.0)}),
        (FOREST, {"learner": FOREST}),
    ],
)
def test_theta_and_its_standard_error_equal_doubleml(reference_learner, options):
    effect = cc.estimate_effect(Y, H, SUBSPACE, **options)
    reference = fit_doubleml_on_same_folds(effect, Y, reference_learner)
    assert effect.theta[0] == pytest.approx(reference.coef[0], abs=1e-9)
    first_order_se = effect.per_unit[0].se_observations / np.sqrt(effect.fit.inflation)
    assert first_order_se == pytest.approx(reference.se[0], abs=1e-9)
    if "penalty" not in options:
        assert effect.fit.inflation == 1


def test_repeated_splits_equal_doubleml_and_are_averaged():
    effect = cc.estimate_effect(Y, H, SUBSPACE, learner="ridge", repeats=3)
    reference = fit_doubleml_on_same_folds(effect, Y, Ridge(effect.fit.penalty))
    split_thetas = effect.regression.theta_by_split
    assert split_thetas[-1, 0] == pytest.approx(reference.all_coef[0, -1], abs=1e-9)
    assert effect.theta == pytest.approx(split_thetas.mean(0))
    assert np.ptp(split_thetas) > 0


def test_a_clustered_result_converts_to_doubleml():
    effect = cc.estimate_effect(Y, H, SUBSPACE, cluster=np.arange(len(Y)) // 4)
    exported = effect.to_doubleml().sensitivity_analysis()
    assert exported.coef[0] == pytest.approx(effect.theta[0], abs=1e-9)
    calibrated_se = exported.se[0] * effect.fit.inflation**0.5
    assert calibrated_se == pytest.approx(effect.per_unit[0].se_observations, rel=0.002)


@pytest.mark.slow
@given(st.integers(40, 120), st.sampled_from([3, 30, 400]), st.integers(1, 2), st.integers(0, 99))
def test_gram_ridge_equals_scikit_learn(row_count, width, k, seed):
    """With weights and covariates, in the primal and the dual form, and for each half's basis."""
    rng = np.random.default_rng(seed)
    activations = rng.normal(size=(row_count, width)) + 5
    covariates = rng.normal(size=(row_count, 2))
    y = rng.normal(size=row_count)
    weights = rng.uniform(0.5, 2, row_count)
    subspace = cc.fit_subspace(*planted.simulate_pairs(np.ones(width), 30), k, splits=3)

    options = {"covariates": covariates, "weights": weights, "allow_rejected": True}
    effect = cc.estimate_effect(y, activations, subspace, penalty=9.0, **options)
    reference_learner = RidgeWithUnpenalizedCovariates(9.0)
    reference = cc.estimate_effect(
        y, activations, subspace, learner=reference_learner, pair_uncertainty="learner", **options
    )
    np.testing.assert_allclose(effect.residuals, reference.residuals, atol=1e-8)
    np.testing.assert_allclose(
        effect.fit.halves.gram_matrices, reference.fit.halves.gram_matrices, atol=1e-4, rtol=1e-4
    )


def test_ridge_instruments_are_the_exact_weights_of_each_outcome():
    rng = np.random.default_rng(0)
    options = {
        "covariates": rng.normal(size=90),
        "weights": rng.uniform(0.5, 2, 90),
        "penalty": 7.0,
    }
    effect = cc.estimate_effect(Y[:90], H[:90], SUBSPACE, **options)
    columns = LazyDataMatrix(H[:90], np.c_[Y[:90], effect.z], effect.design, effect.folds[0])
    residuals, instruments = CrossFittedRidge(
        columns, SUBSPACE.basis, 24, 7.0
    ).compute_residuals_and_instruments()
    sampling_weights = effect.design.weights
    treatment_sum_of_squares = residuals[:, 1] ** 2 @ sampling_weights
    outcome_weights = instruments[:, 0] * sampling_weights / treatment_sum_of_squares

    new_outcome = rng.normal(size=90)
    new_effect = cc.estimate_effect(new_outcome, H[:90], SUBSPACE, **options)
    assert new_effect.theta[0] == pytest.approx(outcome_weights @ new_outcome)
