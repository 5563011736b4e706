"""Conversion of cells to the identifiers of groups: clusters, units, categories and pair keys."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from causalab_concepts.data.normalization import DOTLESS_I, fold_turkish_case, remove_invisible
from causalab_concepts.data.parsing.missing_values import (
    NULL_LABELS,
    declares_no_missing,
    get_missing_labels,
    get_valid_labels,
)
from causalab_concepts.data.parsing.text_cells import (
    normalize_label,
    normalize_spacing,
    read_texts,
    require_no_empty_values,
)
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError

INTEGRAL_FLOAT = re.compile(r"(-?[0-9]+)\.0+")  # as pandas writes an integer beside a null
ROUNDED_ID = re.compile(r"[0-9][.,][0-9]+E\+[0-9]{2}")  # as Excel saves a long number in a CSV
MIN_INEXACT_FLOAT = 2**53  # from here on, distinct integers share a float64


def _has_irregular_case(text: str) -> bool:
    return text not in (text.lower(), text.upper(), text.title(), text.capitalize())


def _are_case_sensitive_codes(spellings: list[str]) -> bool:
    """Return whether spellings of one label are codes, as aB3x and Ab3X are. North is NORTH."""
    if len(spellings) < 2:
        return False
    distinct_spellings = set(map(normalize_spacing, spellings))
    irregular_count = sum(map(_has_irregular_case, distinct_spellings))
    has_digit = any(map(str.isdigit, spellings[0]))
    min_irregular_count = 1 if has_digit else 2  # a word may have one, as McDonald does
    return len(distinct_spellings) > 1 and irregular_count >= min_irregular_count


def _are_distinct_turkish_words(spellings: list[str]) -> bool:
    """Return whether spellings of one label are words that ı and i distinguish: kır and kir."""
    if len(spellings) < 2:
        return False
    unambiguous_words = {
        fold_turkish_case(normalize_spacing(text)) for text in spellings if "I" not in text
    }
    return len(unambiguous_words) > 1 and any(DOTLESS_I in word for word in unambiguous_words)


def _require_exact_ids(table: Table, column: str, texts: pd.Series) -> None:
    """Reject IDs whose last digits were rounded away, since distinct IDs may have merged."""
    distinct_texts = texts.drop_duplicates()
    cells = table.frame[column][distinct_texts.index]
    for row, text, cell in zip(distinct_texts.index, distinct_texts, cells, strict=True):
        is_inexact_float = isinstance(cell, float) and abs(cell) >= MIN_INEXACT_FLOAT
        if is_inexact_float or ROUNDED_ID.fullmatch(text):
            raise InputError(
                f"{table.describe_column(column)} has {text} in row {row}, a floating-point "
                "number that has lost its last digits. Export the column again as text."
            )


def _strip_zero_decimals(texts: pd.Series) -> pd.Series:
    """Write 12.0 as 12, unless the column has other points, as version numbers do."""
    integer_by_text = {}
    for text in texts.unique():
        if "." not in text:
            continue
        match = INTEGRAL_FLOAT.fullmatch(text)
        if match is None:
            return texts
        integer_by_text[text] = match[1]
    if not integer_by_text:
        return texts
    return texts.map(lambda text: integer_by_text.get(text, text))


def read_identifiers(table: Table, column: str) -> pd.Series:
    """Return each row's group identifier, with "" for a missing one.

    Identifiers are normalized labels, unless the column holds codes that differ only in case.
    """
    texts = read_texts(table, column)
    _require_exact_ids(table, column, texts)
    texts = _strip_zero_decimals(texts)
    spellings_by_label = defaultdict(list)
    for text in texts.unique():
        spellings_by_label[normalize_label(text)].append(text)
    is_case_sensitive = any(map(_are_case_sensitive_codes, spellings_by_label.values()))
    missing_labels = get_missing_labels(table, column)
    if not declares_no_missing(table, column):
        missing_labels |= set(NULL_LABELS) - get_valid_labels(table, column)

    identifier_by_text = {}
    for label, spellings in spellings_by_label.items():
        is_turkish = _are_distinct_turkish_words(spellings)
        for text in spellings:
            if label in missing_labels:
                identifier_by_text[text] = ""
            elif is_case_sensitive:
                identifier_by_text[text] = remove_invisible(text).strip()
            elif is_turkish:
                identifier_by_text[text] = fold_turkish_case(normalize_spacing(text))
            else:
                identifier_by_text[text] = label
    return texts.map(identifier_by_text)


def read_required_identifiers(table: Table, column: str, rows: pd.Index) -> np.ndarray:
    """Return the identifiers at the row numbers `rows`, none of which may be missing."""
    identifiers = read_identifiers(table, column).loc[rows]
    require_no_empty_values(identifiers, table, column)
    return identifiers.to_numpy()
