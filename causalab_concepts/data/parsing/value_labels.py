"""The numbers behind a column's value labels, from its file or from `data.levels`."""

from dataclasses import replace

import numpy as np

from causalab_concepts.data.parsing.answer_words import find_yes_and_no
from causalab_concepts.data.parsing.missing_values import DEFAULT_MISSING_LABELS, get_missing_labels
from causalab_concepts.data.parsing.text_cells import (
    format_cell,
    is_numeral,
    normalize_label,
    read_labels,
    read_texts,
)
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError, format_suggestion


def _get_answer_codes(table: Table, column: str) -> dict[str, float]:
    """Return the stored code of each label that is not declared missing."""
    missing_labels = get_missing_labels(table, column)
    return {
        format_cell(label): code
        for label, code in table.codes.get(column, {}).items()
        if normalize_label(label) not in missing_labels
    }


def find_binary_labels(table: Table, column: str) -> tuple[str, str] | None:
    """Return a column's labels for yes and for no, unless they are the ends of a rising scale."""
    codes = _get_answer_codes(table, column)
    yes_and_no = find_yes_and_no(codes)
    if yes_and_no is None or column in table.level_columns:
        return None
    yes_label, no_label = yes_and_no
    for text in read_texts(table, column).unique():
        unlabelled_code = float(text) if is_numeral(text) else np.nan
        if codes[no_label] < codes.get(text, unlabelled_code) < codes[yes_label]:
            return None
    return yes_and_no


def get_label_values(table: Table, column: str) -> dict[str, float]:
    """Return the number of each label. Yes is 1 and "10" is 10, whatever their stored codes."""
    codes = _get_answer_codes(table, column)
    if not codes or column in table.level_columns:
        return codes
    yes_and_no = find_binary_labels(table, column)
    if yes_and_no:
        yes_label, no_label = yes_and_no
        return codes | {yes_label: 1.0, no_label: 0.0}
    used_labels = codes.keys() & set(read_texts(table, column))
    if used_labels and all(map(is_numeral, used_labels)):
        return {label: float(label) for label in codes if is_numeral(label)}
    return codes


def apply_ordinal_levels(table: Table, column: str, levels: list[str]) -> Table:
    """Return `table` with the `levels` of `column` coded 1, 2, and so on; or 0 and 1 if two."""
    level_by_label = {normalize_label(level): level for level in levels}
    if len(level_by_label) < max(len(levels), 2):
        raise InputError(
            f"`data.levels` needs two or more different labels for {column!r}, got {levels}."
        )
    labels = read_labels(table, column)
    missing_labels = get_missing_labels(table, column)
    is_recognized = labels.isin([*level_by_label, *DEFAULT_MISSING_LABELS, *missing_labels])
    if not is_recognized.all():
        row = is_recognized.idxmin()
        text = read_texts(table, column)[row]
        raise InputError(
            f"{table.describe_column(column)} has {text[:40]!r} in row {row}. Add it to "
            f"`data.levels` or to `data.missing`. {format_suggestion(text, levels)}"
        )
    frame = table.frame.copy()
    frame[column] = labels.map(level_by_label).astype(object)
    first_code = 0 if len(levels) == 2 else 1
    codes = {level: float(code) for code, level in enumerate(levels, first_code)}
    return replace(
        table,
        frame=frame,
        codes={**table.codes, column: codes},
        missing={**table.missing, column: []},
        level_columns={*table.level_columns, column},
    )
