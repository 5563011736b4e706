"""The time column of a panel, as numbers or dates. An ambiguous order is rejected."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalab_concepts.data.parsing.numeric_cells import compute_numeric_fraction, read_numbers
from causalab_concepts.data.parsing.text_cells import read_required_texts
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError

MAX_MONTH = 12
MAX_DATE_NUMERIC_FRACTION = 0.5


def read_periods(table: Table, column: str, start: Any) -> tuple[np.ndarray, Any]:
    """Return each row's period (n,) and `start`, both as numbers or both as dates."""
    column_description = table.describe_column(column)
    texts = read_required_texts(table, column)
    distinct_texts = pd.Series(texts).drop_duplicates()
    _reject_year_dot_month(distinct_texts, column_description)
    is_month_dot_year = distinct_texts.str.fullmatch(r"\d\d?\.(19|20)\d\d").all()
    if is_month_dot_year or compute_numeric_fraction(table, column) <= MAX_DATE_NUMERIC_FRACTION:
        dates = _parse_dates(texts, column_description)
        start_date = _parse_dates([start], "`start`")[0]
        return dates, start_date

    periods = read_numbers(table, column).to_numpy()
    if (periods % 1 == 0).all():
        periods = periods.astype(int)
    start_period = pd.to_numeric(start, errors="coerce")
    if pd.isna(start_period):
        raise InputError(
            f"{column_description} holds numbers such as {texts[0]}, and `start` is {start!r}. "
            "Write both as dates, such as 2024-03-01, or both as numbers."
        )
    return periods, start_period


def _reject_year_dot_month(distinct_texts: pd.Series, column_description: str) -> None:
    """Reject periods such as 2020.9 and 2020.10, whose order differs as decimals and as months."""
    suffixes = distinct_texts.str.extract(r"^\d{4}[.,](\d\d?)$")[0]
    if suffixes.isna().any():
        return
    digit_counts = suffixes.str.len()
    has_consecutive_suffixes = suffixes.astype(int).sort_values().diff().eq(1).any()
    if digit_counts.nunique() > 1 and has_consecutive_suffixes:
        example = distinct_texts[digit_counts.idxmax()]
        raise InputError(
            f"{column_description} has {example!r}, which could be a decimal, or a year with its "
            "month or week. Write dates as 2024-03-01, or number the periods."
        )


def _parse_dates(values: Sequence[object], source_description: str) -> np.ndarray:
    """Return datetime64 values, from any format that fixes the order of day and month for all."""
    texts = pd.Series(values).astype(str)
    lacks_year = ~texts.str.contains(r"\d{4}")
    if lacks_year.any():
        raise InputError(
            f"{source_description} has {texts[lacks_year].iloc[0]!r}, with no year in full, so its "
            "order is unclear. Write dates as 2024-03-01, or number the periods."
        )
    texts = texts.str.replace(r"^(\d\d?)[./-](\d{4})$", r"\2-\1", regex=True)  # 3/2024 to 2024-3
    month_first_dates = _convert_to_datetime(texts, source_description, day_first=False)
    day_first_dates = month_first_dates
    is_year_first = texts.str.match(r"\d{4}\D").all()
    if not is_year_first:
        day_first_dates = _convert_to_datetime(texts, source_description, day_first=True)
    is_ambiguous = month_first_dates != day_first_dates
    if not is_ambiguous.any():
        return month_first_dates.to_numpy()

    field_maxima = texts.str.extract(r"^(\d+)\D(\d+)").astype(float).max()
    is_first_field_day, is_second_field_day = field_maxima > MAX_MONTH
    if is_first_field_day == is_second_field_day:
        raise InputError(
            f"{source_description} has {texts[is_ambiguous].iloc[0]!r}, which could be day or "
            "month first. Write dates as 2024-03-01."
        )
    dates = day_first_dates if is_first_field_day else month_first_dates
    return dates.to_numpy()


def _convert_to_datetime(texts: pd.Series, source_description: str, day_first: bool) -> pd.Series:
    try:
        return pd.to_datetime(texts, format="mixed", dayfirst=day_first)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{source_description} must hold numbers or dates: {error}") from error
