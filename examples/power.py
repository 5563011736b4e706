"""The power that `plan` predicts from a pilot of 250 rows, against the simulated power.

Usage: python examples/power.py DATA_FOLDER CACHE_FOLDER [DRAWS]
Each cell is one of validity.py's. The pilots are other draws, and the effect is the one that they
predict will be detected 80% of the time.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.utils.parallel import Parallel, delayed
from validity import CELL_GROUPS, draw_sample, encode_corpora, parse_cell

import causalab_concepts as cc

PILOT_ROW_COUNT = 250
PILOT_COUNT = 8
PILOT_EFFECT = 0.3


def fit_pilots(corpus, cell):
    """Return the effect of each pilot that is not refused, with the row count of its full study."""
    pilots = []
    for seed in range(3000, 3000 + PILOT_COUNT):
        sample = draw_sample(corpus, cell, seed)
        outcome = sample.compute_outcome(PILOT_EFFECT)[:PILOT_ROW_COUNT]
        activations = sample.activations[:PILOT_ROW_COUNT]
        covariates = None if sample.covariates is None else sample.covariates[:PILOT_ROW_COUNT]
        try:
            pilot = cc.estimate_effect(outcome, activations, sample.subspace, covariates)
        except cc.Refused:
            continue
        pilots.append((pilot, len(sample.treated)))
    return pilots


def simulate_power(corpus, cell, true_effect, draw_count):
    """Return the fraction of `draw_count` full studies that detect `true_effect` at p < 0.05."""
    detections = []
    for seed in range(4000, 4000 + draw_count):
        effect = draw_sample(corpus, cell, seed).estimate_planted_effect(true_effect)
        detections.append(effect.per_edit.p_value < 0.05)
    return np.mean(detections)


def compare_predicted_and_simulated_power(corpus, cell, draw_count):
    pilots = fit_pilots(corpus, cell)
    detectable_effects = [
        cc.plan(pilot, row_count).rows["smallest_effect"][0] for pilot, row_count in pilots
    ]
    true_effect = np.median(detectable_effects)
    predicted_powers = [
        cc.plan(pilot, row_count, effect=true_effect).rows["power"][0]
        for pilot, row_count in pilots
    ]
    return {
        "cell": cell,
        "pilots": len(pilots),
        "effect": true_effect,
        "foretold": np.mean(predicted_powers),
        "SD over pilots": np.std(predicted_powers),
        "simulated": simulate_power(corpus, cell, true_effect, draw_count),
    }


if __name__ == "__main__":
    corpora = encode_corpora(sys.argv[1], sys.argv[2])
    draw_count = int(sys.argv[3]) if len(sys.argv) > 3 else 100
    jobs = []
    for cell in CELL_GROUPS["main"].split():
        corpus = corpora[parse_cell(cell).corpus_name]
        jobs.append(delayed(compare_predicted_and_simulated_power)(corpus, cell, draw_count))
    table = pd.DataFrame(Parallel(-1, max_nbytes=None)(jobs))
    print(table.round(2).to_string())
    print(table[["foretold", "simulated"]].mean().round(3))
