"""Header detection and row extraction for untyped formats: delimited text and workbooks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import pandas as pd

from causalab_concepts.data.formats import qualtrics
from causalab_concepts.data.normalization import normalize_name
from causalab_concepts.errors import InputError, format_suggestion

MAX_HEADER_ROW = 50

# Each row's number, counted from 1, and its cells.
NumberedRows = Iterator[tuple[int, list[Any]]]


class HeaderScore(NamedTuple):
    """The evidence that a row is the header. Scores compare field by field.

    Attributes:
        match_count: The number of requested columns that the row names.
        tiebreaker: If it names none, its number of distinct cells. If no columns are requested,
            the number of rows that have the most common width.
    """

    match_count: int
    tiebreaker: int


class HeaderCandidate(NamedTuple):
    score: HeaderScore
    row_number: int


NO_HEADER = HeaderCandidate(HeaderScore(match_count=0, tiebreaker=0), row_number=0)


def _find_column_index(header: Sequence[Any], column: str, file_name: str) -> int:
    matches = [index for index, cell in enumerate(header) if str(cell) == column]
    if not matches:
        key = normalize_name(column)
        matches = [index for index, cell in enumerate(header) if normalize_name(cell) == key]
    if not matches:
        available = [cell for cell in header if normalize_name(cell)]
        raise InputError(
            f"{file_name} has no column {column!r}. {format_suggestion(column, available)}"
        )
    if len(matches) > 1:
        raise InputError(f"{file_name} has {len(matches)} columns named {column!r}. Rename one.")
    return matches[0]


def find_column_indices(header: Sequence[Any], columns: Sequence[str], file_name: str) -> list[int]:
    """Return each column's index in `header`. An exact match precedes a normalized one."""
    return [_find_column_index(header, column, file_name) for column in columns]


def select_stored_columns(
    stored_names: Sequence[str], columns: Sequence[str], file_name: str
) -> list[str]:
    """Return the `stored_names` to load for `columns`, with those that mark survey previews."""
    if not columns:
        return list(stored_names)
    indices = set(find_column_indices(stored_names, columns, file_name))
    return [
        name
        for index, name in enumerate(stored_names)
        if index in indices or normalize_name(name) in qualtrics.METADATA_NAMES
    ]


def _collect_cell_names(row: Sequence[Any]) -> set[str]:
    """Return the distinct normalized names in the non-empty cells of `row`."""
    return {normalize_name(cell) for cell in row} - {""}


def _score_header(row: Sequence[Any], columns: Sequence[str]) -> HeaderScore:
    names = _collect_cell_names(row)
    match_count = sum(normalize_name(column) in names for column in columns)
    return HeaderScore(match_count, tiebreaker=0 if match_count else len(names))


def _find_header_by_width(rows_by_number: dict[int, list[Any]]) -> HeaderCandidate:
    """Return the first row that fills more than half of the most common row width."""
    width_counts = Counter(map(len, rows_by_number.values()))
    modal_width, row_count = width_counts.most_common(1)[0]
    score = HeaderScore(match_count=0, tiebreaker=row_count if modal_width > 1 else 0)
    for row_number, row in rows_by_number.items():
        if len(_collect_cell_names(row)) > modal_width / 2:
            return HeaderCandidate(score, row_number)
    return NO_HEADER


def find_header(rows: NumberedRows, columns: Sequence[str]) -> HeaderCandidate:
    """Return the most likely header among the first `MAX_HEADER_ROW` rows."""
    rows_by_number = {number: row for number, row in islice(rows, MAX_HEADER_ROW) if row}
    if not rows_by_number:
        return NO_HEADER
    if not columns:
        return _find_header_by_width(rows_by_number)
    candidates = [
        HeaderCandidate(_score_header(row, columns), row_number)
        for row_number, row in rows_by_number.items()
    ]
    return max(candidates, key=lambda candidate: candidate.score)


def _is_blank(cells: Sequence[Any]) -> bool:
    return not any(str(cell).strip() for cell in cells)


def read_data_rows(
    rows: NumberedRows, header_number: int, columns: Sequence[str], file_name: str
) -> tuple[pd.DataFrame, list[int]]:
    """Return the data rows after the header, and the numbers of the excluded survey previews."""
    previous_row: list[Any] = []
    header: list[Any] = []
    for row_number, row in rows:
        if row_number == header_number:
            header = row
            break
        previous_row = row
    if not header:
        raise InputError(f"{file_name} is empty.")
    columns = columns or [str(cell) for cell in header if normalize_name(cell)]
    indices = find_column_indices(header, columns, file_name)
    width = len(header)

    rows = ((number, row) for number, row in rows if row != header and not _is_blank(row))
    leading_rows = list(islice(rows, qualtrics.MAX_EXTRA_HEADERS))
    leading_cells = [row for _, row in leading_rows]
    export = qualtrics.detect_export(header, leading_cells, previous_row)
    extra_headers = leading_cells[: export.extra_header_count]
    records = {}
    for row_number, row in chain(leading_rows[export.extra_header_count :], rows):
        if row in extra_headers:  # concatenated exports repeat them
            continue
        if not _is_blank(row[width:]):
            raise InputError(
                f"Row {row_number} of {file_name} has {len(row)} cells, and the header has "
                f"{width}. Put quotes around texts and numbers that hold the separator."
            )
        row += [""] * (width - len(row))
        if not export.exclude_row(row_number, row):
            records[row_number] = [row[index] for index in indices]
    frame = pd.DataFrame(list(records.values()), index=list(records), columns=columns, dtype=object)
    return frame, export.get_excluded_rows(file_name)
