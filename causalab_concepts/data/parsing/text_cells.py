"""Conversion of cells to texts and to normalized labels."""

import re
import unicodedata

import pandas as pd

from causalab_concepts.data.normalization import fold_case, remove_invisible
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError

# Our own exports put an apostrophe before what a spreadsheet would take for a formula.
ESCAPED_FORMULA_PREFIXES = ("'=", "'+", "'-", "'@")
# Full-width forms, and the apostrophe that word processors substitute.
ASCII_FORMS = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {ord("’"): ord("'")}
NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def format_cell(cell: object) -> str:
    """Return a cell as stripped NFC text: "" if it is null or invisible, and "12" for 12.0.

    Raises:
        UnicodeError: The cell holds invalid UTF-8 or an unpaired surrogate.
    """
    if isinstance(cell, bytes):
        cell = cell.decode()
    if isinstance(cell, str):
        cell.encode()  # raises on an unpaired surrogate, which JSON can hold
        text = cell[1:] if cell.startswith(ESCAPED_FORMULA_PREFIXES) else cell
        if not remove_invisible(text).strip():
            return ""
        return unicodedata.normalize("NFC", text.strip().replace("\xa0", " "))
    if cell is None or (pd.api.types.is_scalar(cell) and pd.isna(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def normalize_spacing(label: str) -> str:
    """Return `label` with ASCII forms, single spaces and no final full stop. Case is preserved."""
    visible = remove_invisible(label).translate(ASCII_FORMS)
    return " ".join(visible.split()).removesuffix(".")


def normalize_label(label: str) -> str:
    """Return `label` without differences of case, spacing, character width or a final full stop."""
    return fold_case(normalize_spacing(label))


def is_numeral(label: str) -> bool:
    return bool(NUMERAL.fullmatch(label))


def read_texts(table: Table, column: str) -> pd.Series:
    """Return the stripped texts by row number. Only an empty cell is "": "NA" is a text."""
    cells = table.frame[column]
    texts = []
    for row, cell in zip(cells.index, cells, strict=True):
        try:
            texts.append(format_cell(cell))
        except UnicodeError as error:
            raise InputError(
                f"{table.describe_column(column)} has a broken character in row {row}, such as "
                "half an emoji. Correct that cell."
            ) from error
    return pd.Series(texts, index=cells.index, dtype=object)


def list_row_texts(table: Table, column: str) -> list[str]:
    """Return a text for each non-blank row of the file, with "" for a survey preview."""
    return read_texts(table, column).reindex(table.file_rows, fill_value="").tolist()


def read_labels(table: Table, column: str) -> pd.Series:
    """Return the normalized labels by row number, with "" for an empty cell."""
    texts = read_texts(table, column)
    return texts.map({text: normalize_label(text) for text in texts.unique()})


def require_no_empty_values(values: pd.Series, table: Table, column: str) -> None:
    """Raise `InputError` at the first "" in `values`, which were read from `column`."""
    is_empty = values == ""
    if not is_empty.any():
        return
    row = is_empty.idxmax()
    problem = f"{table.describe_column(column)} is empty in row {row}"
    raw_text = format_cell(table.frame[column][row])
    if raw_text:
        problem += f", where {raw_text!r} means no value (see `{table.setting_prefix}valid_values`)"
    raise InputError(f"{problem}. Give every row a value.")


def read_required_texts(table: Table, column: str) -> list[str]:
    """Return the texts of `column`, none of which may be empty."""
    texts = read_texts(table, column)
    require_no_empty_values(texts, table, column)
    return texts.tolist()
