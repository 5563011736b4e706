"""Conversion of cells to floats. A column with more than one interpretation is rejected."""

import numpy as np
import pandas as pd

from causalab_concepts.data.parsing.missing_values import (
    DASHES,
    DEFAULT_MISSING_LABELS,
    get_missing_labels,
)
from causalab_concepts.data.parsing.number_syntax import (
    ACCOUNTING_ZERO,
    NUMBER_PATTERN_BY_DECIMAL_MARK,
    UNIT_SYMBOL,
    find_choice_list,
    is_formatted_number,
    strip_number_formatting,
)
from causalab_concepts.data.parsing.text_cells import read_labels, read_texts
from causalab_concepts.data.parsing.value_labels import get_label_values
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError

CELL_REMEDY = "Correct or empty that cell."
MAX_STORED_NUMBER = 1e308  # a larger integer could overflow float64, so it is parsed as text


def compute_numeric_fraction(table: Table, column: str) -> float:
    """Return the fraction of the non-missing cells that are written as numbers."""
    counts = read_labels(table, column).value_counts()
    is_missing = counts.index.isin([*DEFAULT_MISSING_LABELS, *get_missing_labels(table, column)])
    counts = counts[~is_missing]
    if counts.empty:
        return 0.0
    is_numeric = [is_formatted_number(label) for label in counts.index]
    return float(counts[is_numeric].sum() / counts.sum())


def _is_stored_number(cell: object) -> bool:
    # The negated comparison is true for NaN.
    return isinstance(cell, int | float) and not abs(cell) > MAX_STORED_NUMBER


def read_numbers(table: Table, column: str, remedy: str = CELL_REMEDY) -> pd.Series:
    """Return floats by row number, with NaN for a missing value.

    Raises:
        InputError: A cell is not a finite number, and the message ends with `remedy`; or the
            decimal mark or the unit is ambiguous.
    """
    cells = table.frame[column]
    label_values = get_label_values(table, column)
    labelled_values = pd.Series(np.nan, index=cells.index)
    if label_values:
        labelled_values = read_texts(table, column).map(label_values).astype(float)
    has_label = labelled_values.notna().to_numpy()

    is_number = ~has_label
    if not pd.api.types.is_numeric_dtype(cells):
        cells = cells.astype(object)
        is_number &= np.array([_is_stored_number(cell) for cell in cells], bool)
    values = pd.Series(np.nan, index=cells.index)
    values[is_number] = cells[is_number].astype(float)

    is_text = ~is_number & ~has_label
    if is_text.any():
        labels = read_labels(table, column)[is_text]
        labels = labels[~labels.isin(get_missing_labels(table, column))]
        is_zero = [bool(ACCOUNTING_ZERO.fullmatch(str(cell))) for cell in cells[labels.index]]
        labels = labels.mask(np.array(is_zero, bool), "0")
        has_stored_numbers = values.notna().any() or has_label.any()
        _require_single_unit(labels, has_stored_numbers, table.describe_column(column))
        labels = labels[~labels.isin(DEFAULT_MISSING_LABELS)]
        value_by_label = _parse_distinct_numbers(labels, table, column, remedy)
        values.loc[labels.index] = labels.map(value_by_label).astype(float)

    missing_codes = pd.Series([code.replace("−", "-") for code in table.missing.get(column, ())])
    values[values.isin(pd.to_numeric(missing_codes, errors="coerce"))] = np.nan
    values = values.fillna(labelled_values)
    is_infinite = np.isinf(values)
    if is_infinite.any():
        raise InputError(
            f"{table.describe_column(column)} is infinite in row {is_infinite.idxmax()}. {remedy}"
        )
    return values


def _require_single_unit(
    labels: pd.Series, has_stored_numbers: bool, column_description: str
) -> None:
    """Reject mixed units. A stored number has no unit, though a sheet may show 0.45 as 45%."""
    distinct_labels = set(labels.unique())
    units = set(UNIT_SYMBOL.findall("".join(distinct_labels)))
    if len(units) > 1:
        raise InputError(
            f"{column_description} mixes {' and '.join(sorted(units))}. Convert all to one unit."
        )
    if "%" in units:
        nonzero_labels = distinct_labels - DEFAULT_MISSING_LABELS - {"0"}
        if has_stored_numbers or any("%" not in label for label in nonzero_labels):
            raise InputError(
                f"{column_description} mixes percentages with plain numbers. Write them all one "
                "way."
            )
    elif units and not distinct_labels.isdisjoint(DASHES):
        raise InputError(
            f"{column_description} has a dash among sums of money, which could be zero or no "
            "answer. Write 0, or list it in `data.missing`."
        )


def _parse_distinct_numbers(
    labels: pd.Series, table: Table, column: str, remedy: str
) -> dict[str, float]:
    """Return the value of each distinct label, under the one decimal mark that fits them all."""
    first_rows = {label: row for row, label in labels.drop_duplicates().items()}
    numerals = {label: strip_number_formatting(label) for label in first_rows}
    values_by_mark = {}
    invalid_labels_by_mark = {}
    for mark in table.decimal or NUMBER_PATTERN_BY_DECIMAL_MARK:
        pattern = NUMBER_PATTERN_BY_DECIMAL_MARK[mark]
        invalid_labels = [label for label in numerals if not pattern.fullmatch(numerals[label])]
        if invalid_labels:
            invalid_labels_by_mark[mark] = invalid_labels
            continue
        to_float_syntax = str.maketrans({".": "", ",": ""} | {mark: "."})
        values_by_mark[mark] = {
            label: float(numeral.translate(to_float_syntax)) for label, numeral in numerals.items()
        }

    column_description = table.describe_column(column)
    if not values_by_mark:
        label = min(invalid_labels_by_mark.values(), key=len)[0]
        raise InputError(
            f"{column_description} must hold numbers, but row {first_rows[label]} has "
            f"{label[:40]!r}. {remedy}"
        )
    setting = f"{table.setting_prefix}decimal"
    expects_decimal_comma = table.separator == ";"
    choice_list = find_choice_list(first_rows, expects_decimal_comma)
    if choice_list and not table.decimal:
        raise InputError(
            f"{column_description} has {choice_list!r} in row {first_rows[choice_list]}, which "
            f'could be a decimal or a multi-select answer. For a decimal, set `{setting}: ","`. '
            "Otherwise, give each choice a column of its own."
        )
    if len(values_by_mark) == 2:
        ambiguous_labels = [
            label for label in numerals if values_by_mark["."][label] != values_by_mark[","][label]
        ]
        # 1.234 is a fraction, unless semicolons show that the file comes from a comma locale.
        if ambiguous_labels and (expects_decimal_comma or "," in ambiguous_labels[0]):
            label = ambiguous_labels[0]
            raise InputError(
                f"{column_description} has {label!r} in row {first_rows[label]}, which could be a "
                f'fraction or thousands. Set `{setting}: "."` or `{setting}: ","`.'
            )
    return next(iter(values_by_mark.values()))
