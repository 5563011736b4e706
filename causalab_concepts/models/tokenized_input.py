"""A tokenized text, with the range of tokens that pooling reads."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TokenizedInput:
    """One model input. Pooling averages the hidden states of `ids[start:stop]`."""

    ids: tuple[int, ...]
    start: int
    stop: int
    is_truncated: bool


def count_common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    """Return the length of the longest common prefix of two sequences."""
    min_length = min(len(first), len(second))
    for index in range(min_length):
        if first[index] != second[index]:
            return index
    return min_length
