"""Whole default studies from a cold start, then again from the cache, and at an earlier commit.

Usage, in a checkout: python benchmarks/studies.py DATA_FOLDER [COMMIT]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from timing import measure_command, print_comparison_row, time_function

FIRST_RELEASE_COMMIT = "c5fb43e"
ASPECTS = ("food", "service", "ambiance", "noise")


def build_cebab_study(cebab_directory):
    return {
        "concepts": {
            aspect: {"pairs": str(cebab_directory / f"pairs_{aspect}.csv")} for aspect in ASPECTS
        },
        "data": {
            "path": str(cebab_directory / "reviews.csv"),
            "outcome": "stars",
            "cluster": "review_id",
        },
    }


def time_command_at_commit(commit, checkout_directory, *arguments):
    """Return the seconds of one command, run from `commit` unpacked in `checkout_directory`."""
    archive = subprocess.run(
        ["git", "archive", commit], cwd=Path(__file__).parents[1], capture_output=True, check=True
    )
    checkout_directory.mkdir()
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=checkout_directory, check=True)
    command = [sys.executable, "-m", "causalab_concepts", *arguments]
    environment = os.environ | {"PYTHONPATH": str(checkout_directory)}
    return time_function(
        lambda: subprocess.run(
            command, cwd=checkout_directory, env=environment, check=True, capture_output=True
        )
    )


def benchmark_cached_rerun(workload, *arguments):
    """Print the times of two runs of one command, and return the seconds of the first."""
    first_seconds = measure_command(*arguments).seconds
    cached_seconds = measure_command(*arguments).seconds
    print_comparison_row(f"{workload}, cached", "its first run", cached_seconds, first_seconds)
    return first_seconds


def run_benchmarks(cebab_directory, commit, directory):
    benchmark_cached_rerun("The demo", "demo", "--out", directory / "demo")
    study_path = directory / "study.yaml"
    study_path.write_text(yaml.safe_dump(build_cebab_study(cebab_directory)))
    new_seconds = benchmark_cached_rerun("CEBaB", "run", study_path, "--out", directory / "new")
    old_seconds = time_command_at_commit(
        commit, directory / "old", "run", study_path, "--out", "out"
    )
    print_comparison_row("CEBaB", commit, new_seconds, old_seconds)


if __name__ == "__main__":
    commit = sys.argv[2] if len(sys.argv) > 2 else FIRST_RELEASE_COMMIT
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmarks(Path(sys.argv[1]).resolve() / "cebab", commit, Path(temporary_directory))
