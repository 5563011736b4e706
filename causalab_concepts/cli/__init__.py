"""The `causalab-concepts` command."""

import gc
import io
import sys
from collections.abc import Sequence

from causalab_concepts.cli.parser import parse_arguments
from causalab_concepts.cli.terminal import ExitStatus, print_sanitized
from causalab_concepts.errors import InputError, Refused

GC_THRESHOLD = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names (default: the process's), and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console may lack the characters of a name
    if argv is None:
        # The process is ours, and its libraries create many objects that all stay alive.
        gc.set_threshold(GC_THRESHOLD)
    arguments = parse_arguments(argv)
    try:
        status = arguments.handler(arguments) or ExitStatus.SUCCESS
    except (InputError, OSError) as error:
        print_sanitized(f"Error: {error}", sys.stderr)
        status = ExitStatus.BAD_INPUT
    except Refused as refusal:
        print_sanitized(f"Refused: {refusal}", sys.stderr)
        status = ExitStatus.REFUSED
    except KeyboardInterrupt:
        print_sanitized("Interrupted. The same command will reuse whatever was cached.", sys.stderr)
        status = ExitStatus.INTERRUPTED
    return int(status)
