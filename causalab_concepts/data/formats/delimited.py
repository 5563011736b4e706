"""CSV, TSV and other delimited text, with detection of the separator and the quoting."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from causalab_concepts.data.formats.file_options import FileOptions
from causalab_concepts.data.formats.headers import (
    MAX_HEADER_ROW,
    NumberedRows,
    find_header,
    read_data_rows,
)
from causalab_concepts.data.formats.text_files import get_character_limit, open_lines
from causalab_concepts.errors import InputError

SEPARATORS = ",;\t|"
MAX_QUOTED_LINES = 3  # a real text may have a comma on each of a few lines


def _find_unclosed_quote_line(lines: Iterable[str], separator: str) -> int | None:
    """Return the index of the first line whose opening quote would merge several complete rows.

    Return None unless every non-blank line splits into the same number of cells, above one.
    """
    width = 0
    opening_index = None
    is_confirmed = False
    for index, line in enumerate(lines):
        cells = line.rstrip("\n").split(separator)
        if line.strip():
            width = width or len(cells)
            if len(cells) != width:
                return None
        if is_confirmed or line.count('"') % 2 == 0:
            continue
        if opening_index is None:
            if any(cell.startswith('"') for cell in cells):
                opening_index = index
                is_confirmed = separator == "\t"
        elif index - opening_index > MAX_QUOTED_LINES:
            is_confirmed = True
        else:
            opening_index = None
    return opening_index if is_confirmed and width > 1 else None


@contextmanager
def _raise_field_size_limit(character_count: int) -> Iterator[None]:
    """Raise the csv module's process-wide limit for the duration of the block."""
    previous_limit = csv.field_size_limit()
    csv.field_size_limit(max(previous_limit, min(character_count, 2**31 - 1)))
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _parse_rows(lines: Iterable[str], separator: str, **dialect: Any) -> NumberedRows:
    number = 0
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
        for number, row in enumerate(reader, 1):
            yield number, row
    except csv.Error as error:
        raise csv.Error(f"Row {number + 1}: {error}") from error


def _count_split_rows(lines: Iterable[str], separator: str) -> int:
    return sum(len(row) > 1 for _, row in _parse_rows(lines, separator))


def _detect_separator_and_header(
    path: Path, columns: Sequence[str], options: FileOptions
) -> tuple[str, int]:
    """Return the separator, and the number of the header row."""
    with open_lines(path, options) as lines:
        first_lines = list(islice(lines, 2 * MAX_HEADER_ROW))
    headers = {mark: find_header(_parse_rows(first_lines, mark), columns) for mark in SEPARATORS}
    separator = max(headers, key=lambda mark: headers[mark].score)
    is_single_column = headers[separator].row_number == 1 and not any(
        mark in first_lines[0] for mark in SEPARATORS
    )
    if is_single_column:
        # One column shows no separator, and its texts are quoted only where they hold the real one.
        separator = min(SEPARATORS, key=lambda mark: _count_split_rows(first_lines, mark))
    return separator, headers[separator].row_number


def read_delimited(
    path: Path, columns: Sequence[str], options: FileOptions
) -> tuple[pd.DataFrame, list[int], str]:
    """Return the table, the numbers of its survey previews, and its separator."""
    with _raise_field_size_limit(get_character_limit(path)):
        separator, header_number = _detect_separator_and_header(path, columns, options)
        with open_lines(path, options) as lines:
            body_lines = islice(lines, max(header_number - 1, 0), None)
            open_quote_offset = _find_unclosed_quote_line(body_lines, separator)
        quotings: list[int] = []
        problem = ""
        if open_quote_offset is None:
            quotings.append(csv.QUOTE_MINIMAL)
        else:
            line_number = header_number + open_quote_offset
            problem = f"The one in line {line_number} would join several whole rows"
        if separator == "\t":  # spreadsheets quote tab-separated texts, and most programs do not
            quotings.append(csv.QUOTE_NONE)
        for quoting in quotings:
            try:
                with open_lines(path, options) as lines:
                    rows = _parse_rows(lines, separator, quoting=quoting, strict=True)
                    frame, previews = read_data_rows(rows, header_number, columns, path.name)
                return frame, previews, separator
            except csv.Error as error:
                problem = str(error)
    raise InputError(
        f"{path.name} has a quotation mark out of place. {problem}. "
        'Inside a quoted text, write each " twice.'
    )
