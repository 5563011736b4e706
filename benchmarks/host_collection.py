"""Activation collection against causalab's `collect_features` (commit bf15b35), at gpt2 block 5.

Usage, where causalab is importable: python benchmarks/host_collection.py DATA_FOLDER
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from causalab.neural.activations.collect import collect_features
from causalab.runner import helpers
from timing import print_comparison_row, time_functions

from causalab_concepts.integrations.causalab_hydra.collection import (
    GridPoint,
    collect_cell_activations,
    locate_position_tokens,
)
from causalab_concepts.models.model_wrapper import ModelWrapper

LAYER = 5

task, _ = helpers.resolve_task("natural_domains_arithmetic", {"domain_type": "months"}, "entity")
pipeline = helpers.load_pipeline("gpt2", task, 1, "cpu", "float32")
pipeline.tokenizer.padding_side = "right"  # with left padding, causalab's activations are wrong
targets, (position,) = helpers.build_targets_for_grid(pipeline, task, [LAYER], ["last_token"])


def collect_with_integration(traces):
    network = ModelWrapper(pipeline.model, pipeline.tokenizer)
    grid_point = GridPoint(LAYER, "last_token")
    located_tokens = locate_position_tokens(network, traces, position)[0]
    texts = [trace["raw_input"] for trace in traces]
    activations = collect_cell_activations(
        network, located_tokens, texts, [grid_point], "residual_stream", True
    )
    return activations[grid_point]


@torch.no_grad()
def collect_with_causalab(traces):
    dataset = [{"input": trace} for trace in traces]
    units = targets[LAYER, "last_token"].flatten()
    return collect_features(dataset, pipeline, units)[units[0].id].numpy()


def benchmark_collection(texts):
    traces = [{"raw_input": text} for text in texts]
    timings = time_functions(
        ours=partial(collect_with_integration, traces), peer=partial(collect_with_causalab, traces)
    )
    expected = timings.results["peer"]
    relative_error = np.abs(timings.results["ours"] - expected).max() / np.abs(expected).max()
    print_comparison_row(
        f"{len(texts)} reviews",
        "collect_features",
        timings.seconds["ours"],
        timings.seconds["peer"],
        f"differ by {relative_error:.0e}",
    )


if __name__ == "__main__":
    reviews = pd.read_csv(Path(sys.argv[1]) / "cebab" / "reviews.csv")["text"].drop_duplicates()
    for review_count in (16, 256):
        benchmark_collection(reviews.sample(review_count, random_state=1))
