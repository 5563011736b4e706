"""Verdicts on real concepts and on placebos, and how often a placebo passes.

Usage: python examples/verdicts.py DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import causalab_concepts as cc

DRAW_COUNT = 200
DRAW_COUNT_BY_PAIR_COUNT = {20: DRAW_COUNT, 300: DRAW_COUNT // 4}

data_directory = Path(sys.argv[1])
encoder = cc.Encoder("sentence-transformers/all-MiniLM-L6-v2")
rng = np.random.default_rng(0)


def encode_pairs(table, negative_column="negative", positive_column="positive"):
    return encoder.encode(table[negative_column]), encoder.encode(table[positive_column])


food_table = pd.read_csv(data_directory / "cebab" / "pairs_food.csv")
food_negative, food_positive = encode_pairs(food_table)
requests = pd.read_csv(data_directory / "stanford_politeness" / "wikipedia.csv")["Request"]
request_activations = encoder.encode(requests)


def sample_real_pairs(pair_count):
    indices = rng.choice(len(food_negative), pair_count, replace=False)
    return food_negative[indices], food_positive[indices]


def sample_flipped_pairs(pair_count):
    """Return real pairs whose sides are swapped with probability 0.5."""
    negative, positive = sample_real_pairs(pair_count)
    is_flipped = rng.random((pair_count, 1)) < 0.5
    return np.where(is_flipped, positive, negative), np.where(is_flipped, negative, positive)


def sample_unrelated_pairs(pair_count):
    indices = rng.choice(len(request_activations), 2 * pair_count, replace=False)
    return np.split(request_activations[indices], 2)


def print_verdicts():
    cases = {
        "politeness": encode_pairs(pd.read_csv(data_directory / "sood_pairs" / "politeness.csv")),
        "CEBaB food": sample_real_pairs(300),
        "the same, flipped at random": sample_flipped_pairs(300),
        "unrelated texts": sample_unrelated_pairs(300),
    }
    for path in sorted((data_directory / "blimp_number").glob("*.jsonl")):
        table = pd.read_json(path, lines=True)[:300]
        cases[f"BLiMP {path.stem[:20]}"] = encode_pairs(table, "sentence_bad", "sentence_good")
    print(f"{'Pairs':<30}  m   R²₁   S     A     verdict")
    for name, (negative, positive) in cases.items():
        subspace = cc.fit_subspace(negative, positive)
        print(
            f"{name:<30}{len(negative):>3}",
            f"{subspace.diagnostics.low_rank.r2:.2f}",
            f"{subspace.scores['S'].value:.2f}",
            f"{subspace.scores['A'].value:.2f}",
            subspace.verdict,
            sep="  ",
        )


def measure_pass_rate(sample_pairs, pair_count, method):
    """Return the fraction of draws from `sample_pairs` whose verdict is not "none"."""
    draw_count = DRAW_COUNT_BY_PAIR_COUNT[pair_count]
    pass_count = 0
    for seed in range(draw_count):
        negative, positive = sample_pairs(pair_count)
        subspace = cc.fit_subspace(negative, positive, method=method, seed=seed)
        if subspace.verdict != "none":
            pass_count += 1
    return pass_count / draw_count


def print_pass_rates():
    samplers = {
        "flipped": sample_flipped_pairs,
        "unrelated": sample_unrelated_pairs,
        "real": sample_real_pairs,
    }
    print(f"\nUsable verdicts in {DRAW_COUNT} draws of 20 pairs, and a quarter as many of 300")
    for method in ("auto", "minimal_pair_pca"):
        for name, sample_pairs in samplers.items():
            for pair_count in DRAW_COUNT_BY_PAIR_COUNT:
                pass_rate = measure_pass_rate(sample_pairs, pair_count, method)
                print(f"{method:<18}{name:<11}{pair_count:>4} pairs: {pass_rate:.1%}")


if __name__ == "__main__":
    print_verdicts()
    print_pass_rates()
