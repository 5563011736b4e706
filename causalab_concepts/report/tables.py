"""Tables for spreadsheets and for print."""

from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalab_concepts.core.file_io import write_bytes_atomically
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import require_choice
from causalab_concepts.pipeline.results import Results
from causalab_concepts.report.conversion import convert_to_results
from causalab_concepts.report.latex import render_latex_table
from causalab_concepts.report.print_table import PrintTable
from causalab_concepts.report.regression_table import build_regression_table

FILE_SUFFIXES = (".csv", ".tex", ".docx")
FORMULA_PREFIXES = tuple("=+-@\t\r")


def _escape_formula(cell: Any) -> Any:
    """Return `cell` with a leading apostrophe if a spreadsheet would run it as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell


def _escape_column(column: pd.Series) -> pd.Series:
    return column if pd.api.types.is_numeric_dtype(column) else column.map(_escape_formula)


def _render_csv(table: pd.DataFrame) -> bytes:
    escaped = table.apply(_escape_column).rename(columns=_escape_formula)
    # Excel reads UTF-8 only with a byte-order mark.
    return escaped.to_csv(index=False).encode("utf-8-sig")


def format_cell(value: Any, column: str) -> str:
    """Return `value` for display, with four significant digits if it is a float."""
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return "–"
    if column.startswith("p_") and value < 0.001:
        return "< 0.001"
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"


def _get_tidy_table(result: Any) -> pd.DataFrame:
    if isinstance(result, Mapping):
        return convert_to_results(result).table()
    return result if isinstance(result, pd.DataFrame) else result.table()


def _build_print_table(result: Any) -> PrintTable:
    if isinstance(result, Effect | Results | Mapping):
        results = convert_to_results(result)
        return build_regression_table(results.require_effects(), results.stage_two.multiple_tests)
    table = _get_tidy_table(result)
    columns = [str(name) for name in table]
    rows = []
    for values in table.itertuples(index=False):
        rows.append(list(map(format_cell, values, columns, strict=True)))
    header = [name.replace("_", " ").capitalize().replace("Ci ", "CI ") for name in columns]
    leading_text_dtypes = list(takewhile(lambda dtype: dtype.kind == "O", table.dtypes))
    caption = getattr(result, "title", "")
    return PrintTable(caption, header, [rows], left_aligned_count=len(leading_text_dtypes))


def export(result: Any, path: str | Path) -> None:
    """Write a DataFrame, or any result's `table()`, as .csv, or for print as .tex or .docx.

    In print, effects take the form of a regression table.

    Args:
        result: What to write.
        path: The file, whose ending gives its kind.

    Examples:
        >>> cc.export(effect, "effects.csv")
        >>> len(pd.read_csv("effects.csv")) == len(effect.table())
        True
    """
    path = Path(path)
    suffix = path.suffix.lower()
    require_choice("file ending", suffix, FILE_SUFFIXES)
    if suffix == ".csv":
        content = _render_csv(_get_tidy_table(result))
    elif suffix == ".tex":
        content = render_latex_table(_build_print_table(result)).encode()
    else:
        from causalab_concepts.report.word import render_word_table  # slow to import

        content = render_word_table(_build_print_table(result))
    write_bytes_atomically(path, content)
