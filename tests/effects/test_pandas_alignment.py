"""Series and DataFrames with different indexes are never aligned by position."""

import pandas as pd
import planted
import pytest

import causalab_concepts as cc


def test_pandas_inputs_must_share_their_index():
    outcome_values, activations, axis = planted.simulate_confounded_data(100)
    outcome = pd.Series(outcome_values)
    reversed_frame = pd.DataFrame({"x": activations[:, 0]}).iloc[::-1]
    reversed_treatment = (reversed_frame["x"] > 0).astype(int)
    with pytest.raises(cc.InputError, match="different indexes"):
        cc.estimate_effect(outcome, activations, planted.fit_planted_subspace(axis), reversed_frame)
    with pytest.raises(cc.InputError, match="different indexes"):
        cc.double_ml(outcome, reversed_frame, activations[:, 1:])
    with pytest.raises(cc.InputError, match="different indexes"):
        cc.matching(outcome, reversed_treatment, activations[:, 1:])
