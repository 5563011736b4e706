"""Interchange and steering with gpt2, from a cold start: by the command, and by causalab's runner.

The command has its defaults, so it also chooses the layer and the doses.
Usage: python benchmarks/experiments.py DATA_FOLDER
"""

import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import yaml
from host_runner import run_causalab
from timing import measure_command, print_duration_row, time_function

ANSWERS = {"negative_answer": " bad", "positive_answer": " good"}


def write_studies(directory, reviews, pair_count, prompt_count):
    """Write pairs.csv, prompts.csv, interchange.yaml and steering.yaml to `directory`."""
    pairs = reviews.sample(pair_count, random_state=0)
    (pairs + " Overall it was").to_csv(directory / "pairs.csv", index=False)
    prompts = pairs["negative"][:prompt_count].str.split().str[:6].str.join(" ")
    prompts.rename("text").to_csv(directory / "prompts.csv", index=False)
    base_study = {
        "model": "openai-community/gpt2",
        "concepts": {"food": {"pairs": "pairs.csv"}},
        "cache": False,
    }
    sections_by_analysis = {
        "interchange": {"interchange": ANSWERS},
        "steering": {
            "steering": {"texts": "prompts.csv", "mode": "continue"},
            "effect": {"allow_rejected": True},
        },
    }
    for analysis, sections in sections_by_analysis.items():
        (directory / f"{analysis}.yaml").write_text(yaml.safe_dump(base_study | sections))


def benchmark_commands(directory, workload):
    for analysis in ("interchange", "steering"):
        study_path = directory / f"{analysis}.yaml"
        seconds = measure_command("run", study_path, "--out", directory / analysis).seconds
        print_duration_row(f"The command, {analysis}, {workload}", seconds, significant_digits=3)


def benchmark_causalab_analyses(directory, workload, prompt_count):
    """Print the time of each analysis in causalab's runner, after an untimed subspace fit."""
    run_causalab(
        directory,
        "+analysis=subspace",
        "subspace.method=minimal_pair_pca",
        "subspace.k_features=1",
        "subspace.layers=[8]",
        f"+subspace.minimal_pair_pca.pairs={directory}/pairs.csv",
    )
    options_by_analysis = {"interchange": ANSWERS, "steering": {"n_prompts": prompt_count}}
    for analysis, options in options_by_analysis.items():
        overrides = [f"+analysis=concept_{analysis}"]
        for key, value in (options | {"allow_rejected": True}).items():
            overrides.append(f"concept_{analysis}.{key}={value!r}")
        seconds = time_function(partial(run_causalab, directory, *overrides))
        print_duration_row(f"causalab, {analysis}, {workload}", seconds, significant_digits=3)


def run_benchmarks(data_directory):
    reviews = pd.read_csv(data_directory / "cebab" / "pairs_food.csv")[["negative", "positive"]]
    for pair_count, prompt_count in ((24, 4), (300, 32)):
        workload = f"{pair_count} pairs, {prompt_count} prompts"
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            write_studies(directory, reviews, pair_count, prompt_count)
            benchmark_commands(directory, workload)
            if find_spec("causalab"):
                benchmark_causalab_analyses(directory, workload, prompt_count)


if __name__ == "__main__":
    run_benchmarks(Path(sys.argv[1]))
