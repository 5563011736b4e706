"""Our default against other estimators, on the first draws of examples/validity.py.

DoubleML and gpi_pack are given each text's true side, which ours never sees.
Usage: python examples/validity_peers.py DATA_FOLDER CACHE_FOLDER [DRAWS], with gpi_pack installed.
"""

import contextlib
import io
import sys
from itertools import chain

import doubleml
import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils.parallel import Parallel, delayed
from validity import draw_sample, encode_corpora

BOOSTING_OPTIONS = {"max_iter": 60, "max_depth": 3, "max_bins": 32, "random_state": 0}


def estimate_with_doubleml(outcome, activations, treated):
    """Return the estimate and the lower and upper limits of its 95% interval."""
    dml_data = doubleml.DoubleMLData.from_arrays(activations, outcome, treated)
    outcome_learner = HistGradientBoostingRegressor(**BOOSTING_OPTIONS)
    treatment_learner = HistGradientBoostingClassifier(**BOOSTING_OPTIONS)
    model = doubleml.DoubleMLPLR(dml_data, outcome_learner, treatment_learner).fit()
    low, high = model.confint().to_numpy()[0]
    return model.coef[0], low, high


def estimate_with_gpi_pack(outcome, activations, treated):
    """Return the estimate and the lower and upper limits of its 95% interval."""
    from gpi_pack.TarNet import estimate_k_ate

    torch.manual_seed(0)
    standardized = StandardScaler().fit_transform(activations)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        estimate, se, *_ = estimate_k_ate(
            standardized, outcome, treated, plot_propensity=False, verbose=False
        )
    return estimate, estimate - 1.96 * se, estimate + 1.96 * se


def evaluate_estimators(corpus, corpus_name, seed):
    """Return a result row for each estimator. The true effect is 1 for an odd `seed`, else 0."""
    sample = draw_sample(corpus, f"{corpus_name},words,150,common", seed)
    true_effect = seed % 2
    outcome = sample.compute_outcome(true_effect)
    activations = np.asarray(sample.activations)
    intervals = {
        "DoubleML": estimate_with_doubleml(outcome, activations, sample.treated),
        "gpi_pack": estimate_with_gpi_pack(outcome, activations, sample.treated),
    }
    for learner in ("auto", "ridge"):
        per_edit = sample.estimate_planted_effect(true_effect, learner=learner).per_edit
        intervals[learner] = (per_edit.estimate, per_edit.ci_low, per_edit.ci_high)
    return [
        {
            "corpus": corpus_name,
            "τ": true_effect,
            "by": method,
            "mean": estimate,
            "covers": low <= true_effect <= high,
        }
        for method, (estimate, low, high) in intervals.items()
    ]


if __name__ == "__main__":
    draw_count = int(sys.argv[3]) if len(sys.argv) > 3 else 10
    jobs = []
    for corpus_name, corpus in encode_corpora(sys.argv[1], sys.argv[2]).items():
        for seed in range(1000, 1000 + draw_count):
            jobs.append(delayed(evaluate_estimators)(corpus, corpus_name, seed))
    row_batches = Parallel(-1, max_nbytes=None)(jobs)
    table = pd.DataFrame(chain.from_iterable(row_batches))
    print(table.groupby(["by", "τ", "corpus"]).mean().unstack().round(2).to_string())
