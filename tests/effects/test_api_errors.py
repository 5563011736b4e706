"""Refusals and invalid arguments of `estimate_effect`."""

import numpy as np
import planted
import pytest
from sklearn.neighbors import KNeighborsRegressor

import causalab_concepts as cc

Y, H, U = planted.simulate_confounded_data()
SUBSPACE = planted.fit_planted_subspace(U)


def test_a_rejected_subspace_stops_stage_two():
    rejected = cc.fit_subspace(*np.random.default_rng(0).normal(size=(2, 50, 24)))
    with pytest.raises(cc.NoSubspaceError, match="allow_rejected"):
        cc.estimate_effect(Y, H, rejected)
    assert cc.estimate_effect(Y, H, rejected, allow_rejected=True).exploratory
    assert not cc.estimate_effect(Y, H, SUBSPACE).exploratory


def test_poor_overlap_is_refused():
    z, remainder = SUBSPACE.decompose(H)
    predictable_z = remainder[:, :1] + 0.02 * z
    with pytest.raises(cc.OverlapError, match="Poor overlap"):
        cc.estimate_effect(Y, remainder + predictable_z @ SUBSPACE.basis.T, SUBSPACE)
    with pytest.raises(cc.OverlapError, match="Poor overlap"):
        cc.estimate_effect(Y, H, SUBSPACE, covariates=z)
    with pytest.raises(cc.OverlapError):
        cc.estimate_effect(Y, remainder + SUBSPACE.basis.T, SUBSPACE)
    with pytest.raises(cc.OverlapError):
        cc.estimate_effect(Y, remainder, SUBSPACE)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": Y[1:]}, "one value for each"),
        ({"y": np.r_[np.nan, Y[1:]]}, "missing in row 0"),
        ({"y": ["good"] * len(Y)}, "must hold numbers"),
        ({"y": 0 * Y}, "one value in every row"),
        ({"activations": H[:, 1:]}, "23 dimensions"),
        ({"cluster": np.arange(len(Y)) % 3}, "3 clusters"),
        ({"weights": -np.ones(len(Y))}, "not positive"),
        ({"covariates": np.arange(len(Y)).astype(str)}, "too many"),
        ({"learner": "random_forrest"}, "Did you mean 'random_forest'"),
        ({"subspace": U}, "`subspace` must be a Subspace.*got ndarray"),
        ({"subspace": {}}, "at least one concept"),
        ({"scale": "binary", "learner": "ridge"}, "`learner: auto`, got 'ridge'"),
        ({"scale": "binary", "controls": "outcome"}, "`controls: residual`, got 'outcome'"),
        ({"penalty": 1, "controls": "covariates"}, "`penalty` acts on R"),
        ({"learner": "os.system"}, "Unknown learner"),
        ({"learner": KNeighborsRegressor(), "weights": np.ones(len(Y))}, "takes no weights"),
        ({"cluster": np.arange(len(Y)) // 2, "folds": np.arange(len(Y)) % 5}, "split a cluster"),
    ],
)
def test_invalid_input_is_refused(overrides, message):
    with pytest.raises(cc.InputError, match=message):
        cc.estimate_effect(**{"y": Y, "activations": H, "subspace": SUBSPACE, **overrides})
