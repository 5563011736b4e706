"""The `data` section of a generated study file, inferred from the table of observations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from causalab_concepts.authoring.scaffold.column_types import (
    infer_column_types,
    infer_likert_levels,
    is_missing_code,
)
from causalab_concepts.authoring.scaffold.yaml_lines import format_setting, format_yaml_value
from causalab_concepts.data.normalization import normalize_name
from causalab_concepts.data.observations_spec import OUTCOME_PLACEHOLDER
from causalab_concepts.data.parsing.answers import (
    find_suspected_non_answers,
    find_unordered_labels,
    format_yaml_list,
)
from causalab_concepts.data.parsing.number_syntax import find_choice_list
from causalab_concepts.data.parsing.numeric_cells import read_numbers
from causalab_concepts.data.parsing.text_cells import read_labels, read_texts
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError

# The last word of a column's name suggests its role.
OUTCOME_WORDS = ("outcome", "y", "score", "rating", "stars")
TRIALS_WORDS = ("impressions", "trials", "views", "visitors", "sent", "recipients", "exposures")
COUNT_WORDS = ("clicks", "opens", "conversions", "successes", "replies", "signups", "count")
ID_WORDS = frozenset(["id", "index"])
REPEATED_TEXT_LENGTH_THRESHOLD = 36  # mean characters, above which repeated labels may be texts
QUALTRICS_METADATA = re.compile(
    r"(start|end|recorded)date|status|ipaddress|progress|duration.*|finished|responseid|recipient.*|"
    r"externalreference|location(latitude|longitude)|distributionchannel|userlanguage"
)
LEGACY_QUALTRICS_METADATA = {f"V{number}" for number in range(1, 11)}


@dataclass(frozen=True)
class _ColumnRoles:
    """The inferred roles of a table's columns.

    Attributes:
        outcome: The only plausible outcome, or None.
        trials: The number of trials that each of `counts` is out of, or None.
        numeric: The columns of numbers or scales, without `ids`.
        likert_levels: By column, the answers in rising order.
    """

    text: str
    outcome: str | None
    trials: str | None
    counts: list[str]
    numeric: list[str]
    categorical: list[str]
    ids: list[str]
    likert_levels: dict[str, list[str]]


def build_data_lines(table: Table) -> list[str]:
    """Return the YAML lines that give the roles of the columns of `table`."""
    table = _drop_qualtrics_metadata(table)
    roles = _infer_column_roles(table)
    lines = [format_setting("text", roles.text, "guess")]
    if roles.outcome:
        lines.append(format_setting("outcome", roles.outcome, "guess"))
    else:
        options = format_yaml_value(roles.numeric or roles.categorical)
        comment = f"replace it with one of {options}, or a list"
        lines.append(f"outcome: {OUTCOME_PLACEHOLDER}  # {comment}")
    if roles.trials:
        table = replace(table, count_columns=[*roles.counts, roles.trials])
        comment = "guess: the outcome is a count out of this"
        lines.append(format_setting("trials", roles.trials, comment))
    return lines + _build_coding_lines(table, roles) + _build_design_lines(table, roles)


def _drop_qualtrics_metadata(table: Table) -> Table:
    frame = table.frame
    if set(frame) >= LEGACY_QUALTRICS_METADATA and str(frame["V1"].iloc[0]).startswith("R_"):
        frame = frame.drop(columns=list(LEGACY_QUALTRICS_METADATA))
    if {"startdate", "responseid"} <= set(map(normalize_name, frame)):
        questions = [
            column for column in frame if not QUALTRICS_METADATA.fullmatch(normalize_name(column))
        ]
        frame = frame[questions]
    return replace(table, frame=frame)


def _infer_column_roles(table: Table) -> _ColumnRoles:
    types = infer_column_types(table)
    likert_levels = {}
    ids = []
    numeric = []
    for column in table.frame:
        levels = None if column in table.codes else infer_likert_levels(table, column)
        if levels:
            likert_levels[column] = levels
        is_labelled_scale = column in table.codes and column not in types.text
        if ID_WORDS.intersection(normalize_name(column).split()):
            ids.append(column)
        elif column in types.numeric or levels or is_labelled_scale:
            numeric.append(column)

    def compute_mean_length(column: str) -> float:
        return read_texts(table, column).str.len().mean()

    text_columns = [column for column in types.text if column not in likert_levels]
    if not text_columns:
        text_columns = [
            column
            for column in types.categorical
            if compute_mean_length(column) > REPEATED_TEXT_LENGTH_THRESHOLD
        ]
    if not text_columns:
        raise InputError(f"{table.name} needs a column of texts, and none was found.")
    if not numeric and not types.categorical:
        raise InputError(f"{table.name} needs a numeric outcome, and none was found.")

    counts, trials = _find_counts_and_trials(table, numeric)
    outcome_candidates = counts or _filter_by_last_word(numeric, OUTCOME_WORDS) or numeric
    return _ColumnRoles(
        text=max(text_columns, key=compute_mean_length),
        outcome=outcome_candidates[0] if len(outcome_candidates) == 1 else None,
        trials=trials,
        counts=counts,
        numeric=numeric,
        categorical=types.categorical,
        ids=ids,
        likert_levels=likert_levels,
    )


def _filter_by_last_word(columns: Sequence[str], words: Sequence[str]) -> list[str]:
    return [column for column in columns if normalize_name(column).split()[-1] in words]


def _is_count_out_of(values: pd.Series, trials: pd.Series) -> bool:
    values = values.fillna(0)
    is_out_of_range = (values > trials) | (values < 0)
    return (values % 1 == 0).all() and not is_out_of_range.any()


def _find_counts_and_trials(
    table: Table, numeric_columns: list[str]
) -> tuple[list[str], str | None]:
    """Return the columns of counts, and the column of trials that they are out of, if any."""
    trials_columns = _filter_by_last_word(numeric_columns, TRIALS_WORDS)
    if not trials_columns:
        return [], None
    try:
        values = {column: read_numbers(table, column) for column in numeric_columns}
    except InputError:
        return [], None  # `check` explains it, if the study uses the column
    count_candidates = _filter_by_last_word(numeric_columns, COUNT_WORDS)
    for trials in trials_columns:
        counts = [
            column
            for column in count_candidates
            if _is_count_out_of(values[column], values[trials])
        ]
        if counts:
            return counts, trials
    return [], None


def _build_coding_lines(table: Table, roles: _ColumnRoles) -> list[str]:
    """Return the lines for `levels`, `missing` and `categorical`."""
    lines = []
    for column, levels in roles.likert_levels.items():
        is_outcome = column == roles.outcome
        lines.append(
            format_setting("levels", {column: levels}, "guess: lowest first", is_enabled=is_outcome)
        )
    outcome_columns = [roles.outcome] if roles.outcome else roles.numeric
    outcome_texts = set()
    for column in outcome_columns:
        outcome_texts.update(read_texts(table, column).unique())
    missing_codes = sorted(filter(is_missing_code, outcome_texts))
    non_likert_columns = [column for column in roles.numeric if column not in roles.likert_levels]
    if missing_codes:
        lines.append(format_setting("missing", missing_codes, "guess: these mean no answer"))
        table = replace(table, missing=dict.fromkeys(non_likert_columns, missing_codes))
    for column in non_likert_columns:
        lines += _build_ambiguity_comments(table, column, missing_codes)
    return lines


def _build_ambiguity_comments(table: Table, column: str, missing_codes: list[str]) -> list[str]:
    """Return commented-out settings for a column that a run would reject even with these codes."""
    labels = read_labels(table, column).unique()
    if find_choice_list(labels, expects_decimal_comma=table.separator == ";"):
        comment = "if its commas separate multi-select choices"
        return [format_setting("categorical", [column], comment, is_enabled=False)]
    try:
        values = read_numbers(table, column)
    except InputError:
        return []  # `check` explains it, if the study uses the column
    lines = []
    suspects = find_suspected_non_answers(table, column, values)
    if suspects:
        codes = format_yaml_list(missing_codes + [suspect.text for suspect in suspects])
        comment = "if these mean no answer; list a real value under valid_values"
        lines.append(f"# missing: {{{format_yaml_value(column)}: {codes}}}  # {comment}")
        values = values[~values.isin([suspect.value for suspect in suspects])]
    answers = find_unordered_labels(table, column, values)
    if answers:
        comment = "reorder these, lowest first"
        lines.append(format_setting("levels", {column: answers}, comment, is_enabled=False))
    return lines


def _build_design_lines(table: Table, roles: _ColumnRoles) -> list[str]:
    """Return the lines for `covariates`, `cluster` and `fixed_effects`."""
    assigned_columns = {roles.outcome, roles.trials, roles.text, *roles.ids}
    candidates = dict.fromkeys(roles.numeric + roles.categorical)
    covariates = [column for column in candidates if column not in assigned_columns]
    comment = "only what was settled before the text was written"
    lines = [format_setting("covariates", covariates, comment, is_enabled=False)]
    repeated_ids = [column for column in roles.ids if read_labels(table, column).duplicated().any()]
    if repeated_ids:
        comment = "guess: rows that share it are not independent"
        lines.append(format_setting("cluster", repeated_ids[0], comment))
        comment = "to compare texts only within these"
        lines.append(format_setting("fixed_effects", repeated_ids, comment, is_enabled=False))
    return lines
