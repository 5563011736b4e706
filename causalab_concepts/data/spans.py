"""Character ranges in texts: the edited words of a pair, and phrases that a column names."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

from causalab_concepts.core.segmentation import find_word_spans
from causalab_concepts.data.parsing.text_cells import read_texts
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError

Span = tuple[int, int]  # character offsets: the start, and the exclusive stop


def find_edited_spans(first: str, second: str) -> tuple[Span, Span]:
    """Return each text's span from the first word that differs to the last that differs.

    A pure insertion leaves one side empty, so both spans then take in a neighbouring word.
    """
    first_spans = find_word_spans(first) or [(0, len(first))]
    second_spans = find_word_spans(second) or [(0, len(second))]
    first_words = [first[start:stop] for start, stop in first_spans]
    second_words = [second[start:stop] for start, stop in second_spans]
    prefix_length = _count_common_prefix_words(first_words, second_words)
    suffix_length = _count_common_prefix_words(
        reversed(first_words[prefix_length:]), reversed(second_words[prefix_length:])
    )
    if prefix_length + suffix_length == min(len(first_words), len(second_words)):
        if suffix_length:
            suffix_length -= 1
        else:
            prefix_length -= 1

    def get_edit_span(spans: Sequence[Span]) -> Span:
        return spans[prefix_length][0], spans[-1 - suffix_length][1]

    return get_edit_span(first_spans), get_edit_span(second_spans)


def _count_common_prefix_words(first: Iterable[str], second: Iterable[str]) -> int:
    """Return the length of the common prefix of two sequences of words."""
    count = 0
    for first_word, second_word in zip(first, second, strict=False):
        if first_word != second_word:
            break
        count += 1
    return count


def read_phrase_spans(table: Table, column: str, texts: pd.Series) -> list[Span]:
    """Return the span of each row's phrase in `column`, which must occur once in its text."""
    phrases = read_texts(table, column)
    spans = []
    for row, text in texts.items():
        span = find_phrase_span(phrases[row], text)
        if span is None:
            raise InputError(
                f"In row {row} of {table.name}, the {column!r} phrase {phrases[row][:40]!r} must "
                "occur exactly once in the text. Correct it, or add a word to make it unique."
            )
        spans.append(span)
    return spans


def find_phrase_span(phrase: str, text: str) -> Span | None:
    """Return the span of the only occurrence of `phrase`, or of its only one as whole words."""
    if not phrase:
        return None
    matches = [match.span() for match in re.finditer(re.escape(phrase), text)]
    if len(matches) > 1:
        word_interior_offsets: set[int] = set()
        for start, stop in find_word_spans(text):
            word_interior_offsets.update(range(start + 1, stop))
        matches = [span for span in matches if word_interior_offsets.isdisjoint(span)]
    return matches[0] if len(matches) == 1 else None
