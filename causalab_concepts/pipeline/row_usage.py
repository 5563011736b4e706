"""How many rows of an input table were used, and which were dropped or truncated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# The keys are stored in results.json, under `inputs`.
REASON_DESCRIPTIONS = {
    "empty_text": "left out for an empty text",
    "missing_outcome": "left out for a missing outcome",
    "total_row": "left out as the total of the other rows",
    "zero_weight": "left out for a weight of zero",
    "no_trials": "left out for having no trials",
    "survey_preview": "left out as a preview, a test or spam",
    "identical": "left out because both texts are identical",
    "identical_to_model": "left out because the model reads both texts alike",
    "no_partner": "left out for lack of a partner",
    "truncated": "kept, but cut to the model's length limit",
}
MAX_LISTED_ROWS = 8


@dataclass(frozen=True)
class RowUsage:
    """A table's count of used rows, and the row numbers for each key of `REASON_DESCRIPTIONS`."""

    used_count: int
    rows_by_reason: Mapping[str, list[int]]

    def to_dict(self) -> dict[str, Any]:
        """Return the table's entry of `inputs` in results.json."""
        counts = {reason: len(rows) for reason, rows in self.rows_by_reason.items()}
        listed_rows = {reason: rows for reason, rows in self.rows_by_reason.items() if rows}
        return {"used": self.used_count, **counts, "rows": listed_rows}

    def describe_affected_rows(self) -> list[str]:
        """Return a phrase such as "1 left out for an empty text (row 3)" for each reason."""
        phrases = []
        for reason, rows in self.rows_by_reason.items():
            if rows:
                row_list = _format_row_numbers(rows)
                phrases.append(f"{len(rows):,} {REASON_DESCRIPTIONS[reason]} ({row_list})")
        return phrases


def _format_row_numbers(rows: list[int]) -> str:
    row_list = ", ".join(map(str, rows[:MAX_LISTED_ROWS]))
    if len(rows) > MAX_LISTED_ROWS:
        row_list += ", …"
    noun = "rows" if len(rows) > 1 else "row"
    return f"{noun} {row_list}"
