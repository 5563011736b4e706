"""The extra header rows of a Qualtrics export, and the rows that no respondent submitted."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from causalab_concepts.data.normalization import normalize_name
from causalab_concepts.errors import InputError

MAX_EXTRA_HEADERS = 2  # a row of questions and, in a CSV, a row of import IDs
IMPORT_ID = re.compile(r"""\{["']ImportId["']\s*:\s*["']([^"']*)""")
RESPONSE_ID = re.compile(r"R_[0-9A-Za-z]{15}")
# Normalized names of the metadata columns, in any header row. The legacy format has V1 and V7.
ID_NAMES = ("responseid", "response id", "recordid", "v1")
STATUS_NAMES = ("status", "response type")
CHANNEL_NAMES = ("distributionchannel", "distribution channel")
METADATA_NAMES = (*ID_NAMES, *STATUS_NAMES, *CHANNEL_NAMES, "v7")
NULL_WORDS = ("na", "n/a", "null")
QUESTIONS = {"startdate": "start date", "responseid": "response id", "status": "response type"}

# A status is a bit field. The other bits say how a response arrived: imported, offline and so on.
PREVIEW_BIT = 1
TEST_BIT = 2
SPAM_BIT = 8
EXCLUDED_STATUS = re.compile(r"preview|survey test|spam")
RESPONSE_STATUS = re.compile(r"ip address|normal|synthetic|ex|(ex )?offline|.*imported")
EXCLUDED_CHANNELS = ("preview", "test")

Row = Sequence[Any]


@dataclass
class QualtricsExport:
    """Collects the previews, tests and spam of one table. Any other table has none."""

    extra_header_count: int = 0
    status_index: int | None = None
    channel_index: int | None = None
    _excluded_rows: list[int] = field(default_factory=list)
    _first_row_by_status: dict[str, int] = field(default_factory=dict)

    def exclude_row(self, row_number: int, row: Row | Mapping[int, Any]) -> bool:
        """Record and return whether the row is a preview, a test or spam."""
        status = "" if self.status_index is None else normalize_name(row[self.status_index])
        channel = "" if self.channel_index is None else normalize_name(row[self.channel_index])
        status = status.removesuffix(".0")
        if channel in EXCLUDED_CHANNELS or _is_excluded_status(status):
            self._excluded_rows.append(row_number)
            return True
        if status:
            self._first_row_by_status.setdefault(status, row_number)
        return False

    def get_excluded_rows(self, file_name: str) -> list[int]:
        """Return the recorded rows. Refuse translated statuses that could conceal more of them."""
        unknown_statuses = [
            status
            for status in self._first_row_by_status
            if not status.isdecimal() and not RESPONSE_STATUS.fullmatch(status)
        ]
        if unknown_statuses and len(self._first_row_by_status) > 1:
            examples = ", ".join(
                f"{status[:40]!r} in row {row_number}"
                for status, row_number in list(self._first_row_by_status.items())[:6]
            )
            raise InputError(
                f"The Status column of the Qualtrics export {file_name} has {examples}. One of "
                "them could mean a preview, a test or spam. Export numeric values, or delete such "
                "rows and then the Status column."
            )
        return self._excluded_rows


def _is_excluded_status(status: str) -> bool:
    if status.isdecimal():
        return bool(int(status) & (PREVIEW_BIT | TEST_BIT | SPAM_BIT))
    return bool(EXCLUDED_STATUS.search(status))


def _find_named_column(name_rows: Sequence[Row], names: Sequence[str]) -> int | None:
    """Return the index of the first column that a header row calls by one of `names`."""
    for row in name_rows:
        for index, cell in enumerate(row):
            import_id = IMPORT_ID.match(str(cell))
            if normalize_name(import_id[1] if import_id else cell) in names:
                return index
    return None


def _is_response_id(column_name: object, cell: object) -> bool:
    if normalize_name(column_name) in ID_NAMES:
        return str(cell).startswith("R_")
    return bool(RESPONSE_ID.fullmatch(str(cell)))


def _has_response_id(header: Row, row: Row) -> bool:
    return any(_is_response_id(name, cell) for name, cell in zip(header, row, strict=False))


def _is_question_row(header: Row, row: Row, next_row: Row) -> bool:
    """Whether `row` has words, in any language, where `next_row` has a response ID or a date."""
    for cell in map(normalize_name, row):
        if cell in NULL_WORDS or (cell and not any(map(str.isalpha, cell))):
            return False  # a response that lacks its ID
    for name, cell, next_cell in zip(header, row, next_row, strict=False):
        if not isinstance(cell, str) or not cell.strip() or any(map(str.isdigit, cell)):
            continue
        if _is_response_id(name, next_cell) and not _is_response_id(name, cell):
            return True
        is_date = any(map(str.isdigit, str(next_cell)))
        if normalize_name(name) == "startdate" and is_date and {"EndDate", "Status"} <= set(header):
            return True
    return False


def _count_extra_headers(header: Row, first_rows: Sequence[Row]) -> int:
    for count, row in enumerate(first_rows[:MAX_EXTRA_HEADERS], 1):
        if any(IMPORT_ID.match(str(cell)) for cell in row):
            return count
    if not first_rows:
        return 0
    for name, cell in zip(header, first_rows[0], strict=False):
        if QUESTIONS.get(normalize_name(name)) == normalize_name(cell):
            return 1
    return int(len(first_rows) > 1 and _is_question_row(header, first_rows[0], first_rows[1]))


def detect_export(
    header: Row, first_rows: Sequence[Row], previous_row: Row = ()
) -> QualtricsExport:
    """Recognize an export by its extra header rows, or by its response IDs if those were deleted.

    `first_rows` follow the header. `previous_row` precedes it, and holds the export's own column
    names if the user has named the columns by their questions.
    """
    extra_header_count = _count_extra_headers(header, first_rows)
    has_response_id = any(_has_response_id(header, row) for row in first_rows)
    if not extra_header_count and not has_response_id:
        return QualtricsExport()
    # Import IDs come first, because a user can give a question the name Status.
    extra_headers = first_rows[:extra_header_count]
    name_rows = [*extra_headers[1:], previous_row, header, *extra_headers[:1]]
    name_rows = [row[: len(header)] for row in name_rows]
    return QualtricsExport(
        extra_header_count,
        status_index=_find_named_column(name_rows, STATUS_NAMES),
        channel_index=_find_named_column(name_rows, CHANNEL_NAMES),
    )
