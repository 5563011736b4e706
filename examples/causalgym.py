"""CausalGym's 29 tasks on pythia-70m: each method's log odds-ratio over layers and regions.

Usage: python examples/causalgym.py DATA_FOLDER [--pairs TRAIN TEST] [--control] [--tasks NAME ...]
CausalGym's own sizes are the default. DAS sees each training pair once.
"""

import argparse
from pathlib import Path

import pandas as pd
from causalgym_tasks import build_task, load_task_specs, sample_train_and_test_pairs

import causalab_concepts as cc

METHODS = ["full", "das", "logistic_probe", "mean_difference", "minimal_pair_pca", "pca", "random"]


def parse_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--pairs", type=int, nargs=2, default=[200, 50])
    parser.add_argument("--control", action="store_true", help="also give the selectivity")
    parser.add_argument("--tasks", nargs="+")
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    train_count, test_count = arguments.pairs
    specs = load_task_specs(arguments.data)
    network = cc.Scorer("EleutherAI/pythia-70m").network
    scores = {}
    for name in arguments.tasks or specs:
        train_pairs, test_pairs = sample_train_and_test_pairs(specs[name], train_count, test_count)
        sweep = cc.interchange_sweep(
            build_task(network, train_pairs),
            positions="regions",
            test=build_task(network, test_pairs),
            method=METHODS,
            options={"das": {"steps": train_count // 8}},
            control=arguments.control,
        )
        scores[name] = sweep.overall()
        print(name, scores[name].round(2).to_dict(), flush=True)
        if arguments.control:
            print("  selectivity", sweep.overall("selectivity").round(2).to_dict(), flush=True)
    print(pd.DataFrame(scores).mean(axis=1).round(2).to_string())
