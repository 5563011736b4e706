"""Coverage for counts, binary outcomes and crossed designs, and the family-wise error.

Usage: python examples/survey_designs.py [DRAWS]
The activations are simulated: 1,200 rows in 32 dimensions, of which one confounds.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.utils.parallel import Parallel, delayed

import causalab_concepts as cc

ROW_COUNT = 1200
DIMENSION = 32
PAIR_COUNT = 100
ESTIMATOR_OPTIONS = {"default": {}, "learner: ridge": {"learner": "ridge"}}


@dataclass(frozen=True)
class SimulatedCorpus:
    """Activations (n, d), the first concept's true score in edits (n,), and the confounder (n,)."""

    activations: np.ndarray
    concept_score: np.ndarray
    confounder: np.ndarray
    subspaces: dict


@dataclass(frozen=True)
class SimulatedOutcome:
    """An outcome (n,), its true effect per edit, and its design's keywords for the estimator."""

    values: np.ndarray
    true_effect: float
    design_options: dict


def simulate_corpus(rng, concept_count=1):
    axes = np.linalg.qr(rng.normal(size=(DIMENSION, concept_count + 1))).Q.T
    confounder_axis, *concept_axes = axes
    activations = rng.normal(size=(ROW_COUNT, DIMENSION))
    activations += 0.7 * np.outer(activations @ confounder_axis, np.sum(concept_axes, axis=0))
    subspaces = {}
    for index, axis in enumerate(concept_axes):
        negative = rng.normal(size=(PAIR_COUNT, DIMENSION))
        positive = negative + axis + 0.05 * rng.normal(size=negative.shape)
        subspaces[f"c{index}"] = cc.fit_subspace(
            negative, positive, method="mean_difference", splits=20
        )
    concept_scores = activations @ np.transpose(concept_axes)
    confounder = activations @ confounder_axis
    return SimulatedCorpus(activations, concept_scores[:, 0], confounder, subspaces)


def simulate_headline_tests(rng, corpus):
    """Return rare, overdispersed clicks on uneven impressions, with four headlines to a test."""
    true_effect = 0.002
    test_indices = np.arange(ROW_COUNT) // 4
    trials = np.ceil(rng.lognormal(7.5, 0.6, ROW_COUNT))
    click_rate = 0.03 + true_effect * corpus.concept_score + 0.002 * corpus.confounder
    click_rate += rng.uniform(-0.01, 0.01, ROW_COUNT)[test_indices]
    click_rate += rng.normal(0, 0.002, ROW_COUNT)
    clicks = rng.binomial(trials.astype(int), np.maximum(click_rate, 0))
    return SimulatedOutcome(clicks, true_effect, {"trials": trials, "fixed_effects": test_indices})


def simulate_few_trials(rng, corpus):
    true_effect = 0.05
    trials = rng.geometric(0.15, ROW_COUNT)
    probability = 0.5 + true_effect * corpus.concept_score + 0.06 * corpus.confounder
    successes = rng.binomial(trials, np.clip(probability, 0, 1))
    return SimulatedOutcome(successes, true_effect, {"trials": trials})


def simulate_binary_outcome(rng, corpus):
    true_effect = 0.05
    probability = 0.5 + true_effect * corpus.concept_score + 0.06 * corpus.confounder
    return SimulatedOutcome(rng.random(ROW_COUNT) < probability, true_effect, {})


def draw_random_effects(rng, groups):
    """Return each row's sum of one standard normal effect for each column of `groups`."""
    return sum(rng.normal(size=100)[groups[column]] for column in groups)


def simulate_crossed_ratings(rng, corpus):
    """Return ratings with a random intercept and a random slope for each rater and each item."""
    true_effect = 1
    raters = rng.integers(100, size=ROW_COUNT)
    items = rng.integers(50, size=ROW_COUNT)
    groups = pd.DataFrame({"rater": raters, "item": items})
    intercepts = draw_random_effects(rng, groups)
    slopes = true_effect + 0.2 * draw_random_effects(rng, groups)
    noise = rng.normal(size=ROW_COUNT)
    ratings = slopes * corpus.concept_score + corpus.confounder + intercepts + noise
    return SimulatedOutcome(ratings, true_effect, {"fixed_effects": groups, "cluster": groups})


OUTCOME_SIMULATORS = {
    "headline_tests": simulate_headline_tests,
    "few_trials": simulate_few_trials,
    "binary": simulate_binary_outcome,
    "crossed": simulate_crossed_ratings,
}


def check_coverage(simulate_outcome, seed):
    """Return whether each estimator's interval contains the true effect, on one draw."""
    rng = np.random.default_rng(seed)
    corpus = simulate_corpus(rng)
    outcome = simulate_outcome(rng, corpus)
    covered = {}
    for name, estimator_options in ESTIMATOR_OPTIONS.items():
        options = outcome.design_options | estimator_options
        effect = cc.estimate_effect(outcome.values, corpus.activations, corpus.subspaces, **options)
        covered[name] = effect.per_edit.ci_low <= outcome.true_effect <= effect.per_edit.ci_high
    return covered


def check_false_discoveries(seed):
    """Return whether each procedure rejects any null: three concepts, four correlated outcomes."""
    rng = np.random.default_rng(seed)
    corpus = simulate_corpus(rng, concept_count=3)
    shared_noise = rng.normal(size=(ROW_COUNT, 1))
    outcomes = corpus.confounder[:, None] + shared_noise + 0.6 * rng.normal(size=(ROW_COUNT, 4))
    table = cc.adjust(cc.estimate_effects(outcomes, corpus.activations, corpus.subspaces)).rows
    rejections = table[["p_value", "p_adjusted", "p_holm"]] < 0.05
    rejections["intervals"] = (table["simultaneous_low"] > 0) | (table["simultaneous_high"] < 0)
    return rejections.any().to_dict()


def compute_rates(rows):
    return pd.DataFrame(rows).mean().round(3).to_dict()


if __name__ == "__main__":
    draw_count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    seeds = range(draw_count)
    for name, simulate_outcome in OUTCOME_SIMULATORS.items():
        rows = Parallel(-1)(delayed(check_coverage)(simulate_outcome, seed) for seed in seeds)
        print(name, compute_rates(rows), flush=True)
    rows = Parallel(-1)(delayed(check_false_discoveries)(seed) for seed in seeds)
    print("Any false discovery:", compute_rates(rows))
