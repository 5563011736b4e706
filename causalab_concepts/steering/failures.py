"""The ways in which a steered text can fail, and their encoding in the column `failed`."""

from collections.abc import Iterable
from enum import StrEnum
from itertools import pairwise

FAILURE_SEPARATOR = "; "
# A text with fewer words is tested for repetition on its character n-grams.
MIN_WORDS_FOR_BIGRAMS = 7
CHARACTER_NGRAM_LENGTH = 4


class FailureKind(StrEnum):
    """The values are stored in the column `failed`."""

    EMPTY = "empty"
    REPETITIVE = "repetitive"
    CUT_OFF = "cut off"
    UNRELATED = "unrelated"
    NOT_FLUENT = "not fluent"
    UNCHANGED = "unchanged"
    WRONG_DIRECTION = "wrong direction"


# These count against the fluency budget. A text with only the other kinds is readable.
DEGENERATE_KINDS = frozenset(
    {
        FailureKind.EMPTY,
        FailureKind.REPETITIVE,
        FailureKind.CUT_OFF,
        FailureKind.UNRELATED,
        FailureKind.NOT_FLUENT,
    }
)


def serialize_failure_kinds(kinds: Iterable[FailureKind]) -> str:
    """Return one value of the column `failed`, which is "" for no failure."""
    return FAILURE_SEPARATOR.join(kind.value for kind in kinds)


def has_degenerate_kind(serialized_kinds: str) -> bool:
    """Return whether a value of the column `failed` lists one of `DEGENERATE_KINDS`."""
    return not DEGENERATE_KINDS.isdisjoint(serialized_kinds.split(FAILURE_SEPARATOR))


def is_repetitive(text: str) -> bool:
    """Return whether under half of its word bigrams (or character 4-grams) are distinct."""
    words = text.casefold().split()
    ngrams: list[object]
    if len(words) >= MIN_WORDS_FOR_BIGRAMS:
        ngrams = list(pairwise(words))
    else:
        ngram_count = len(text) - CHARACTER_NGRAM_LENGTH + 1
        ngrams = [text[start : start + CHARACTER_NGRAM_LENGTH] for start in range(ngram_count)]
    return len(set(ngrams)) < len(ngrams) / 2
