"""Timing functions and Markdown table rows that the benchmarks share."""

import subprocess
import sys
import time
from dataclasses import dataclass

# The child prints its own peak resident memory in KiB. ru_maxrss would include the memory of the
# parent that forked it.
MEASURED_CLI_SCRIPT = """import sys
from causalab_concepts.cli import main
try:
    sys.exit(main())
finally:
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""


@dataclass(frozen=True)
class Timings:
    """The minimum wall time and the last return value of each function, by name."""

    seconds: dict
    results: dict


@dataclass(frozen=True)
class CommandUsage:
    """The wall time and the peak resident memory of one process."""

    seconds: float
    peak_bytes: int


def time_functions(round_count=2, **functions):
    """Return the `Timings` of `functions`, called round-robin so that load affects them equally."""
    seconds = dict.fromkeys(functions, float("inf"))
    results = {}
    for _ in range(round_count):
        for name, function in functions.items():
            time.sleep(0.2)  # the previous function's idle threads may still be spinning
            start = time.perf_counter()
            results[name] = function()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return Timings(seconds, results)


def time_function(function, round_count=1):
    """Return the minimum wall time in seconds of `round_count` calls of `function`."""
    return time_functions(round_count, function=function).seconds["function"]


def measure_command(*arguments):
    """Return the `CommandUsage` of one `causalab-concepts` command. Requires Linux."""
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-c", MEASURED_CLI_SCRIPT, *arguments], capture_output=True, text=True
    )
    if process.returncode:
        raise RuntimeError(process.stderr[-2000:])
    seconds = time.perf_counter() - start
    peak_kibibytes = int(process.stdout.split()[-1])
    return CommandUsage(seconds, 1024 * peak_kibibytes)


def print_comparison_row(workload, peer_name, our_seconds, peer_seconds, note=""):
    """Print the table row of a workload that both we and a peer library ran."""
    speedup = peer_seconds / our_seconds
    print(
        f"| {workload} | {peer_name} | {peer_seconds:.3g} s | {our_seconds:.3g} s "
        f"| {speedup:.1f}× | {note} |",
        flush=True,
    )


def print_duration_row(workload, seconds, significant_digits=2):
    """Print the table row of a workload that has no peer."""
    print(f"| {workload} | | | {seconds:.{significant_digits}g} s | | |", flush=True)
