"""A concept's section of a generated study file, inferred from its table of pairs."""

from causalab_concepts.authoring.scaffold.column_types import ColumnTypes, infer_column_types
from causalab_concepts.authoring.scaffold.yaml_lines import format_setting
from causalab_concepts.data.normalization import normalize_name
from causalab_concepts.data.parsing.text_cells import read_labels
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError


def build_concept_lines(table: Table) -> list[str]:
    """Return the YAML lines that give the layout of the pairs in `table`."""
    types = infer_column_types(table)
    group_lines = []
    if types.categorical:
        comment = "compares the subspace across these groups"
        group_lines.append(format_setting("group", types.categorical[0], comment, is_enabled=False))
    if {"negative", "positive"} <= set(map(normalize_name, table.frame)):
        return group_lines
    if len(types.text) >= 2:
        return [
            format_setting("negative", types.text[0], "guess: the text with less of the concept"),
            format_setting("positive", types.text[1], "guess: the text with more"),
            *group_lines,
        ]
    return _build_long_layout_lines(table, types)


def _build_long_layout_lines(table: Table, types: ColumnTypes) -> list[str]:
    """Return the YAML lines for a table that has one text a row, with a side and a pair key."""
    side_columns = []
    key_columns = []
    for column in types.categorical + types.numeric:
        label_counts = read_labels(table, column).value_counts()
        if len(label_counts) == 2:
            side_columns.append(column)
        if label_counts.median() == 2:
            key_columns.append(column)
    if not (types.text and side_columns and key_columns):
        raise InputError(
            f"Cannot find pairs in {table.name}. Give it the columns negative and positive."
        )
    negative, positive = sorted(read_labels(table, side_columns[0]).unique())
    settings = {
        "text": types.text[0],
        "pair_key": key_columns[0],
        "side": side_columns[0],
        "negative": negative,
        "positive": positive,
    }
    return [format_setting(key, value, "guess") for key, value in settings.items()]
