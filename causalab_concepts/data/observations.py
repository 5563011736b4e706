"""Observed texts with their outcomes, covariates and sampling design."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causalab_concepts.core.config_base import normalize_name_list
from causalab_concepts.data.column_summary import ColumnSummary
from causalab_concepts.data.label_sheet import read_label_sheet
from causalab_concepts.data.labels import Labels, read_concept_sides
from causalab_concepts.data.observations_spec import ObservationsSpec
from causalab_concepts.data.parsing.answers import read_answers, read_directed_answers
from causalab_concepts.data.parsing.covariates import read_covariate
from causalab_concepts.data.parsing.identifiers import read_required_identifiers
from causalab_concepts.data.parsing.missing_values import apply_missing_value_settings
from causalab_concepts.data.parsing.numeric_cells import read_numbers
from causalab_concepts.data.parsing.text_cells import normalize_label, read_texts
from causalab_concepts.data.parsing.value_labels import apply_ordinal_levels, get_label_values
from causalab_concepts.data.spans import Span, read_phrase_spans
from causalab_concepts.data.tables import Table, read_table
from causalab_concepts.errors import InputError, require_choice

TOTAL_ROW_LABELS = ("total", "totals", "grand total", "sum", "mean", "average")
MAX_TOTAL_ROWS = 3
TOTAL_RELATIVE_TOLERANCE = 0.01  # a sheet may round its totals
LEVELS_REMEDY = "Code it as numbers, or list its labels in rising order under `data.levels`."


@dataclass(frozen=True)
class Observations:
    """The n usable rows. Every Series and DataFrame is indexed by the file's row numbers.

    Attributes:
        outcomes: (n, outcomes). Each row has at least one that is not NaN.
        dropped: The numbers of the other rows, by reason.
        table: The whole table, with the dropped rows.
        column_summaries: How each column was parsed.
        by_text: Whether `texts` identify repeated texts. If not, identical activations do.
    """

    texts: list[str]
    outcomes: pd.DataFrame
    covariates: pd.DataFrame
    cluster: pd.DataFrame | None
    fixed_effects: pd.DataFrame | None
    moderators: pd.DataFrame
    weights: pd.Series | None
    trials: pd.Series | None
    subgroup: pd.Series | None
    spans: list[Span] | None
    labels: Labels
    dropped: dict[str, list[int]]
    table: Table
    column_summaries: list[ColumnSummary]
    by_text: bool = True

    @property
    def rows(self) -> np.ndarray:
        """(n,) the row numbers in the file."""
        return self.outcomes.index.to_numpy()

    @property
    def outcome(self) -> pd.Series:
        """The first outcome."""
        return self.outcomes.iloc[:, 0]

    @property
    def usable_table(self) -> Table:
        """`table` without the dropped rows."""
        return self.table.select_rows(self.rows)

    def select_outcome(self, outcome: str) -> tuple[Observations, np.ndarray]:
        """Return the rows that have `outcome`, with no other outcome; and their indices here."""
        indices = np.flatnonzero(self.outcomes[outcome].notna())
        single_outcome = replace(self, outcomes=self.outcomes[[outcome]])
        return single_outcome.take_rows(indices), indices

    def take_rows(self, indices: np.ndarray) -> Observations:
        """Return the observations at the zero-based `indices`."""
        pandas_fields = {
            name: value.iloc[indices]
            for name, value in vars(self).items()
            if isinstance(value, pd.Series | pd.DataFrame)
        }
        return replace(
            self,
            texts=[self.texts[index] for index in indices],
            spans=[self.spans[index] for index in indices] if self.spans else self.spans,
            labels=self.labels.take_rows(indices),
            **pandas_fields,
        )


def read_observations(
    spec: ObservationsSpec, extra_columns: tuple[str, ...] = (), concepts: Collection[str] = ()
) -> Observations:
    """Return the validated observations. Rows without a text, an outcome or any weight are dropped.

    Args:
        extra_columns: Further columns to load into `Observations.table`.
        concepts: The concepts whose labels a label sheet may hold.
    """
    table = _read_observations_table(spec, extra_columns)
    all_texts = read_texts(table, spec.text)
    all_outcomes = pd.DataFrame(_read_directed_columns(table, spec.outcome))
    weights = read_answers(table, spec.weights) if spec.weights else None
    trials = read_answers(table, spec.trials) if spec.trials else None
    rows, dropped = _filter_usable_rows(table, all_texts, all_outcomes, weights, trials)

    texts = all_texts[rows]
    outcomes = all_outcomes.loc[rows]
    if weights is not None:
        weights = weights[rows].rename(spec.weights)
        _validate_weights(weights, table.name)
    if trials is not None:
        trials = trials[rows].rename(spec.trials)
        _validate_binomial_counts(outcomes, trials, table.name)
    numeric_columns = [*spec.numeric, *spec.levels]
    covariates = {
        column: read_covariate(table, column, numeric_columns, spec.categorical)
        for column in spec.covariates
    }
    cluster = _read_group_columns(table, spec.cluster, rows)
    fixed_effects = _read_group_columns(table, spec.fixed_effects, rows)
    moderators = _read_directed_columns(table, spec.moderators)
    subgroups = _read_group_columns(table, spec.subgroup or None, rows)
    observations = Observations(
        texts=texts.tolist(),
        outcomes=outcomes,
        covariates=pd.DataFrame(covariates, index=rows),
        cluster=cluster,
        fixed_effects=fixed_effects,
        moderators=pd.DataFrame(moderators, index=rows),
        weights=weights,
        trials=trials,
        subgroup=None if subgroups is None else subgroups[spec.subgroup],
        spans=read_phrase_spans(table, spec.span, texts) if spec.span else None,
        labels=_read_concept_labels(spec, table.select_rows(rows), texts.tolist(), concepts),
        dropped=dropped,
        table=table,
        column_summaries=[],
    )
    summaries = _summarize_columns(observations, all_outcomes, spec)
    return replace(observations, column_summaries=summaries)


def _read_observations_table(spec: ObservationsSpec, extra_columns: tuple[str, ...]) -> Table:
    """Return the unparsed table, with the settings that say how to parse it."""
    non_text_columns = [*spec.list_non_text_columns(), *extra_columns]
    table = read_table(spec.path, [spec.text, *non_text_columns], spec)
    table = apply_missing_value_settings(table, spec.missing, spec.valid_values, non_text_columns)
    if spec.trials:
        table = replace(table, count_columns=[*normalize_name_list(spec.outcome), spec.trials])
    ordinal_candidates = [
        column for column in spec.list_numeric_columns() if column not in spec.categorical
    ]
    for column, levels in spec.levels.items():
        require_choice("column of numbers in `data.levels`", column, ordinal_candidates)
        table = apply_ordinal_levels(table, column, levels)
    return table


def _read_directed_columns(table: Table, columns: str | list[str] | None) -> dict[str, pd.Series]:
    """Return the numbers of each column whose direction sets the sign of a result."""
    return {
        column: read_directed_answers(table, column, LEVELS_REMEDY)
        for column in normalize_name_list(columns)
    }


def _read_group_columns(
    table: Table, columns: str | list[str] | None, rows: pd.Index
) -> pd.DataFrame | None:
    """Return the group identifiers at `rows`, or None if there are no `columns`."""
    identifiers = {
        column: read_required_identifiers(table, column, rows)
        for column in normalize_name_list(columns)
    }
    return pd.DataFrame(identifiers, index=rows) if identifiers else None


def _filter_usable_rows(
    table: Table,
    texts: pd.Series,
    outcomes: pd.DataFrame,
    weights: pd.Series | None,
    trials: pd.Series | None,
) -> tuple[pd.Index, dict[str, list[int]]]:
    """Return the usable row numbers, and the others under the first reason that applies."""
    drop_masks = {
        "empty_text": texts == "",
        "missing_outcome": outcomes.isna().all(axis=1),
        "total_row": _detect_total_rows(texts, outcomes.iloc[:, 0]),
    }
    if weights is not None:
        drop_masks["zero_weight"] = weights == 0
    if trials is not None:
        drop_masks["no_trials"] = (trials == 0) & ~(outcomes > 0).any(axis=1)
    rows = table.frame.index
    dropped = table.get_dropped_previews()
    for reason, drop_mask in drop_masks.items():
        is_dropped = drop_mask[rows]
        dropped[reason] = rows[is_dropped].tolist()
        rows = rows[~is_dropped]
    return rows, dropped


def _detect_total_rows(texts: pd.Series, outcome: pd.Series) -> pd.Series:
    """Return a mask of the final rows that are labelled as a total or a mean, and equal one."""
    labelled_rows = [
        row
        for row, text in texts.iloc[-MAX_TOTAL_ROWS:].items()
        if normalize_label(text).rstrip(":") in TOTAL_ROW_LABELS
    ]
    has_total_label = pd.Series(texts.index.isin(labelled_rows), index=texts.index)
    other_outcomes = outcome[~has_total_label]
    aggregates = [other_outcomes.sum(), other_outcomes.mean()]
    matches = np.isclose(outcome.to_numpy()[:, None], aggregates, rtol=TOTAL_RELATIVE_TOLERANCE)
    return has_total_label & matches.any(axis=1)


def _validate_weights(weights: pd.Series, table_name: str) -> None:
    is_positive = weights > 0
    if not is_positive.all():
        row = is_positive.idxmin()
        raise InputError(
            f"Row {row} of {table_name} has a weight that is missing or negative: {weights[row]:g} "
            f"in column {weights.name!r}. Give every row a weight of 0 or more."
        )


def _validate_binomial_counts(outcomes: pd.DataFrame, trials: pd.Series, table_name: str) -> None:
    """Require positive `trials`, and outcomes that are integers from 0 to their `trials`."""
    has_trials = trials > 0
    if not has_trials.all():
        raise InputError(
            f"Row {has_trials.idxmin()} of {table_name} has no number of {trials.name}. Fill it in."
        )
    is_invalid_count = (outcomes < 0) | outcomes.gt(trials, axis=0) | (outcomes % 1 > 0)
    is_invalid_row = is_invalid_count.any(axis=1)
    if is_invalid_row.any():
        raise InputError(
            f"Row {is_invalid_row.idxmax()} of {table_name} has an outcome that is no count from 0 "
            f"to its {trials.name}. Correct it or, for a share, use `weights` in place of `trials`."
        )


def _read_concept_labels(
    spec: ObservationsSpec, usable_table: Table, texts: list[str], concepts: Collection[str]
) -> Labels:
    """Return the labels from the label sheet, or else from the table's own columns."""
    if spec.label_sheet is not None:
        return read_label_sheet(spec.label_sheet, texts, concepts, spec.label_sheet_options)
    sides = {
        concept: read_concept_sides(usable_table, column) for concept, column in spec.labels.items()
    }
    probability = None
    if spec.label_probability:
        probability = read_numbers(usable_table, spec.label_probability)
    return Labels.from_arrays(sides, probability, len(texts))


def _summarize_columns(
    observations: Observations, all_outcomes: pd.DataFrame, spec: ObservationsSpec
) -> list[ColumnSummary]:
    """Summarize each column. `all_outcomes` has the dropped rows, so its missing values count."""
    columns_by_role = {
        "outcome": all_outcomes,
        "trials": observations.trials,
        "weights": observations.weights,
        "covariate": observations.covariates,
        "cluster": observations.cluster,
        "fixed effects": observations.fixed_effects,
        "subgroup": observations.subgroup,
        "moderator": observations.moderators,
    }
    summaries = []
    for role, columns in columns_by_role.items():
        for column, values in pd.DataFrame(columns).items():
            label_values = get_label_values(observations.table, column)
            summaries.append(ColumnSummary.from_values(column, role, values, label_values))
    for concept, sides in observations.labels.sides.items():
        column = spec.labels.get(concept, concept)
        summaries.append(ColumnSummary.from_values(column, f"labels of {concept}", sides))
    return summaries
