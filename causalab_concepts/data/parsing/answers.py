"""Numeric answers, refused while a value could mean no answer or the scale could be reversed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalab_concepts.data.parsing.answer_words import OPPOSITES, is_non_answer
from causalab_concepts.data.parsing.missing_values import declares_no_missing, get_valid_labels
from causalab_concepts.data.parsing.numeric_cells import CELL_REMEDY, read_numbers
from causalab_concepts.data.parsing.scales import (
    SINGLE_DIGIT_SENTINELS,
    find_off_scale_codes,
    find_sentinels,
)
from causalab_concepts.data.parsing.text_cells import (
    format_cell,
    is_numeral,
    normalize_label,
    read_texts,
)
from causalab_concepts.data.parsing.value_labels import find_binary_labels, get_label_values
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError


@dataclass(frozen=True)
class SuspectedNonAnswer:
    """A value that could mean no answer. `text` is its label, or else its number."""

    text: str
    value: float
    first_row: int


def _is_scale_point(label: str, code: float, values: pd.Series) -> bool:
    """Whether a label only restates a number, as "4" does, or "5 or more" next to 4."""
    if not any(map(str.isdigit, label)) or is_non_answer(label):
        return False
    return not any(map(str.isalpha, label)) or (
        label.startswith(f"{code:g} ") and code == values.max() and (values == code - 1).any()
    )


def _find_non_answer_codes(table: Table, column: str, values: pd.Series) -> list[float]:
    label_values = get_label_values(table, column)
    worded_codes = {
        code for label, code in label_values.items() if not _is_scale_point(label, code, values)
    }
    # A top label such as "10 = fully" is an anchor if the scale has a worded label at its bottom.
    if worded_codes:
        worded_codes |= {
            code for label, code in label_values.items() if any(map(str.isalpha, label))
        }
    observed = np.unique(values)
    suspects = {code for label, code in label_values.items() if is_non_answer(label)}
    labelled = np.array(sorted(worded_codes - suspects))
    suspects.update(find_off_scale_codes(labelled, np.setdiff1d(observed, list(suspects))))
    sentinels = set(find_sentinels(values.to_numpy())) - worded_codes
    if column in table.count_columns:  # only a rating scale leaves 8 and 9 free for codes
        sentinels -= set(SINGLE_DIGIT_SENTINELS)
    suspects |= sentinels
    return sorted(suspects.intersection(observed))


def find_suspected_non_answers(
    table: Table, column: str, values: pd.Series
) -> list[SuspectedNonAnswer]:
    """Return the values of a column that could mean no answer, and that no setting explains."""
    if column in table.level_columns or declares_no_missing(table, column):
        return []
    values = values.dropna()
    yes_and_no = find_binary_labels(table, column)
    if yes_and_no:
        cells = read_texts(table, column)[values.index]
        first_rows = cells[~cells.isin(yes_and_no)].drop_duplicates().index.tolist()
    else:
        suspect_values = _find_non_answer_codes(table, column, values)
        first_rows = [(values == value).idxmax() for value in suspect_values]
    valid_keys = get_valid_labels(table, column)
    suspects = []
    for row in first_rows:
        label = format_cell(table.frame.at[row, column])
        number = format_cell(float(values[row]))
        if valid_keys.isdisjoint([normalize_label(label), number]):
            text = label if label in table.codes.get(column, {}) else number
            suspects.append(SuspectedNonAnswer(text, values[row], row))
    return suspects


def format_yaml_list(texts: Sequence[str]) -> str:
    """Format labels and numbers as a YAML list."""
    items = [text if is_numeral(text) else json.dumps(text, ensure_ascii=False) for text in texts]
    return f"[{', '.join(items)}]"


def _build_non_answer_error(
    table: Table, column: str, values: pd.Series, suspects: Sequence[SuspectedNonAnswer]
) -> InputError:
    descriptions = []
    for suspect in suspects:
        description = f"{suspect.text} in row {suspect.first_row}"
        if not is_numeral(suspect.text):
            description = (
                f"{suspect.text!r} in row {suspect.first_row}, which would count as "
                f"{suspect.value:g}"
            )
        descriptions.append(description)
    other_values = values[~values.isin([suspect.value for suspect in suspects])].dropna()
    if len(other_values):
        descriptions.append(
            f"its other values run from {other_values.min():g} to {other_values.max():g}"
        )
    texts = [suspect.text for suspect in suspects]
    missing = format_yaml_list([*table.missing.get(column, ()), *texts])
    valid = format_yaml_list([*table.valid_values.get(column, ()), *texts])
    key = json.dumps(column, ensure_ascii=False)
    prefix = table.setting_prefix
    return InputError(
        f"{table.describe_column(column)} has {'; '.join(descriptions)}. If that means no "
        f"answer, set `{prefix}missing: {{{key}: {missing}}}` or, if it does so in every column, "
        f"`{prefix}missing: {missing}`. If it is a real value, set "
        f"`{prefix}valid_values: {{{key}: {valid}}}`."
    )


def read_answers(table: Table, column: str, remedy: str = CELL_REMEDY) -> pd.Series:
    """Return a column's numbers, unless one could mean no answer and no setting explains it."""
    values = read_numbers(table, column, remedy)
    suspects = find_suspected_non_answers(table, column, values)
    if suspects:
        raise _build_non_answer_error(table, column, values, suspects)
    return values


def find_unordered_labels(table: Table, column: str, values: pd.Series) -> list[str]:
    """Return a column's answers if their codes do not say which is the highest, or else [].

    Surveys code two answers as 1 and 2 in either direction, and only the words tell which.
    """
    if column not in table.codes or column in table.level_columns:
        return []
    values = values.dropna()
    cells = read_texts(table, column)[values.sort_values(kind="stable").index]
    answers = cells.unique().tolist()
    yes_and_no = find_binary_labels(table, column)
    if yes_and_no:
        return [] if set(answers) <= set(yes_and_no) else answers
    if len(answers) != 2 or column in table.ordered_columns:
        return []
    label_values = get_label_values(table, column)
    if not all(label in label_values and not is_numeral(label) for label in answers):
        return []
    labelled = np.array(sorted(label_values.values()))
    scale_labels = [label for label in label_values if not is_non_answer(label)]
    off_scale_count = len(find_off_scale_codes(labelled, labelled))
    is_longer_scale = min(len(scale_labels), len(labelled) - off_scale_count) > 2
    is_known_pair = tuple(map(normalize_label, answers)) in OPPOSITES
    is_indicator = values.min() <= 0 < values.max()
    return [] if is_longer_scale or is_known_pair or is_indicator else answers


def read_directed_answers(table: Table, column: str, remedy: str) -> pd.Series:
    """Return the numbers of a column whose direction sets the sign of a result."""
    values = read_answers(table, column, remedy)
    answers = find_unordered_labels(table, column, values)
    if answers:
        cells = read_texts(table, column)
        examples = ", ".join(
            f"{answer!r} in row {(cells == answer).idxmax()}" for answer in answers[:6]
        )
        raise InputError(
            f"{table.describe_column(column)} has {examples}, and their codes do not say which "
            f"answer is the highest. {remedy}"
        )
    return values
