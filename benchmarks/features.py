"""Each analysis on a small and a large study.

They run from Python, against a peer library where one does the same job, and as a command or a
causalab step from a cold start. The studies have stored vectors, so no model's time is included.
Usage, with the `bench` extra: python benchmarks/features.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyfixest
import safetensors.numpy
import torch
import yaml
from ppi_py import ppboot
from timing import (
    measure_command,
    print_comparison_row,
    print_duration_row,
    time_function,
    time_functions,
)

import causalab_concepts as cc
from causalab_concepts.core.model_identity import ModelIdentity

# concept-erasure requires TorchScript, which torch no longer has.
with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
    from concept_erasure import LeaceEraser

PAIR_COUNT = 200
LABEL_COUNT = 300
SOURCE = ModelIdentity(
    model="none",
    revision=None,
    dtype="float32",
    weights="none",
    layers=(0,),
    pooling="mean",
    normalize=False,
    chat_template=False,
)
DML_STEP_SCRIPT = """import sys, pathlib
from causalab_concepts.integrations.causalab_steps.dml import main
directory = pathlib.Path(sys.argv[1])
inputs = {name: directory / f"{name}.safetensors" for name in ("negative", "positive", "acts")}
inputs |= {"outcome": directory / "data.json", "column": "y"}
main(inputs, {"diagnostics": directory / "step.json"})"""


def simulate_study(row_count, dimension):
    """Return the observations' table, and float32 activations by the stem of their file name."""
    rng = np.random.default_rng(0)
    axis = rng.normal(size=dimension) / 4
    negative = rng.normal(size=(PAIR_COUNT, dimension))
    treated = rng.integers(2, size=row_count)
    background = rng.normal(size=(row_count, dimension))
    data = pd.DataFrame(
        {
            "on": treated,
            "age": rng.normal(size=row_count),
            "sex": rng.integers(2, size=row_count),
            "shop": rng.integers(row_count // 20, size=row_count),
            "day": rng.integers(40, size=row_count),
            "y": treated + background[:, 0] + rng.normal(size=row_count),
            "other": rng.normal(size=row_count),
        }
    )
    data["label"] = data["on"][:LABEL_COUNT]
    data["text"] = [f"text {index}" for index in range(row_count)]
    arrays = {
        "negative": negative,
        "positive": negative + axis + rng.normal(size=negative.shape) / 20,
        "acts": background + np.outer(treated, axis),
    }
    return data, {name: values.astype(np.float32) for name, values in arrays.items()}


def benchmark_against_peer(workload, peer_name, run_ours, run_peer):
    seconds = time_functions(ours=run_ours, peer=run_peer).seconds
    print_comparison_row(workload, peer_name, seconds["ours"], seconds["peer"])


def benchmark_fixed_effects(size_label, data, activations):
    controls = pd.DataFrame(activations[:, :30]).add_prefix("x")
    groups = data[["shop", "day"]]
    formula = f"y ~ on + {' + '.join(controls)} | shop + day"
    data_with_controls = data.join(controls)
    benchmark_against_peer(
        f"Two-way fixed effects and clusters, ridge, {size_label}",
        "pyfixest",
        lambda: cc.double_ml(
            data["y"], data[["on"]], controls, groups, fixed_effects=groups, learner="ridge"
        ),
        lambda: pyfixest.feols(formula, data_with_controls, vcov={"CRV1": "shop+day"}),
    )


def fit_label_coefficient(columns, labels):
    """Return the OLS coefficient of `columns[:, 0]` on `labels`, controlling for the others."""
    coefficients, *_ = np.linalg.lstsq(np.c_[labels, columns[:, 1:]], columns[:, 0])
    return coefficients[0]


def benchmark_labelled_effects(size_label, data, effect):
    columns = np.c_[data["y"], np.ones(len(data))]
    probabilities = effect.edit_effects.concept_fits["concept"].label_predictors.probability
    labels = data["on"].to_numpy(float)[:LABEL_COUNT]
    benchmark_against_peer(
        f"`labelled_effects`, {size_label}",
        "ppi_py, 400 resamples",
        lambda: cc.labelled_effects(effect, data["label"]),
        lambda: ppboot(
            fit_label_coefficient,
            labels,
            probabilities[:LABEL_COUNT],
            probabilities[LABEL_COUNT:],
            columns[:LABEL_COUNT],
            columns[LABEL_COUNT:],
            n_resamples=400,
        ),
    )


def benchmark_python_api(size_label, data, arrays, directory):
    activations = arrays["acts"]
    subspace = cc.fit_subspace(arrays["negative"], arrays["positive"])
    effect = cc.estimate_effect(data["y"], activations, subspace, texts=data["text"])

    def export_figures_and_table():
        cc.save_figures(effect, directory)
        cc.export(effect, directory / "table.docx")

    functions = {
        "`estimate_effect`": lambda: cc.estimate_effect(data["y"], activations, subspace),
        "`subgroup_effects`": lambda: cc.subgroup_effects(effect, data["sex"]),
        "`moderator_effects`": lambda: cc.moderator_effects(effect, data["age"]),
        "`adjust`, 4 tests": lambda: cc.adjust(dict.fromkeys("abcd", effect)),
        "`plan`": lambda: cc.plan(effect, 2 * len(data)),
        "`label_sheet`": lambda: cc.label_sheet(effect),
        "Figures and a Word table": export_figures_and_table,
    }
    for workload, function in functions.items():
        print_duration_row(f"{workload}, {size_label}", time_function(function))
    benchmark_fixed_effects(size_label, data, activations)
    benchmark_labelled_effects(size_label, data, effect)
    benchmark_against_peer(
        f"`leace`, {size_label}",
        "concept-erasure, float64",
        lambda: cc.leace(cc.Activations.from_array(activations, SOURCE, None), data["on"]),
        lambda: LeaceEraser.fit(torch.tensor(activations).double(), torch.tensor(data["on"])),
    )


def write_study(data, arrays, directory):
    """Write a study's input files to `directory`, and return the path of its YAML file."""
    for name, values in arrays.items():
        safetensors.numpy.save_file({"acts": values}, directory / f"{name}.safetensors")
    pairs = {
        "negative": [f"negative {index}" for index in range(PAIR_COUNT)],
        "positive": [f"positive {index}" for index in range(PAIR_COUNT)],
    }
    pd.DataFrame(pairs).to_csv(directory / "pairs.csv")
    data.to_csv(directory / "data.csv")
    data[["y"]].to_json(directory / "data.json", orient="records")
    concept = {"pairs": "pairs.csv", "embeddings": ["negative.safetensors", "positive.safetensors"]}
    observations = {"path": "data.csv", "outcome": "y", "embeddings": "acts.safetensors"}
    study_path = directory / "study.yaml"
    study_path.write_text(yaml.safe_dump({"concepts": {"c": concept}, "data": observations}))
    return study_path


def benchmark_cold_starts(size_label, data, arrays, directory):
    study_path = write_study(data, arrays, directory)
    overrides = ["data.fixed_effects=[shop,day]", "data.subgroup=sex", "data.labels={c: label}"]
    archive_path = directory / "default" / "paper" / "replication.zip"

    def benchmark_command(workload, *arguments):
        seconds = measure_command(*arguments).seconds
        print_duration_row(f"The command {workload}, {size_label}", seconds)

    benchmark_command("`run`", "run", study_path, "--out", directory / "default")
    benchmark_command(
        "`run` with fixed effects, subgroups and labels",
        "run",
        study_path,
        *overrides,
        "--out",
        directory / "survey",
    )
    benchmark_command("`plan`", "plan", study_path)
    benchmark_command("`label`", "label", study_path, "--out", directory / "labels.csv")
    benchmark_command(
        "`replicate`", "replicate", archive_path, "--files", directory, "--out", directory / "copy"
    )
    step_command = [sys.executable, "-c", DML_STEP_SCRIPT, directory]
    step_seconds = time_function(lambda: subprocess.run(step_command, check=True))
    print_duration_row(f"causalab's `dml` step, {size_label}", step_seconds)


def run_benchmarks():
    for row_count, dimension in ((600, 64), (10_000, 768)):
        size_label = f"{row_count:,} × {dimension}"
        data, arrays = simulate_study(row_count, dimension)
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmark_python_api(size_label, data, arrays, Path(temporary_directory))
            benchmark_cold_starts(size_label, data, arrays, Path(temporary_directory))


if __name__ == "__main__":
    run_benchmarks()
