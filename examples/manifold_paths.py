"""Paths between months (a cycle) and between numbers (a sequence) in gpt2, on succession prompts.

The prompts come from model-written templates. Usage: python examples/manifold_paths.py [OUT_FOLDER]
"""

import calendar
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

import causalab_concepts as cc

PREFIXES = [
    "",
    "List: ",
    "In order: ",
    "Next: ",
    "Then ",
    "Sequence: ",
    "So ",
    "We had ",
    "From ",
    "See ",
]
MONTHS = list(calendar.month_name)[1:]
NUMBERS = [str(number) for number in range(20, 36)]


@dataclass(frozen=True)
class SuccessionTask:
    """Ordered values. `get_value` also accepts the negative indices that precede the first."""

    values: list
    is_periodic: bool
    get_value: Callable


TASKS = {
    "months": SuccessionTask(MONTHS, is_periodic=True, get_value=lambda index: MONTHS[index % 12]),
    "numbers": SuccessionTask(NUMBERS, is_periodic=False, get_value=lambda index: str(20 + index)),
}


def build_prompts(task):
    """Return prompts in which each value follows a list of its two, or three, predecessors."""
    rows = []
    for prefix, length in product(PREFIXES, (2, 3)):
        for index, value in enumerate(task.values):
            predecessors = [task.get_value(earlier) for earlier in range(index - length, index)]
            text = f"{prefix}{', '.join(predecessors)},"
            rows.append({"text": text, "value": value, "context": f"{prefix}{length}"})
    return pd.DataFrame(rows)


def build_study(name, task):
    return {
        "model": "openai-community/gpt2",
        "subspace": {
            "method": "mean_difference",
            "k_features": len(task.values) - 1,
            "layers": [10],
            "pooling": "last",
        },
        "concepts": {
            name: {"texts": build_prompts(task), "context": "context", "values": task.values}
        },
        "manifold": {
            "periodic": task.is_periodic,
            "answers": [f" {value}" for value in task.values],
            "prompts": 4,
            "steps": 15,
        },
    }


def summarize_by_distance(paths):
    """Return each geometry's mean scores for adjacent, near and distant endpoints."""
    table = paths.table()
    table["distance"] = pd.cut(
        table["values_between"], [-1, 0, 2, 99], labels=["neighbours", "near", "distant"]
    )
    groups = table.groupby(["distance", "geometry"])
    return groups[["off_manifold", "teleportation"]].mean().round(3)


def compare_geometries(name, task):
    """Return the scores of linear, spline and pullback paths between two pairs of endpoints."""
    values = task.values
    overrides = [
        f"manifold.endpoints=[[{values[0]},{values[5]}],[{values[4]},{values[10]}]]",
        "manifold.geometries=[linear,spline,pullback]",
    ]
    results = cc.run_study(build_study(name, task), overrides=overrides)
    return results.analyses["paths"].table().round(3)


def measure_residual_change(steering_map, subspace):
    """Return the largest change that `steering_map` makes outside `subspace`, on random inputs."""
    activations = np.random.default_rng(0).normal(size=(5, len(subspace.basis)))
    _, residual = subspace.decompose(activations)
    _, steered_residual = subspace.decompose(steering_map(activations))
    return np.abs(steered_residual - residual).max()


if __name__ == "__main__":
    for name, task in TASKS.items():
        output_directory = f"{sys.argv[1]}/{name}" if len(sys.argv) > 1 else None
        results = cc.run_study(build_study(name, task), output_directory)
        paths = results.analyses["paths"]
        subspace = results.subspaces[name]
        print(f"\n{name}: {subspace!r}\n{paths.figures}")
        print(summarize_by_distance(paths))
        print(compare_geometries(name, task).to_string(index=False))
        midpoint_map = paths.manifold.route(task.values[0], task.values[5]).at(0.5)
        print(f"Largest change in R: {measure_residual_change(midpoint_map, subspace):.0e}")
