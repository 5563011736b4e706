"""One sheet of an Excel or ODS workbook, as its user sees it."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

import pandas as pd

from causalab_concepts.data.formats.file_options import FileOptions, build_damaged_file_error
from causalab_concepts.data.formats.headers import (
    MAX_HEADER_ROW,
    NumberedRows,
    find_header,
    read_data_rows,
)
from causalab_concepts.data.normalization import normalize_name
from causalab_concepts.errors import InputError, format_suggestion

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STREAMED_SUFFIXES = (".xlsx", ".xlsm")
ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

# The zero-based (row, column) of the first cell and of the last.
CellRange = tuple[tuple[int, int], tuple[int, int]]
FirstRows = Sequence[Sequence[Any]]


class _MergedCell(NamedTuple):
    """A merged cell's value, and the inclusive zero-based bounds that it fills."""

    last_row: int
    first_column: int
    last_column: int
    value: Any


def _read_first_rows(sheet: CalamineSheet) -> FirstRows:
    return sheet.to_python(skip_empty_area=False, nrows=MAX_HEADER_ROW)


def _stream_first_rows(
    path: Path, sheet_names: Sequence[str], setting: str
) -> dict[str, FirstRows]:
    """Read each sheet's first rows. Calamine would allocate every cell up to the sheet's last."""
    import openpyxl  # slow to import

    first_rows_by_sheet: dict[str, FirstRows] = {}
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # unsupported styles
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            for name in sheet_names:
                book[name].reset_dimensions()  # some programs record a wrong size
                rows = book[name].iter_rows(max_row=MAX_HEADER_ROW, values_only=True)
                first_rows_by_sheet[name] = [
                    ["" if cell is None else cell for cell in row] for row in rows
                ]
    except (KeyError, TypeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"Cannot compare the sheets of {path.name} ({error}). Choose one with {setting}: "
            f"{', '.join(sheet_names)}."
        ) from error
    return first_rows_by_sheet


def _select_sheet(
    book: CalamineWorkbook, path: Path, columns: Sequence[str], options: FileOptions
) -> str:
    """Return the name of the sheet that `options` names, or else of the one that has `columns`."""
    from python_calamine import SheetTypeEnum

    setting = f"`{options.setting_prefix}sheet`"
    worksheets = [
        sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet
    ]
    if options.sheet in worksheets:
        return options.sheet
    names = [
        name for name in worksheets if normalize_name(options.sheet or name) == normalize_name(name)
    ]
    if not names:
        hint = format_suggestion(options.sheet, worksheets)
        raise InputError(f"{path.name} has no sheet {options.sheet!r}. {hint}")
    if len(names) == 1:
        return names[0]
    if path.suffix.lower() in STREAMED_SUFFIXES:
        first_rows_by_sheet = _stream_first_rows(path, names, setting)
    else:
        first_rows_by_sheet = {
            name: _read_first_rows(book.get_sheet_by_name(name, load_merged_cells=False))
            for name in names
        }
    scores = {
        name: find_header(_enumerate_padded_rows(first_rows), columns).score
        for name, first_rows in first_rows_by_sheet.items()
    }
    complete_sheets = [name for name in scores if scores[name].match_count == len(columns)]
    if columns and len(complete_sheets) > 1:
        raise InputError(
            f"Several sheets of {path.name} have these columns: {', '.join(complete_sheets)}. "
            f"Choose one with {setting}."
        )
    return max(scores, key=lambda name: scores[name])


def _enumerate_padded_rows(rows: FirstRows) -> NumberedRows:
    """Number the rows from 1, and pad them to one width."""
    width = max(map(len, rows), default=0)
    for row_number, row in enumerate(rows, 1):
        padding = [""] * (width - len(row))
        yield row_number, [*row, *padding]


def _read_ods_merged_ranges(path: Path, sheet_name: str) -> list[CellRange]:
    """Read the merged ranges of an ODS sheet, which calamine does not report."""
    ranges: list[CellRange] = []
    current_sheet = None
    row_index = 0
    column_index = 0
    with ZipFile(path) as archive, archive.open("content.xml") as content:
        for event, element in iterparse(content, ("start", "end")):
            tag = element.tag.removeprefix(ODS_TABLE)
            if event == "start":
                if tag == "table":
                    current_sheet = element.get(f"{ODS_TABLE}name")
                    row_index = 0
            elif tag == "table-row":
                row_index += int(element.get(f"{ODS_TABLE}number-rows-repeated", 1))
                column_index = 0
                element.clear()
            elif tag in ("table-cell", "covered-table-cell"):
                height = int(element.get(f"{ODS_TABLE}number-rows-spanned", 1))
                width = int(element.get(f"{ODS_TABLE}number-columns-spanned", 1))
                if current_sheet == sheet_name and height * width > 1:
                    last_cell = (row_index + height - 1, column_index + width - 1)
                    ranges.append(((row_index, column_index), last_cell))
                column_index += int(element.get(f"{ODS_TABLE}number-columns-repeated", 1))
    return ranges


def _iterate_unmerged_rows(
    sheet: CalamineSheet, ranges: Sequence[CellRange], header_number: int
) -> NumberedRows:
    """Yield numbered rows in which a merged cell below the header fills its whole range.

    A merged cell that is alone in its row is a heading or a note, and fills no other column.
    """
    if sheet.start is None:
        return
    first_column = sheet.start[1]  # `iter_rows` omits the empty columns before it
    ranges_by_row = defaultdict(list)
    for (top, left), (bottom, right) in ranges:
        if top >= header_number and left >= first_column:
            ranges_by_row[top].append((bottom, left - first_column, right - first_column))
    merged_cells: list[_MergedCell] = []
    for row_index, row in enumerate(sheet.iter_rows()):
        merged_cells = [merged for merged in merged_cells if merged.last_row >= row_index]
        for bottom, left, right in ranges_by_row.get(row_index, ()):
            is_heading = sum(cell != "" for cell in row) == 1 and right > left
            if left < len(row) and not is_heading:
                merged_cells.append(_MergedCell(bottom, left, min(right, len(row) - 1), row[left]))
        for merged in merged_cells:
            for column_index in range(merged.first_column, merged.last_column + 1):
                row[column_index] = merged.value
        yield row_index + 1, row


def read_workbook(
    path: Path, columns: Sequence[str], options: FileOptions
) -> tuple[pd.DataFrame, list[int]]:
    """Return the table in one sheet, and the numbers of its survey previews."""
    from python_calamine import CalamineError, CalamineWorkbook  # only workbooks need it

    is_ods = path.suffix.lower() == ".ods"
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet_name = _select_sheet(book, path, columns, options)
            sheet = book.get_sheet_by_name(sheet_name, load_merged_cells=not is_ods)
        ranges = _read_ods_merged_ranges(path, sheet_name) if is_ods else sheet.merged_cell_ranges
        header = find_header(_iterate_unmerged_rows(sheet, ranges=[], header_number=0), columns)
        rows = _iterate_unmerged_rows(sheet, ranges, header.row_number)
        return read_data_rows(rows, header.row_number, columns, path.name)
    except CalamineError as error:
        raise build_damaged_file_error(path.name, error) from error
