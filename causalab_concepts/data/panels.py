"""A balanced panel of units and periods, from a table in long format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalab_concepts.core.grouping import sum_by_group
from causalab_concepts.data.parsing.answers import find_suspected_non_answers, find_unordered_labels
from causalab_concepts.data.parsing.identifiers import read_required_identifiers
from causalab_concepts.data.parsing.numeric_cells import read_numbers
from causalab_concepts.data.parsing.periods import read_periods
from causalab_concepts.data.parsing.text_cells import format_cell, normalize_label, read_texts
from causalab_concepts.data.tables import Table, read_table
from causalab_concepts.errors import InputError, format_suggestion, require_choice

MAX_LISTED_NAMES = 6
MAX_CELLS_PER_ROW = 10
MIN_DONORS = 2


def _join_truncated(names: Sequence[str]) -> str:
    """Join the first `MAX_LISTED_NAMES` names, and count the rest."""
    text = "; ".join(names[:MAX_LISTED_NAMES])
    if len(names) > MAX_LISTED_NAMES:
        text += f"; and {len(names) - MAX_LISTED_NAMES} more"
    return text


@dataclass(frozen=True)
class Panel:
    """The n rows of `table`, assigned to the cells of a (units, periods) grid.

    Attributes:
        cell_indices: (n,) each row's flat index in the grid.
        treated: (units,) mask of the treated units.
        post: (periods,) mask of the post-treatment periods.
        aggregate: "mean" or "sum" over the rows of one cell; None if each must have one row.
        weights: (n,) each row's weight in that mean or sum.
    """

    table: Table
    units: list[str]
    periods: pd.Index
    cell_indices: np.ndarray
    treated: np.ndarray
    post: np.ndarray
    aggregate: str | None
    weights: np.ndarray

    def _describe_cells(self, cell_mask: np.ndarray) -> str:
        names = []
        for cell_index in np.flatnonzero(cell_mask).tolist():
            unit_index, period_index = divmod(cell_index, len(self.periods))
            period = str(self.periods[period_index]).removesuffix(" 00:00:00")
            names.append(f"{self.units[unit_index]}, {period}")
        return _join_truncated(names)

    def aggregate_to_grid(self, values: np.ndarray, name: str, mean: bool = False) -> np.ndarray:
        """Return a (units, periods, columns) grid from (n, columns) `values`, skipping NaN rows.

        Args:
            name: What error messages call `values`. No cell may be empty.
            mean: Average each cell even if `aggregate` is "sum".
        """
        is_complete = ~np.isnan(values).any(axis=1)
        cell_indices = self.cell_indices[is_complete]
        row_counts = np.bincount(cell_indices, minlength=len(self.units) * len(self.periods))
        if row_counts.min() == 0:
            raise InputError(
                f"{name} is missing for {self._describe_cells(row_counts == 0)}. Fill these cells, "
                "or leave out their units or periods."
            )
        if self.aggregate is None and row_counts.max() > 1:
            raise InputError(
                f"There are several rows for {self._describe_cells(row_counts > 1)}. Remove "
                "duplicates, or set `aggregate` to mean or sum."
            )
        weights = self.weights[is_complete, None]
        cell_values = sum_by_group(cell_indices, values[is_complete] * weights)
        if mean or self.aggregate != "sum":
            cell_values = cell_values / sum_by_group(cell_indices, weights)
        return cell_values.reshape(len(self.units), len(self.periods), -1)

    def read_column_grid(self, column: str) -> np.ndarray:
        """Return a numeric column of `table` as a (units, periods, 1) grid."""
        values = read_numbers(self.table, column).to_numpy()
        return self.aggregate_to_grid(values[:, None], column)


def read_panel(
    source: pd.DataFrame | Table | str | Path,
    unit_column: str,
    time_column: str,
    value_columns: Sequence[str],
    treated: Any,
    start: Any,
    aggregate: str | None,
) -> Panel:
    """Return the panel in which `treated`, a unit or a list of them, is treated from `start` on."""
    require_choice("aggregate", aggregate, (None, "mean", "sum"))
    if isinstance(source, Table):
        table = source  # a study has validated its own table
    else:
        location = Path(source) if isinstance(source, str) else source
        table = read_table(location, [unit_column, time_column, *value_columns])
        for column in value_columns:
            if column in table.codes:
                _reject_ambiguous_value_labels(table, column)
    rows = table.frame.index

    unit_ids = read_required_identifiers(table, unit_column, rows)
    _, first_indices, unit_codes = np.unique(unit_ids, return_index=True, return_inverse=True)
    unit_texts = read_texts(table, unit_column)
    units = unit_texts.to_numpy()[first_indices].tolist()

    row_periods, start_period = read_periods(table, time_column, start)
    period_codes, periods = pd.factorize(pd.Series(row_periods), sort=True)
    if (period_codes < 0).any():
        row = rows[period_codes.argmin()]
        raise InputError(
            f"{table.describe_column(time_column)} is missing in row {row}. Fill it in."
        )
    if len(units) * len(periods) > MAX_CELLS_PER_ROW * len(rows):
        raise InputError(
            f"{len(units)} units and {len(periods)} periods leave most cells of {table.name} "
            "missing. Use longer periods."
        )

    is_treated = _build_treated_mask(treated, units, unit_texts, unit_codes)
    is_post = np.asarray(periods >= start_period)
    if is_post.all() or not is_post.any():
        raise InputError(
            f"`start` must be after {periods[0]} and no later than {periods[-1]}, got {start!r}."
        )
    if not is_treated.any():
        raise InputError(f"`treated` must name at least one unit, got {treated!r}.")
    donor_count = (~is_treated).sum()
    if donor_count < MIN_DONORS:
        raise InputError(
            f"No donors: `treated` leaves {donor_count} units untreated, and {MIN_DONORS} are "
            "needed."
        )
    return Panel(
        table=table,
        units=units,
        periods=periods,
        cell_indices=unit_codes * len(periods) + period_codes,
        treated=is_treated,
        post=is_post,
        aggregate=aggregate,
        weights=np.ones(len(rows)),
    )


def _reject_ambiguous_value_labels(table: Table, column: str) -> None:
    """Reject value labels that would need a study's `missing` or `levels` to explain them."""
    values = read_numbers(table, column)
    ambiguous_labels = [
        suspect.text for suspect in find_suspected_non_answers(table, column, values)
    ]
    if not ambiguous_labels:
        ambiguous_labels = find_unordered_labels(table, column, values)
    if ambiguous_labels:
        label = ambiguous_labels[0]
        row = (read_texts(table, column) == label).idxmax()
        raise InputError(
            f"{table.describe_column(column)} has {label!r} in row {row}, which has no clear "
            "position on a scale. Store the column as plain numbers without value labels, and "
            "leave non-answers empty."
        )


def _match_unit_rows(unit_texts: pd.Series, unit: object) -> np.ndarray:
    """Return a mask of the rows that spell `unit` exactly, or else up to case and spacing."""
    name = format_cell(unit)
    spellings = unit_texts.unique().tolist()
    matches = [text for text in spellings if normalize_label(text) == normalize_label(name)]
    if not matches:
        raise InputError(f"There is no unit {unit!r}. {format_suggestion(unit, spellings)}")
    if name in matches:
        matches = [name]
    return unit_texts.isin(matches).to_numpy()


def _build_treated_mask(
    treated: Any, units: list[str], unit_texts: pd.Series, unit_codes: np.ndarray
) -> np.ndarray:
    """Return a mask over `units`. `unit_texts` and `unit_codes` have an entry for each row."""
    treated_units = [treated] if np.ndim(treated) == 0 else treated
    is_treated = np.zeros(len(units), bool)
    for unit in treated_units:
        matched_codes = np.unique(unit_codes[_match_unit_rows(unit_texts, unit)])
        if len(matched_codes) > 1:
            candidates = _join_truncated([units[code] for code in matched_codes])
            raise InputError(f"The unit {unit!r} could be any of {candidates}. Spell it exactly.")
        is_treated[matched_codes] = True
    return is_treated
