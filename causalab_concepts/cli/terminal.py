"""What the command reports to its terminal: lines of text, and an exit status."""

from enum import IntEnum
from typing import TextIO

from causalab_concepts.errors import replace_unprintable_characters


class ExitStatus(IntEnum):
    SUCCESS = 0
    BAD_INPUT = 2
    REFUSED = 3
    REPLICATION_DIFFERS = 4
    INTERRUPTED = 130


def print_sanitized(text: str, file: TextIO | None = None) -> None:
    """Print `text`, which may quote the user's files, without terminal control characters."""
    print(replace_unprintable_characters(text), file=file)
