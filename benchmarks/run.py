"""Every benchmark, as one Markdown table. One whose peer is not installed is listed and skipped.

Usage: python benchmarks/run.py DATA_FOLDER [NAME ...]
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

REQUIRED_MODULES = {
    "encoding": "sentence_transformers",
    "onnx_runtime": "onnxruntime",
    "studies": "yaml",
    "features": "pyfixest",
    "commands": "sentence_transformers",
    "dml": "doubleml",
    "designs": "pysyncon",
    "interchange": "pyvene",
    "heads": "nnsight",
    "generation": "steering_vectors",
    "experiments": "yaml",
    "host_collection": "causalab",
    "host_paths": "causalab",
    "host_runner": "causalab",
}


def run_benchmark(name, data_directory):
    """Print the table rows of benchmark `name`, and return False if it failed."""
    required_module = REQUIRED_MODULES[name]
    if not find_spec(required_module):
        print(f"| {name} | {required_module} | | | | not installed |")
        return True
    script_path = Path(__file__).with_name(f"{name}.py")
    process = subprocess.run(
        [sys.executable, script_path, data_directory], capture_output=True, text=True
    )
    table_rows = [line for line in process.stdout.splitlines() if line.startswith("|")]
    print("\n".join(table_rows), flush=True)
    if process.returncode:
        print(f"{name} failed:\n{process.stderr[-2000:]}", file=sys.stderr)
    return process.returncode == 0


if __name__ == "__main__":
    data_directory, *names = sys.argv[1:]
    print("| Work | Peer | Peer's time | Our time | Ratio | Note |\n|---|---|---|---|---|---|")
    successes = [run_benchmark(name, data_directory) for name in names or REQUIRED_MODULES]
    sys.exit(0 if all(successes) else 1)
