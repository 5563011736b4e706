"""Covariates, with inference of whether each is numeric or categorical."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from causalab_concepts.data.normalization import normalize_name
from causalab_concepts.data.parsing.answers import read_answers
from causalab_concepts.data.parsing.identifiers import read_identifiers
from causalab_concepts.data.parsing.missing_values import DEFAULT_MISSING_LABELS, get_missing_labels
from causalab_concepts.data.parsing.number_syntax import BOOLEAN_NUMERALS, find_choice_list
from causalab_concepts.data.parsing.numeric_cells import compute_numeric_fraction
from causalab_concepts.data.parsing.text_cells import normalize_label, read_labels, read_texts
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError

MAX_CATEGORICAL_NUMERIC_FRACTION = 0.5
CODE_NAME_WORDS = frozenset(["id", "code", "zip", "zipcode", "postcode", "postal", "plz", "fips"])
CAMEL_CASE_BOUNDARY = re.compile("(?<=[a-z])(?=[A-Z])")
MAX_CODE = 2**62
MIN_CODE_WIDTH = 5  # digits, so that years are amounts
MIN_ROWS_PER_CODE = 3
MIN_ROUND_AMOUNT_DIVISOR = 10


def read_covariate(
    table: Table,
    column: str,
    numeric_columns: Collection[str],
    categorical_columns: Collection[str],
) -> pd.Series:
    """Return floats or identifiers by row number, with NaN for a missing value.

    A column that neither collection lists is numeric if most of its cells are numbers.
    """
    remedy = "Correct that cell, or list the column under `categorical`."
    if column in numeric_columns:
        return read_answers(table, column, remedy)
    if column in categorical_columns or not _is_numeric_covariate(table, column):
        identifiers = read_identifiers(table, column)
        return identifiers.where(identifiers != "")
    if not pd.api.types.is_numeric_dtype(table.frame[column]):
        _reject_multi_select_answers(table, column)
    values = read_answers(table, column, remedy)
    if column not in table.codes:
        _reject_category_codes(table, column, values)
    return values


def _is_numeric_covariate(table: Table, column: str) -> bool:
    if table.frame[column].dtype == "category":
        return False
    answers = set(read_labels(table, column)) - get_missing_labels(table, column)
    value_labels = set(map(normalize_label, table.codes.get(column, ())))
    if value_labels and not answers <= value_labels | {""}:
        return True  # only some values have labels, so it is a scale
    if compute_numeric_fraction(table, column) <= MAX_CATEGORICAL_NUMERIC_FRACTION:
        return False
    is_boolean = answers <= {*BOOLEAN_NUMERALS, *DEFAULT_MISSING_LABELS}
    return is_boolean or answers.isdisjoint(BOOLEAN_NUMERALS)


def _reject_multi_select_answers(table: Table, column: str) -> None:
    """Reject a covariate whose commas could be decimal marks, or could separate choices."""
    labels = read_labels(table, column).drop_duplicates()
    expects_decimal_comma = table.separator == ";" or table.decimal == ","
    choice_list = find_choice_list(labels, expects_decimal_comma)
    if choice_list:
        row = (labels == choice_list).idxmax()
        raise InputError(
            f"{table.describe_column(column)} has {choice_list!r} in row {row}, which could be a "
            "multi-select answer or a decimal. List it under `data.categorical`, or under "
            '`data.numeric` with `data.decimal: ","`.'
        )


def _has_code_like_name(column: str) -> bool:
    """Return whether a word of the name is in `CODE_NAME_WORDS`, as in store_id or storeId."""
    spaced_name = CAMEL_CASE_BOUNDARY.sub(" ", column)
    words = re.findall("[a-z]+", normalize_name(spaced_name))
    return not CODE_NAME_WORDS.isdisjoint(words)


def _reject_category_codes(table: Table, column: str, values: pd.Series) -> None:
    """Reject integers that are named or written as category codes are, such as postcodes."""
    distinct_values = np.unique(values.dropna())
    if len(distinct_values) < 3 or (distinct_values % 1).any():
        return
    if distinct_values[0] < 0 or distinct_values[-1] >= MAX_CODE:
        return
    texts = pd.Series(read_texts(table, column)[values.notna()].unique())
    widths = texts.str.len()
    has_leading_zero = texts.str.fullmatch(r"0\d{2,}").any()
    has_fixed_width = widths.min() == widths.max() >= MIN_CODE_WIDTH
    are_repeated = len(distinct_values) <= len(values) / MIN_ROWS_PER_CODE
    are_round = np.gcd.reduce(distinct_values.astype(int)) >= MIN_ROUND_AMOUNT_DIVISOR
    are_fixed_width_codes = has_fixed_width and are_repeated and not are_round
    if _has_code_like_name(column) or has_leading_zero or are_fixed_width_codes:
        raise InputError(
            f"{table.describe_column(column)} holds numbers such as {texts[0]}, which could be "
            "codes or amounts. List it under `data.categorical` or `data.numeric`."
        )
