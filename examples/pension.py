"""The effect of 401(k) eligibility on assets, against DoubleML on the same folds and learners.

DoubleML's own example reports 9,127 (SE 1,313). Usage: python examples/pension.py DATA_FOLDER
"""

import sys
from pathlib import Path

import doubleml
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import Ridge

import causalab_concepts as cc

CONTROL_COLUMNS = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
FOREST_OPTIONS = {"n_estimators": 500, "random_state": 0}
LEARNERS = {
    "random forests": (
        RandomForestRegressor(max_depth=7, max_features=3, min_samples_leaf=3, **FOREST_OPTIONS),
        RandomForestClassifier(max_depth=5, max_features=4, min_samples_leaf=7, **FOREST_OPTIONS),
    ),
    "ridge": (Ridge(), Ridge()),
}


def refit_with_doubleml(effect, data, learners):
    """Return DoubleML's partially linear model, fitted on the controls and folds of `effect`."""
    dml_data = doubleml.DoubleMLData.from_arrays(
        effect.r, data["net_tfa"].to_numpy(), data["e401"].to_numpy()
    )
    fold_indices = effect.folds[0]
    splits = [
        (np.flatnonzero(fold_indices != fold), np.flatnonzero(fold_indices == fold))
        for fold in range(5)
    ]
    model = doubleml.DoubleMLPLR(dml_data, *learners)
    model.set_sample_splitting(splits)
    return model.fit()


if __name__ == "__main__":
    data = pd.read_csv(Path(sys.argv[1]) / "pension_401k" / "sipp1991.csv")
    outcome = data["net_tfa"]
    treatment = data[["e401"]]
    controls = data[CONTROL_COLUMNS]
    default = cc.double_ml(outcome, treatment, controls)["e401"]
    print(f"default: {default.estimate:,.0f} (SE {default.se:,.0f})")
    for name, learners in LEARNERS.items():
        effect = cc.double_ml(outcome, treatment, controls, learner=learners)
        peer = refit_with_doubleml(effect, data, learners)
        eligibility = effect["e401"]
        estimate_difference = abs(peer.coef[0] - eligibility.estimate)
        se_difference = abs(peer.se[0] - eligibility.se)
        print(
            f"{name}: {eligibility.estimate:,.0f} (SE {eligibility.se:,.0f}); "
            f"DoubleML differs by {estimate_difference:.1e} and {se_difference:.1e}"
        )
