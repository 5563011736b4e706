"""Inference of whether a column holds texts, numbers, categories or a Likert scale."""

import re
from typing import NamedTuple

import pandas as pd

from causalab_concepts.data.parsing.answer_words import OPPOSITES, is_non_answer
from causalab_concepts.data.parsing.numeric_cells import compute_numeric_fraction
from causalab_concepts.data.parsing.text_cells import normalize_label, read_texts
from causalab_concepts.data.tables import Table

NUMERIC_FRACTION_THRESHOLD = 0.9
TEXT_BYTES_THRESHOLD = 12  # the mean length that separates texts from labels
MAX_ROWS_PER_DISTINCT_TEXT = 10
MIN_LIKERT_LEVELS = 3
INTENSIFIERS = ("extremely ", "strongly ", "very ", "", "moderately ", "somewhat ", "slightly ")


def _build_bipolar_scale(low_word: str, high_word: str) -> list[str]:
    """Return the usual answers from "extremely `low_word`" to "extremely `high_word`"."""
    low_answers = [intensifier + low_word for intensifier in INTENSIFIERS]
    neutral_answers = [
        "neutral",
        f"neither {high_word} nor {low_word}",
        f"neither {low_word} nor {high_word}",
    ]
    high_answers = [intensifier + high_word for intensifier in reversed(INTENSIFIERS)]
    return low_answers + neutral_answers + high_answers


LIKERT_SCALES = [
    *(_build_bipolar_scale(low_word, high_word) for low_word, high_word in OPPOSITES),
    ["never", "rarely", "sometimes", "about half the time", "often", "most of the time", "always"],
    ["none at all", "not at all", "a little", "a moderate amount", "a lot", "a great deal"],
    ["very poor", "poor", "fair", "good", "very good", "excellent"],
]


class ColumnTypes(NamedTuple):
    """Column names by type, in the table's order. Short labels that never repeat have no type."""

    text: list[str]
    numeric: list[str]
    categorical: list[str]


def count_utf8_bytes(texts: pd.Series) -> pd.Series:
    """Return each text's length in UTF-8, which varies less between scripts than its characters."""
    return texts.map(lambda text: len(text.encode(errors="replace")))


def infer_column_types(table: Table) -> ColumnTypes:
    types = ColumnTypes(text=[], numeric=[], categorical=[])
    for column in table.frame:
        texts = read_texts(table, column)
        if compute_numeric_fraction(table, column) > NUMERIC_FRACTION_THRESHOLD:
            types.numeric.append(column)
            continue
        distinct_count = texts.nunique()
        is_long = count_utf8_bytes(texts).mean() > TEXT_BYTES_THRESHOLD
        if is_long and distinct_count > len(texts) / MAX_ROWS_PER_DISTINCT_TEXT:
            types.text.append(column)
        elif distinct_count < len(texts):
            types.categorical.append(column)
    return types


def is_missing_code(label: str) -> bool:
    """Return whether `label` is a non-answer in words, or a code such as -9 or -99."""
    return is_non_answer(label) or bool(re.fullmatch("-9+", label))


def infer_likert_levels(table: Table, column: str) -> list[str] | None:
    """Return a column's answers in rising order, if all are on one of `LIKERT_SCALES`."""
    text_by_label = {}
    for text in read_texts(table, column).unique():
        label = normalize_label(text)
        if label and not is_missing_code(label):
            text_by_label[label] = text
    if len(text_by_label) < MIN_LIKERT_LEVELS:
        return None
    for scale in LIKERT_SCALES:
        if text_by_label.keys() <= set(scale):
            return [text_by_label[label] for label in scale if label in text_by_label]
    return None
