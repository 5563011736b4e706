"""The result type of every analysis after the main effect, so that all display and export alike."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from causalab_concepts.core.display import NotebookDisplayMixin
from causalab_concepts.effects.inference.estimate import Estimate

ESTIMATE_COLUMNS = ("estimate", "se", "ci_low", "ci_high", "p_value")


def to_json_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a dict for each row, with dates as strings and missing values as None."""
    date_columns = table.select_dtypes(["datetime", "datetimetz"]).astype(str)
    object_table = table.assign(**date_columns).astype(object)
    return object_table.where(table.notna(), None).to_dict("records")


def tabulate_estimates(rows: Iterable[tuple[Mapping[str, Any], Estimate]]) -> pd.DataFrame:
    """Return a table of (key columns, estimate) rows: the keys, then `ESTIMATE_COLUMNS`."""
    records = []
    for key_columns, estimate in rows:
        estimate_columns = estimate.model_dump(include=set(ESTIMATE_COLUMNS))
        records.append({**key_columns, **estimate_columns})
    return pd.DataFrame(records)


@dataclass(frozen=True, repr=False)
class Analysis(NotebookDisplayMixin):
    """The result of a secondary analysis.

    Attributes:
        title, explanation: Its heading and its paragraph in the report.
        rows: The main table, in long format.
        plot: The kind of figure that the report draws, if any.
        figures: Single values by name, such as a p-value.
        details: Further tables by name.

    Examples:
        >>> cc.dose_response_curve(effect).table().columns[0]
        'edits'
    """

    title: str
    explanation: str
    rows: pd.DataFrame
    plot: Literal["intervals", "curve", "balance", "gap", "paths", "moderator"] | None = None
    figures: dict[str, Any] = field(default_factory=dict)
    details: dict[str, pd.DataFrame] = field(default_factory=dict)

    def table(self) -> pd.DataFrame:
        """Return a copy of the main table."""
        return self.rows.copy()

    def summary(self) -> dict[str, Any]:
        """Return the main table, the single values and the further tables, as JSON values."""
        details = {name: to_json_records(table) for name, table in self.details.items()}
        return {"table": to_json_records(self.rows), **self.figures, **details}

    def __repr__(self) -> str:
        table = self.rows.to_string(index=False, float_format="{:.4g}".format)
        figure_lines = [f"{name}: {value}" for name, value in self.figures.items()]
        return "\n".join([self.title, table, *figure_lines])


def build_layer_ranking(
    title: str,
    explanation: str,
    estimated_scores: Mapping[Any, float],
    exact_scores: Mapping[Any, float],
) -> Analysis:
    """Return the layers sorted by exact score, then those without one by estimated score.

    `figures["layer"]` is the layer with the highest exact score.
    """
    table = pd.DataFrame(estimated_scores.items(), columns=["layer", "estimate"])
    table["exact"] = table["layer"].map(exact_scores)
    table = table.sort_values(["exact", "estimate"], ascending=False, ignore_index=True)
    best_layer = max(exact_scores, key=lambda layer: exact_scores[layer])
    return Analysis(title, explanation, table, figures={"layer": best_layer})
