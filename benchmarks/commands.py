"""Whole commands, from a cold start, against a script that does the same job with peer libraries.

Then Stage 1 and the report, which have no peer: Stage 1 is compared with its refits alone.
Usage, with the `bench` extra: python benchmarks/commands.py DATA_FOLDER
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.decomposition import TruncatedSVD
from timing import (
    measure_command,
    print_comparison_row,
    print_duration_row,
    time_function,
    time_functions,
)

import causalab_concepts as cc
from causalab_concepts.report.html import render_report_page
from causalab_concepts.study.demo import write_demo_study

# One split, at the last layer, with no diagnostics, pair uncertainty or report.
PEER_SCRIPT = """import sys, doubleml, numpy as np, pandas as pd
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import RidgeCV
model_name, pairs_path, data_path, text_column, outcome_column = sys.argv[1:]
encode = SentenceTransformer(model_name).encode
pairs = pd.read_csv(pairs_path)
data = pd.read_csv(data_path)
differences = encode(list(pairs["positive"])) - encode(list(pairs["negative"]))
axis = np.linalg.svd(differences, full_matrices=False).Vh[0]
activations = encode(list(data[text_column]))
z = activations @ axis
residual = activations - np.outer(z, axis)
ridge = RidgeCV(np.logspace(-2, 4, 13))
dml_data = doubleml.DoubleMLData.from_arrays(residual, data[outcome_column].to_numpy(), z)
doubleml.DoubleMLPLR(dml_data, ridge, ridge).fit()"""


def benchmark_study(
    workload, output_directory, model_name, pairs_path, data_path, text_column, outcome_column
):
    """Print the time of the `run` command and of `PEER_SCRIPT` on the same files."""
    study_path = output_directory / "timed.yaml"
    study_path.write_text(
        f"model: {model_name}\ncache: false\nconcepts: {{c: {{pairs: '{pairs_path}'}}}}\n"
        f"data: {{path: '{data_path}', text: {text_column}, outcome: {outcome_column}}}"
    )
    our_arguments = ["run", study_path, "--out", output_directory / "results"]
    peer_arguments = [model_name, pairs_path, data_path, text_column, outcome_column]
    peer_command = [sys.executable, "-c", PEER_SCRIPT, *peer_arguments]
    seconds = time_functions(
        1,
        ours=lambda: measure_command(*our_arguments, "effect.learner=ridge"),
        peer=lambda: subprocess.run(peer_command, check=True, capture_output=True),
    ).seconds
    print_comparison_row(
        f"`run`, {workload}", "sentence-transformers and DoubleML", seconds["ours"], seconds["peer"]
    )


def benchmark_stage_one(pair_count, dimension):
    """Print the time of `fit_subspace` and of 100 truncated SVDs of half samples."""
    rng = np.random.default_rng(0)
    negative, differences = rng.normal(size=(2, pair_count, dimension))
    differences += np.outer(rng.normal(0.5, 0.2, pair_count), rng.normal(size=dimension))

    def refit_half_samples():
        for _ in range(100):
            half_indices = rng.permutation(pair_count)[: pair_count // 2]
            TruncatedSVD(1).fit(differences[half_indices])

    seconds = time_functions(
        ours=lambda: cc.fit_subspace(negative, negative + differences), peer=refit_half_samples
    ).seconds
    print_comparison_row(
        f"Stage 1, {pair_count:,} pairs, d = {dimension:,}",
        "scikit-learn, 100 refits",
        seconds["ours"],
        seconds["peer"],
    )


def run_benchmarks(cebab_directory, output_directory):
    demo_path = write_demo_study(output_directory)
    commands = [["--help"], ["check", demo_path], ["demo", "--out", output_directory / "demo"]]
    for arguments in commands:
        print_duration_row(f"`{arguments[0]}`", measure_command(*arguments).seconds)
    benchmark_study(
        "the demo's data",
        output_directory,
        model_name="sentence-transformers/all-MiniLM-L6-v2",
        pairs_path=output_directory / "pairs.csv",
        data_path=output_directory / "replies.csv",
        text_column="reply",
        outcome_column="satisfaction",
    )
    benchmark_study(
        "CEBaB food, mpnet",
        output_directory,
        model_name="sentence-transformers/all-mpnet-base-v2",
        pairs_path=cebab_directory / "pairs_food.csv",
        data_path=cebab_directory / "reviews.csv",
        text_column="text",
        outcome_column="stars",
    )
    for pair_count, dimension in ((60, 384), (300, 4096), (2000, 4096)):
        benchmark_stage_one(pair_count, dimension)
    results = cc.run_study(demo_path, progress=False)
    print_duration_row(
        "The demo's report", time_function(lambda: render_report_page(results), round_count=2)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmarks(Path(sys.argv[1]).resolve() / "cebab", Path(temporary_directory))
