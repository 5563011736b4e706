"""The estimates of `estimate_effect` and `double_ml`, against planted and published effects."""

import pickle

import numpy as np
import pandas as pd
import planted
import pytest
from sklearn.ensemble import RandomForestRegressor

import causalab_concepts as cc

Y, H, U = planted.simulate_confounded_data()
SUBSPACE = planted.fit_planted_subspace(U)
PENSION_CONTROLS = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
PUBLISHED_401K_EFFECT = 9127
MAX_401K_ERROR = 1313


@pytest.mark.parametrize("true_effect", [1.0, 0.0, -0.5])
def test_adjustment_recovers_the_effect_that_the_unadjusted_slope_misses(true_effect):
    y, activations, _ = planted.simulate_confounded_data(effect=true_effect)
    effect = cc.estimate_effect(y, activations, SUBSPACE)
    assert effect.per_edit.ci_low < true_effect < effect.per_edit.ci_high
    assert effect.unadjusted.per_edit.ci_low > true_effect + 0.8
    assert effect.overlap == pytest.approx(0.5, abs=0.06)


def test_the_three_scales_agree():
    subspace = planted.fit_planted_subspace(3 * U)
    effect = cc.estimate_effect(Y, H, subspace, learner="ridge")
    theta = effect.per_unit[0].estimate
    z = subspace.decompose(H)[0][:, 0]
    assert effect.per_edit.estimate == pytest.approx(theta * subspace.edit @ subspace.basis[:, 0])
    assert effect.per_sd.estimate == pytest.approx(theta * z.std())
    assert effect.unadjusted.per_unit[0].estimate == pytest.approx(np.polyfit(z, Y, 1)[0])


def test_a_fit_ignores_the_row_order_and_the_global_random_state():
    order = np.random.default_rng(0).permutation(len(Y))
    global_state = np.random.get_state()[1]  # noqa: NPY002
    original = cc.estimate_effect(Y, H, SUBSPACE)
    permuted = cc.estimate_effect(Y[order], H[order], SUBSPACE)
    assert dict(original.per_edit) == pytest.approx(dict(permuted.per_edit))
    first_forest = cc.estimate_effect(Y, H, SUBSPACE, learner=RandomForestRegressor(2))
    second_forest = cc.estimate_effect(Y, H, SUBSPACE, learner=RandomForestRegressor(2))
    assert first_forest.per_edit == second_forest.per_edit
    assert (np.random.get_state()[1] == global_state).all()  # noqa: NPY002


def test_a_categorical_covariate_removes_its_confounding():
    rng = np.random.default_rng(0)
    regions = rng.integers(4, size=len(Y))
    confounder = np.array([0, 3, -2, 1])[regions]
    y = Y + 4 * confounder
    activations = H + np.outer(confounder, U)
    covariates = pd.DataFrame(
        {"region": np.array(list("nesw"))[regions], "age": rng.normal(size=len(Y))}
    )
    covariates.loc[:9, "age"] = np.nan
    assert cc.estimate_effect(y, activations, SUBSPACE).per_edit.estimate > 2
    effect = cc.estimate_effect(y, activations, SUBSPACE, covariates)
    assert effect.per_edit.estimate == pytest.approx(1, abs=0.08)
    assert "age is missing in 10 rows" in effect.notes[0]


def test_an_effect_can_be_pickled():
    effect = cc.estimate_effect(Y[:200], H[:200], SUBSPACE)
    restored = pickle.loads(pickle.dumps(effect))
    assert restored.contrast({"concept": 1}) == effect.contrast({"concept": 1})


def estimate_401k_effect(public_data, **options):
    data = pd.read_csv(public_data / "pension_401k" / "sipp1991.csv")
    return cc.double_ml(data["net_tfa"], data[["e401"]], data[PENSION_CONTROLS], **options)["e401"]


def test_the_default_learner_reproduces_the_401k_estimate(public_data):
    estimate = estimate_401k_effect(public_data)
    assert abs(estimate.estimate - PUBLISHED_401K_EFFECT) < MAX_401K_ERROR


def test_a_random_forest_reproduces_the_401k_estimate(public_data):
    forest = RandomForestRegressor(60, max_depth=7, max_features=3, min_samples_leaf=5)
    estimate = estimate_401k_effect(public_data, learner=forest)
    assert abs(estimate.estimate - PUBLISHED_401K_EFFECT) < estimate.se
