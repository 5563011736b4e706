"""causalab's stock runner (commit bf15b35), from a cold start, with our method and with its own.

Usage, where causalab is importable: python benchmarks/host_runner.py
"""

import subprocess
import sys
import tempfile

from timing import print_comparison_row, time_function

TASK_OVERRIDES = [
    "model=gpt2",
    "task=natural_domains_arithmetic_months",
    "+task.target_variable=entity",
]
GRID_CELL_OVERRIDES = [
    "subspace.k_features=3",
    "subspace.layers=[6]",
    "subspace.token_positions=[entity]",
]


def run_causalab(experiment_root, *overrides):
    """Run causalab's Hydra runner on the months task, in a subprocess."""
    command = [sys.executable, "-m", "causalab.runner.run_exp", *TASK_OVERRIDES]
    command += [f"experiment_root={experiment_root}", *overrides]
    subprocess.run(command, cwd=experiment_root, check=True, capture_output=True)


def fit_grid_cell(method):
    with tempfile.TemporaryDirectory() as experiment_root:
        run_causalab(
            experiment_root, "+analysis=subspace", *GRID_CELL_OVERRIDES, f"subspace.method={method}"
        )


if __name__ == "__main__":
    our_seconds = time_function(lambda: fit_grid_cell("minimal_pair_pca"))
    peer_seconds = time_function(lambda: fit_grid_cell("pca"))
    print_comparison_row("causalab's runner, one cell", "its own `pca`", our_seconds, peer_seconds)
