"""How often the 95% interval covers a known effect, by default and with the paper's ridge.

Each simulation draws new pairs and new observations, in which another direction drives both the
concept and the outcome, and rotates the space at random.
Usage: python examples/interval_coverage.py [DRAWS]
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import ortho_group
from sklearn.utils.parallel import Parallel, delayed

import causalab_concepts as cc

PAIRS_PER_CLUSTER = 3
ROWS_PER_CLUSTER = 10
DEFAULT_DIMENSION = 64
RATE_COLUMNS = ["refused", "default_covers", "graded_covers", "theta_covers", "ridge_covers"]
ERROR_COLUMNS = ["default_error", "ridge_error"]


@dataclass(frozen=True)
class Scenario:
    """The parameters of one data-generating process."""

    pair_count: int = 60
    row_count: int = 1500
    dimension: int = DEFAULT_DIMENSION
    true_effect: float = 1
    is_clustered: bool = False
    has_second_concept: bool = False
    is_nonlinear: bool = False


SCENARIOS = {
    "20 pairs": Scenario(pair_count=20),
    "60 pairs": Scenario(),
    "300 pairs": Scenario(pair_count=300),
    "clusters of 10 rows and of 3 pairs": Scenario(pair_count=120, is_clustered=True),
    "two correlated concepts": Scenario(has_second_concept=True),
    "no effect": Scenario(true_effect=0),
    "nonlinear confounding": Scenario(is_nonlinear=True),
    "768 dimensions, 800 rows": Scenario(dimension=768, row_count=800),
    "768 dimensions, 1,500 rows": Scenario(dimension=768),
}


def assign_clusters(scenario, row_count, cluster_size):
    """Return each row's cluster index, or None if `scenario` has no clusters."""
    return np.arange(row_count) // cluster_size if scenario.is_clustered else None


def draw_noise(rng, row_count, column_count, cluster):
    """Return standard normal noise, half of whose variance is shared within each `cluster`."""
    row_noise, cluster_noise = rng.normal(size=(2, row_count, column_count))
    if cluster is None:
        return row_noise
    return (row_noise + cluster_noise[cluster]) / np.sqrt(2)


def simulate_pairs(rng, scenario, rotation):
    """Return the `PairActivations` of concept "a", and of "b" if the scenario has it."""
    pair_count = scenario.pair_count
    dimension = scenario.dimension
    axes = np.eye(dimension)
    directions = {"a": axes[0]}
    if scenario.has_second_concept:
        directions["b"] = 0.6 * axes[0] + 0.8 * axes[2]
    cluster = assign_clusters(scenario, pair_count, PAIRS_PER_CLUSTER)
    noise_sd = 0.8 / np.sqrt(dimension)
    concepts = {}
    for name, direction in directions.items():
        negative = rng.normal(size=(pair_count, dimension))
        edit_sizes = 1 + 0.3 * draw_noise(rng, pair_count, 1, cluster)
        edit_noise = noise_sd * draw_noise(rng, pair_count, dimension, cluster)
        differences = np.outer(edit_sizes, direction) + edit_noise
        positive = negative + differences
        concepts[name] = cc.PairActivations(
            negative @ rotation, positive @ rotation, cluster=cluster
        )
    return concepts


def simulate_observations(rng, scenario, rotation):
    """Return the outcome (n,), the activations (n, d), and the cluster indices or None."""
    cluster = assign_clusters(scenario, scenario.row_count, ROWS_PER_CLUSTER)
    latents = draw_noise(rng, scenario.row_count, scenario.dimension, cluster)
    confounder = latents[:, 1]
    if scenario.is_nonlinear:
        confounder = (confounder**2 - 1) / np.sqrt(2)
    latents[:, 0] += 0.8 * confounder
    noise = draw_noise(rng, scenario.row_count, 1, cluster)[:, 0]
    outcome = scenario.true_effect * latents[:, 0] + 1.5 * confounder + 0.5 * latents[:, 2] + noise
    return outcome, latents @ rotation, cluster


def run_simulation(scenario, seed):
    """Return one draw's values of `RATE_COLUMNS` and `ERROR_COLUMNS`, by column name."""
    rng = np.random.default_rng(seed)
    rotation = ortho_group.rvs(scenario.dimension, random_state=rng)
    subspaces = cc.fit_subspaces(simulate_pairs(rng, scenario, rotation), seed=seed)
    outcome, activations, cluster = simulate_observations(rng, scenario, rotation)

    def estimate_first_concept(**options):
        return cc.estimate_effect(
            outcome, activations, subspaces, cluster=cluster, allow_rejected=True, **options
        )["a"]

    def contains_true_effect(interval):
        return interval.ci_low <= scenario.true_effect <= interval.ci_high

    ridge = estimate_first_concept(learner="ridge")
    try:
        default = estimate_first_concept()
    except cc.Refused:
        return {"refused": True}
    return {
        "refused": False,
        "default_covers": contains_true_effect(default.per_edit),
        "graded_covers": contains_true_effect(default.measurement.graded),
        "theta_covers": contains_true_effect(default.per_unit[0]),
        "ridge_covers": contains_true_effect(ridge.per_edit),
        "default_error": default.per_edit.estimate - scenario.true_effect,
        "ridge_error": ridge.per_edit.estimate - scenario.true_effect,
    }


def print_coverage_row(name, scenario, draw_count):
    rows = Parallel(-1)(delayed(run_simulation)(scenario, seed) for seed in range(draw_count))
    means = pd.DataFrame(rows, columns=RATE_COLUMNS + ERROR_COLUMNS).astype(float).mean()
    cells = [name, str(draw_count)]
    cells += [f"{means[column]:.1%}" for column in RATE_COLUMNS]
    cells += [f"{means[column]:+.3f}" for column in ERROR_COLUMNS]
    print(f" | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    draw_count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    print("| Case | Draws | Refused | Default | Graded | θ | Ridge | Bias | Ridge's bias |")
    for name, scenario in SCENARIOS.items():
        is_high_dimensional = scenario.dimension > DEFAULT_DIMENSION
        print_coverage_row(name, scenario, draw_count // 4 if is_high_dimensional else draw_count)
