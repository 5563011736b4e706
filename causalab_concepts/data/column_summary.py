"""A summary of how a column was parsed, for `check`, the report and results.json."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pydantic import BaseModel

MAX_LISTED_LEVELS = 6
MAX_LABEL_LENGTH = 30


class ColumnSummary(BaseModel):
    """One numeric or categorical column. The field names are keys of results.json.

    Attributes:
        role: Its use in the study, such as "outcome"; or "".
        missing: The number of missing values.
        range: The minimum and maximum of a numeric column.
        levels: The number of distinct labels of a categorical column.
        commonest: Its most frequent labels, in decreasing order.
        ends: The value labels of the minimum and maximum, which show the direction of a scale.
    """

    column: str
    role: str
    missing: int
    range: tuple[float, float] | None = None
    levels: int | None = None
    commonest: list[str] = []
    ends: tuple[str, str] | None = None

    @classmethod
    def from_values(
        cls,
        column: str,
        role: str,
        values: pd.Series | np.ndarray,
        label_values: Mapping[str, float] | None = None,
    ) -> ColumnSummary:
        present_values = pd.Series(values).dropna()
        summary = cls(column=column, role=role, missing=len(values) - len(present_values))
        if present_values.empty or not pd.api.types.is_numeric_dtype(present_values):
            counts = present_values.value_counts()
            frequent_labels = counts.index[:MAX_LISTED_LEVELS]
            summary.levels = len(counts)
            summary.commonest = [str(label)[:MAX_LABEL_LENGTH] for label in frequent_labels]
            return summary
        minimum = float(present_values.min())
        maximum = float(present_values.max())
        summary.range = (minimum, maximum)
        if label_values:
            label_by_value = {value: label for label, value in label_values.items()}
            minimum_label = label_by_value.get(minimum, f"{minimum:g}")
            maximum_label = label_by_value.get(maximum, f"{maximum:g}")
            summary.ends = (minimum_label[:MAX_LABEL_LENGTH], maximum_label[:MAX_LABEL_LENGTH])
        return summary

    def __str__(self) -> str:
        text = self.column
        if self.role:
            text += f" ({self.role})"
        text += f": {self._describe_values()}"
        if self.missing:
            text += f"; {self.missing:,} missing"
        return text

    def _describe_values(self) -> str:
        if self.range:
            description = "numbers from {:g} to {:g}".format(*self.range)
            if self.ends:
                description += " ({} to {})".format(*self.ends)
            return description
        listed_labels = ", ".join(self.commonest)
        if (self.levels or 0) > MAX_LISTED_LEVELS:
            listed_labels += ", …"
        return f"{self.levels:,} labels ({listed_labels})"
