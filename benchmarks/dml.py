"""Fits with their pair uncertainty against DoubleML, in float64.

Ridge is compared with RidgeCV, and the default learner with gradient boosting.
Usage: python benchmarks/dml.py
"""

import doubleml
import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from timing import print_comparison_row, time_functions

import causalab_concepts as cc

PAIR_COUNT = 200
PEER_LEARNERS = {"ridge": RidgeCV(np.logspace(-2, 4, 13)), "auto": HistGradientBoostingRegressor()}


def simulate_problem(row_count, dimension, k, split_count=None):
    """Return a confounded outcome (n,), its activations (n, d) and a rank-`k` subspace."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(dimension, k + 1))).Q.T
    confounder_axis = axes[k]
    negative = rng.normal(size=(PAIR_COUNT, dimension))
    differences = rng.normal(2, 1, (PAIR_COUNT, k)) @ axes[:k]
    differences += 0.1 * rng.normal(size=negative.shape)
    activations = rng.normal(size=(row_count, dimension))
    activations += np.outer(activations @ confounder_axis, axes[0])
    outcome = activations @ (axes[0] + confounder_axis) + rng.normal(size=row_count)
    subspace = cc.fit_subspace(negative, negative + differences, k, splits=split_count)
    return outcome, activations, subspace


def fit_with_doubleml(outcome, activations, subspace, learner):
    z, residual = subspace.decompose(activations)
    dml_data = doubleml.DoubleMLData.from_arrays(residual, outcome, z)
    return doubleml.DoubleMLPLR(dml_data, learner, learner).fit()


def choose_round_count(row_count, learner):
    """Return how often to repeat a timing: more often for a short fit."""
    if row_count <= 500:
        return 9
    return 1 if learner == "auto" else 2


def benchmark_fit(row_count, dimension, k, split_count=None, learner="ridge"):
    outcome, activations, subspace = simulate_problem(row_count, dimension, k, split_count)
    peer_learner = PEER_LEARNERS[learner]
    timings = time_functions(
        choose_round_count(row_count, learner),
        ours=lambda: cc.estimate_effect(outcome, activations, subspace, learner=learner),
        peer=lambda: fit_with_doubleml(outcome, activations, subspace, peer_learner),
    )
    pair_draw_count = 2 * len(subspace.half_bases)
    print_comparison_row(
        f"{learner}, n = {row_count:,}, d = {dimension}, k = {k}, {pair_draw_count} pair draws",
        f"DoubleML, {type(peer_learner).__name__}",
        timings.seconds["ours"],
        timings.seconds["peer"],
        f"θ {timings.results['ours'].theta[0]:.3f} and {timings.results['peer'].coef[0]:.3f}",
    )


if __name__ == "__main__":
    benchmark_fit(500, 64, 1)
    benchmark_fit(500, 4096, 1)
    benchmark_fit(10_000, 768, 1)
    benchmark_fit(10_000, 768, 1, split_count=250)
    benchmark_fit(10_000, 768, 3)
    benchmark_fit(500, 64, 1, learner="auto")
    benchmark_fit(10_000, 768, 1, learner="auto")
