"""The labels that mean a missing value: by default, and by `missing` and `valid_values`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from causalab_concepts.data.parsing.text_cells import format_cell, is_numeral, normalize_label
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError, require_choice

SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
# Missing in a column of identifiers, where "none" or a dash may name a group.
NULL_LABELS = ("na", "n/a", "nan", "null", "<na>", *SPREADSHEET_ERRORS)
DASHES = ("-", "–", "—")
# Missing in a column of numbers.
DEFAULT_MISSING_LABELS = frozenset(["", "none", *NULL_LABELS, *DASHES])

# Values for every column, or by column.
ValueSetting = list[str] | dict[str, list[str]] | None


def apply_missing_value_settings(
    table: Table, missing: ValueSetting, valid_values: ValueSetting, columns: Sequence[str]
) -> Table:
    """Return `table` with the settings `missing` and `valid_values` for its `columns`."""

    def expand_by_column(setting: ValueSetting, key: str) -> Mapping[str, list[str]]:
        if setting is None:
            return {}
        if not isinstance(setting, dict):
            return dict.fromkeys(columns, setting)
        for column in setting:
            require_choice(f"column in `{table.setting_prefix}{key}`", column, columns)
        return setting

    missing_by_column = dict(expand_by_column(missing, "missing"))
    valid_by_column = expand_by_column(valid_values, "valid_values")
    # A value that is valid in one column is exempt there from a list for every column.
    for column, valid_labels in valid_by_column.items():
        valid_keys = set(map(normalize_label, valid_labels))
        declared_codes = missing_by_column.get(column, [])
        remaining_codes = [
            code for code in declared_codes if normalize_label(code) not in valid_keys
        ]
        if remaining_codes == declared_codes:
            continue
        if isinstance(missing, dict) or not isinstance(valid_values, dict):
            raise InputError(
                f"A value of column {column!r} is in both `{table.setting_prefix}missing` and "
                f"`{table.setting_prefix}valid_values`. Remove it from one."
            )
        if remaining_codes:
            missing_by_column[column] = remaining_codes
        else:
            del missing_by_column[column]
    return replace(table, missing=missing_by_column, valid_values=valid_by_column)


def declares_no_missing(table: Table, column: str) -> bool:
    """Return whether `missing: []` declares that every value of `column` is real."""
    return column in table.missing and not table.missing[column]


def get_missing_labels(table: Table, column: str) -> set[str]:
    """Return the normalized labels that `missing` names, by their text or by their code.

    A label that is a numeral matches only as it is shown, because its code may be another numeral.
    """
    declared_labels = set(map(normalize_label, table.missing.get(column, ())))
    labels_of_declared_codes = {
        normalize_label(label)
        for label, code in table.codes.get(column, {}).items()
        if format_cell(code) in declared_labels and not is_numeral(label)
    }
    return declared_labels | labels_of_declared_codes


def get_valid_labels(table: Table, column: str) -> set[str]:
    """Return the normalized labels that `valid_values` lists for `column`."""
    return set(map(normalize_label, table.valid_values.get(column, ())))
