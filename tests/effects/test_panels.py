"""Synthetic control and difference-in-differences."""

import numpy as np
import pandas as pd
import planted
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import causalab_concepts as cc
from causalab_concepts.effects.quasi_experimental.synthetic_control import fit_simplex_weights

ARGUMENTS = {"unit": "town", "time": "year", "outcome": "y", "treated": "Town 0", "start": 2012}


@pytest.fixture
def panel():
    """20 towns in 16 years. Town 0 is an average of towns 1 and 2, plus an effect of 3."""
    paths = np.random.default_rng(0).normal(size=(20, 16)).cumsum(axis=1)
    paths[0] = 0.7 * paths[1] + 0.3 * paths[2] + 3 * (np.arange(16) >= 12)
    units, years = np.divmod(np.arange(320), 16)
    towns = [f"Town {unit}" for unit in units]
    return pd.DataFrame({"town": towns, "year": 2000 + years, "y": paths.ravel()})


@given(st.integers(2, 8), st.integers(1, 12), st.integers(0, 99))
def test_donor_weights_are_optimal(donor_count, period_count, seed):
    paths = np.random.default_rng(seed).normal(size=(donor_count + 1, period_count))
    donors = paths[:-1]
    target = paths[-1]

    def compute_loss(weights):
        return ((weights @ donors - target) ** 2).sum()

    reference = minimize(
        compute_loss,
        np.full(donor_count, 1 / donor_count),
        bounds=[(0, 1)] * donor_count,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    )
    weights = fit_simplex_weights(donors, target)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert compute_loss(weights) <= reference.fun + 1e-6


def test_synthetic_control_recovers_planted_weights(panel):
    result = cc.synthetic_control(panel.sample(frac=1, random_state=0), **ARGUMENTS)
    assert result.att == pytest.approx(3)
    assert result.weights[:2].to_dict() == pytest.approx({"Town 1": 0.7, "Town 2": 0.3})
    assert result.p_value == 1 / 20
    assert "Weights" in result._repr_html_()
    placebo = cc.synthetic_control(panel, **ARGUMENTS | {"treated": "town 9"})
    assert placebo.p_value > 0.05


def test_synthetic_control_is_unique_with_more_donors_than_periods():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30, 6))
    values[0] *= 0.1
    results = []
    for _ in range(3):
        units = np.r_[0, 1 + rng.permutation(29)].astype(str)
        columns = {"unit": np.repeat(units, 6), "time": list(range(6)) * 30, "y": values.ravel()}
        shuffled = pd.DataFrame(columns).sample(frac=1, random_state=rng)
        results.append(cc.synthetic_control(shuffled, "unit", "time", "y", "0", 3))
    assert np.ptp([result.att for result in results]) < 1e-5
    assert results[0].rows["rmse_before"][0] < 1e-5


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %B %Y"])
def test_dates_are_parsed_in_any_unambiguous_format(date_format, panel):
    dates = pd.Timestamp("2024-01-04") + pd.to_timedelta(7 * (panel["year"] - 2000), "D")
    panel["year"] = dates.dt.strftime(date_format)
    result = cc.synthetic_control(panel, **ARGUMENTS | {"start": "2024-03-28"})
    assert result.att == pytest.approx(3)
    assert result.summary()["gaps"][0]["period"] == "2024-01-04"


@pytest.mark.parametrize(
    ("transform", "overrides", "message"),
    [
        (lambda frame: pd.concat([frame, frame[17:18]]), {}, "several rows for Town 1, 2001"),
        (lambda frame: frame.drop(index=18), {}, "missing for Town 1, 2002"),
        (lambda frame: frame[:32], {}, "No donors"),
        (lambda frame: frame, {"treated": "Twon 0"}, "Did you mean 'Town 0'"),
        (lambda frame: frame, {"treated": ["Town 0", "Town 1"]}, "one treated unit"),
        (lambda frame: frame, {"start": 1990}, "after 2000"),
        (
            lambda frame: frame.assign(year="01/02/" + frame["year"].astype(str)),
            {},
            "day or month first",
        ),
    ],
)
def test_an_invalid_panel_is_refused(transform, overrides, message, panel):
    with pytest.raises(cc.InputError, match=message):
        cc.synthetic_control(transform(panel), **ARGUMENTS | overrides)


def test_difference_in_differences_equals_two_way_fixed_effects(panel):
    treated = [f"Town {index}" for index in range(6)]
    panel["d"] = (panel["town"].isin(treated) & (panel["year"] >= 2012)).astype(int)
    expected = smf.ols("y ~ d + C(town) + C(year)", panel).fit().params["d"]
    result = cc.difference_in_differences(panel, **ARGUMENTS | {"treated": treated})
    assert result.att == pytest.approx(expected)


@pytest.mark.parametrize("estimator", [cc.synthetic_control, cc.difference_in_differences])
def test_a_planted_effect_is_recovered_from_a_panel_of_activations(estimator, panel):
    rng = np.random.default_rng(0)
    concept_axis, topic_axis = planted.draw_orthonormal_axes(24, 2)
    frame = panel.loc[np.repeat(np.arange(320), 10)]
    is_treated = ((frame["town"] == "Town 0") & (frame["year"] >= 2012)).to_numpy()
    activations = 0.2 * rng.normal(size=(3200, 24))
    activations += np.outer(is_treated, 2 * concept_axis)
    activations += np.outer(frame["year"] % 3, topic_axis)
    frame["y"] = activations @ (1.5 * concept_axis + topic_axis) + 0.1 * rng.normal(size=3200)
    subspace = planted.fit_planted_subspace(concept_axis)
    result = estimator(
        frame, **ARGUMENTS, aggregate="mean", activations=activations, subspace=subspace
    )
    assert result.concept_gap == pytest.approx(2, abs=0.15)
    assert result.per_edit == pytest.approx(1.5, abs=0.15)


def test_a_panel_uses_weights_and_covariates_and_refuses_clusters_of_units():
    rng = np.random.default_rng(0)
    row_indices = np.arange(800)
    frame = pd.DataFrame({"unit": row_indices % 10, "time": row_indices // 80})
    is_treated = (frame["unit"] < 3) & (frame["time"] >= 5)
    has_large_weight = row_indices // 10 % 2 == 0
    frame["weight"] = np.where(has_large_weight, 9.0, 1.0)
    price = rng.normal(size=800) + is_treated
    frame["y"] = is_treated * has_large_weight + 2 * price + rng.normal(scale=0.05, size=800)
    arguments = (frame, "unit", "time", "y", [0, 1, 2], 5)
    result = cc.difference_in_differences(
        *arguments, aggregate="mean", weights=frame["weight"], covariates=price
    )
    assert result.att == pytest.approx(0.9, abs=0.03)
    with pytest.raises(cc.InputError, match="several whole units"):
        cc.difference_in_differences(*arguments, aggregate="mean", cluster=frame["unit"] // 2)


def test_proposition_99_estimate_is_reproduced(public_data):
    path = public_data / "prop99" / "california_prop99.csv"
    result = cc.synthetic_control(path, "State", "Year", "PacksPerCapita", "California", 1989)
    assert result.att == pytest.approx(-19.51, abs=0.01)
