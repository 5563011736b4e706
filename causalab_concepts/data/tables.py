"""A table from any kind of file, or from a DataFrame."""

import csv
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from pyarrow import ArrowException

from causalab_concepts.data.formats import qualtrics
from causalab_concepts.data.formats.delimited import read_delimited
from causalab_concepts.data.formats.file_options import (
    FileOptions,
    FixedOptions,
    build_damaged_file_error,
)
from causalab_concepts.data.formats.headers import find_column_indices
from causalab_concepts.data.formats.json_lines import JSON_LINES_SUFFIXES, read_json_lines
from causalab_concepts.data.formats.parquet_files import PARQUET_SUFFIXES, read_parquet
from causalab_concepts.data.formats.r_files import R_SUFFIXES, read_r_frame
from causalab_concepts.data.formats.stata_spss import (
    READSTAT_READERS,
    ValueLabels,
    apply_value_labels,
    read_stata_or_spss,
)
from causalab_concepts.data.formats.text_files import get_content_suffix
from causalab_concepts.data.formats.workbooks import WORKBOOK_SUFFIXES, read_workbook
from causalab_concepts.errors import InputError


@dataclass(frozen=True)
class Table:
    """The requested columns, indexed by the row numbers that a spreadsheet would show.

    Attributes:
        missing: By column, the codes for no answer. An empty list says that there are none.
        valid_values: By column, the real values that resemble such codes.
        codes: By column, the number behind each label.
        previews: The rows of a survey export that no respondent submitted. `frame` omits them.
        ordered_columns: The columns whose file declares the order of their labels.
        level_columns: The columns whose `codes` the user has set with `data.levels`.
        count_columns: The columns that are counts out of a number of trials.
        setting_prefix: What error messages put before the name of one of the table's settings.
    """

    name: str
    frame: pd.DataFrame
    decimal: str | None
    separator: str | None = None
    missing: Mapping[str, Sequence[str]] = field(default_factory=dict)
    valid_values: Mapping[str, Sequence[str]] = field(default_factory=dict)
    codes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    previews: Sequence[int] = ()
    ordered_columns: Collection[str] = ()
    level_columns: Collection[str] = ()
    count_columns: Collection[str] = ()
    setting_prefix: str = ""

    @property
    def file_rows(self) -> pd.Index:
        """The numbers of the non-blank data rows, with the survey previews."""
        return self.frame.index.union(self.previews)

    @property
    def preview_indices(self) -> frozenset[int]:
        """The indices of the survey previews in `file_rows`."""
        return frozenset(self.file_rows.get_indexer(self.previews).tolist())

    def describe_column(self, column: str) -> str:
        """Return the phrase that identifies `column` at the start of an error message."""
        return f"Column {column!r} of {self.name}"

    def get_dropped_previews(self) -> dict[str, list[int]]:
        """Return a new mapping of dropped rows by reason, which holds any survey previews."""
        return {"survey_preview": list(self.previews)} if self.previews else {}

    def select_rows(self, row_numbers: pd.Index | np.ndarray) -> Table:
        return replace(self, frame=self.frame.loc[row_numbers])

    def require_rows(self) -> Table:
        """Return this table, or raise `InputError` if it has no data rows."""
        if self.frame.empty and self.previews:
            raise InputError(f"Every row of {self.name} is a survey preview, a test or spam.")
        if self.frame.empty:
            raise InputError(f"{self.name} has a header and no rows.")
        return self


def takes_encoding(source: Path | pd.DataFrame) -> bool:
    """Return whether `encoding` applies to `source`. Other formats are always Unicode."""
    return isinstance(source, Path) and source.suffix.lower() not in (
        *WORKBOOK_SUFFIXES,
        *PARQUET_SUFFIXES,
    )


def read_table(
    source: Path | pd.DataFrame, columns: Sequence[str], options: FileOptions | None = None
) -> Table:
    """Read `columns`. With none, read all. The header is the first row that names them."""
    options = options or FixedOptions()
    columns = list(dict.fromkeys(columns))
    suffix = "" if isinstance(source, pd.DataFrame) else source.suffix.lower()
    if suffix not in (*WORKBOOK_SUFFIXES, *R_SUFFIXES):
        options.reject_keys(["sheet"], "is for workbooks", options.setting_prefix)
    if not takes_encoding(source) and options.encoding != "utf-8":
        reason = "is for text files and for those of Stata, SPSS and R"
        options.reject_keys(["encoding"], reason, options.setting_prefix)
    if isinstance(source, pd.DataFrame):
        return _build_typed_table(source, columns, "the DataFrame", options).require_rows()
    if source.name.startswith("~$"):
        raise InputError(f"{source.name} is Excel's lock on an open file. Use {source.name[2:]}.")
    if not source.is_file():
        raise InputError(f"There is no file {source}. Paths are relative to the study file.")
    try:
        return _read_file(source, columns, options).require_rows()
    except InputError:
        raise
    except (OSError, ValueError, csv.Error, ArrowException, BadZipFile) as error:
        raise build_damaged_file_error(source.name, error) from error


def _read_file(path: Path, columns: Sequence[str], options: FileOptions) -> Table:
    suffix = get_content_suffix(path)
    if suffix != path.suffix.lower() and suffix in (
        *PARQUET_SUFFIXES,
        *WORKBOOK_SUFFIXES,
        *READSTAT_READERS,
        *R_SUFFIXES,
    ):
        raise InputError(f"Only text files are read compressed. Unpack {path.name} first.")
    if suffix in PARQUET_SUFFIXES:
        return _build_typed_table(read_parquet(path, columns), columns, path.name, options)
    if suffix in JSON_LINES_SUFFIXES:
        frame = read_json_lines(path, columns, options)
        return _build_typed_table(frame, columns, path.name, options)
    if suffix in (*READSTAT_READERS, *R_SUFFIXES):
        frame, labels = _read_labelled_frame(path, columns, options)
        return _build_typed_table(frame, columns, path.name, options, labels)
    separator = None
    if suffix in WORKBOOK_SUFFIXES:
        frame, previews = read_workbook(path, columns, options)
    else:
        frame, previews, separator = read_delimited(path, columns, options)
    return Table(
        path.name,
        frame,
        options.decimal,
        separator,
        previews=previews,
        setting_prefix=options.setting_prefix,
    )


def _read_labelled_frame(
    path: Path, columns: Sequence[str], options: FileOptions
) -> tuple[pd.DataFrame, Mapping[str, ValueLabels]]:
    try:
        if path.suffix.lower() in R_SUFFIXES:
            return read_r_frame(path, options)
        return read_stata_or_spss(path, columns, options)
    except InputError:
        raise
    except Exception as error:  # the parsers raise errors of any type for a damaged file
        raise InputError(
            f"Cannot read {path.name}: {error}. Save the file again or, if its texts are at "
            f"fault, set `{options.setting_prefix}encoding`."
        ) from error


def _drop_non_responses(
    frame: pd.DataFrame, file_name: str, labels: Mapping[str, ValueLabels]
) -> tuple[pd.DataFrame, list[int]]:
    """Drop a Qualtrics export's extra header rows and previews, and return the previews' rows."""
    first_rows = frame.head(qualtrics.MAX_EXTRA_HEADERS).to_numpy(object).tolist()
    export = qualtrics.detect_export(list(frame.columns), first_rows)
    frame = frame.iloc[export.extra_header_count :]
    indices = [index for index in (export.status_index, export.channel_index) if index is not None]
    if not indices:
        return frame, []
    metadata = {}
    for index in indices:
        cells = frame.iloc[:, index].astype(object)
        value_labels = labels.get(frame.columns[index], {})
        # Qualtrics's own codes start at 0. Those of Stata's `encode` start at 1, and are arbitrary.
        if value_labels and 0 not in value_labels:
            cells, _ = apply_value_labels(cells, value_labels)
        metadata[index] = cells.fillna("").tolist()
    for offset, row_number in enumerate(frame.index):
        export.exclude_row(row_number, {index: metadata[index][offset] for index in indices})
    previews = export.get_excluded_rows(file_name)
    return frame.drop(previews), previews


def _build_typed_table(
    frame: pd.DataFrame,
    columns: Sequence[str],
    name: str,
    options: FileOptions,
    labels: Mapping[str, ValueLabels] | None = None,
) -> Table:
    """Build a table from columns that have names and types. Ordered categories count from 1."""
    labels = labels or {}
    columns = columns or [str(column) for column in frame.columns]
    indices = find_column_indices(list(frame.columns), columns, name)
    frame = frame.set_axis(range(1, len(frame) + 1))
    frame = frame[frame.notna().any(axis=1)]
    frame, previews = _drop_non_responses(frame, name, labels)
    selected = frame.iloc[:, indices].set_axis(columns, axis=1)
    codes: dict[str, Mapping[str, float]] = {}
    ordered_columns = []
    for column, stored_name in zip(columns, frame.columns[indices], strict=True):
        dtype = selected[column].dtype
        if labels.get(stored_name):
            selected[column], codes[column] = apply_value_labels(
                selected[column], labels[stored_name]
            )
        elif getattr(dtype, "ordered", False):
            codes[column] = {str(label): code for code, label in enumerate(dtype.categories, 1)}
            ordered_columns.append(column)
    return Table(
        name,
        selected,
        options.decimal,
        codes=codes,
        previews=previews,
        ordered_columns=ordered_columns,
        setting_prefix=options.setting_prefix,
    )


def describe_dropped_rows(dropped: Mapping[str, Sequence[int]]) -> str:
    """Return a suffix such as " (left out: 2 empty text)", or "" if no row was dropped."""
    counts = [f"{len(rows)} {reason.replace('_', ' ')}" for reason, rows in dropped.items() if rows]
    return f" (left out: {', '.join(counts)})" if counts else ""
