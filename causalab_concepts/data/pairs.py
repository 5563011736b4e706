"""Minimal pairs from two columns, from one text a row, from two text files, or from many values."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalab_concepts.data.column_summary import ColumnSummary
from causalab_concepts.data.formats.text_files import read_text
from causalab_concepts.data.multi_valued import (
    ValuedTexts,
    compute_value_spans,
    fill_templates,
    pair_values,
)
from causalab_concepts.data.pairs_spec import PairsSpec, SideColumns, expand_side_columns
from causalab_concepts.data.parsing.answers import read_directed_answers
from causalab_concepts.data.parsing.identifiers import read_identifiers, read_required_identifiers
from causalab_concepts.data.parsing.missing_values import apply_missing_value_settings
from causalab_concepts.data.parsing.text_cells import (
    list_row_texts,
    normalize_label,
    read_labels,
    read_required_texts,
    read_texts,
)
from causalab_concepts.data.spans import Span, find_edited_spans, read_phrase_spans
from causalab_concepts.data.tables import Table, read_table
from causalab_concepts.errors import InputError, format_suggestion

MEASURE_REMEDY = "Store the column as plain numbers, with a larger number for more."


@dataclass(frozen=True)
class Pairs:
    """The n usable pairs of one concept. Tuples hold the negative side, then the positive.

    Attributes:
        rows: (n,) each pair's row number in its file.
        dropped: The numbers of the other rows, by reason.
        score, outcome, nuisances: (n,) changes from the negative side to the positive.
        named: The spans that the file or a template names explicitly.
        extra: The texts of any further columns that were requested.
        valued_texts: Every text of a concept that has many values.
        labels: Both sides' value indices, for pairs that have no direction.
        row_texts: For each text column of the file, a text for every non-blank row.
        preview_indices: The indices in `row_texts` of a survey's previews, whose texts are "".
    """

    negative: list[str]
    positive: list[str]
    rows: np.ndarray
    dropped: dict[str, list[int]]
    group: np.ndarray | None = None
    cluster: np.ndarray | None = None
    score: np.ndarray | None = None
    nuisances: dict[str, np.ndarray] = field(default_factory=dict)
    named: tuple[list[Span], list[Span]] | None = None
    extra: dict[str, tuple[list[str], list[str]]] = field(default_factory=dict)
    outcome: np.ndarray | None = None
    valued_texts: ValuedTexts | None = None
    labels: Any = None
    row_texts: tuple[list[str], ...] = ()
    preview_indices: frozenset[int] = frozenset()

    @classmethod
    def from_texts(cls, negative: list[str], positive: list[str], **optional_fields: Any) -> Pairs:
        """Return pairs that come from no file, with their rows numbered from 1."""
        rows = np.arange(1, len(negative) + 1)
        return cls(negative, positive, rows, dropped={}, **optional_fields)

    def __len__(self) -> int:
        return len(self.negative)

    @property
    def column_summaries(self) -> list[ColumnSummary]:
        """How the optional columns were parsed. A measure is summarized by its changes."""
        columns = [
            ("group", self.group),
            ("cluster", self.cluster),
            ("score", self.score),
            ("outcome", self.outcome),
            *self.nuisances.items(),
        ]
        return [
            ColumnSummary.from_values(name, role="", values=values)
            for name, values in columns
            if values is not None
        ]

    def find_spans(self) -> tuple[list[Span], list[Span]]:
        """Return both sides' spans: the `named` ones, or else the edited words."""
        if self.named:
            return self.named
        negative_spans = []
        positive_spans = []
        for negative_text, positive_text in zip(self.negative, self.positive, strict=True):
            negative_span, positive_span = find_edited_spans(negative_text, positive_text)
            negative_spans.append(negative_span)
            positive_spans.append(positive_span)
        return negative_spans, positive_spans


class _PairRows(NamedTuple):
    """The row numbers of each pair's two sides. They are equal where one row holds a pair."""

    negative: pd.Index
    positive: pd.Index


def read_pairs_table(spec: PairsSpec, extra_columns: tuple[str, ...] = ()) -> Table:
    """Return the used columns of a concept's table, with its `missing` and `valid_values`."""
    source = spec.texts if spec.values else spec.pairs
    table = read_table(source, [*spec.list_used_columns(), *extra_columns], spec)
    coded_columns = spec.list_coded_columns()
    return apply_missing_value_settings(table, spec.missing, spec.valid_values, coded_columns)


def read_pairs(spec: PairsSpec, extra_columns: tuple[str, ...] = ()) -> Pairs:
    """Return the validated pairs. Those with an empty side or identical sides are dropped."""
    if spec.values:
        return _read_multi_valued_pairs(spec, spec.values)
    if spec.pairs is None:
        table = _read_parallel_text_files(spec)
    else:
        table = read_pairs_table(spec, extra_columns)
    dropped = table.get_dropped_previews()
    if spec.pair_key:
        text_columns = (spec.text, spec.text)
        rows = _match_rows_by_key(table, spec, spec.pair_key)
        paired_rows = rows.negative.union(rows.positive)
        dropped["no_partner"] = table.frame.index.difference(paired_rows).tolist()
    else:
        text_columns = (spec.negative, spec.positive)
        rows = _PairRows(table.frame.index, table.frame.index)

    negative, positive = _read_side_texts(table, text_columns, rows)
    is_empty = (negative.to_numpy() == "") | (positive.to_numpy() == "")
    is_identical = (negative.to_numpy() == positive.to_numpy()) & ~is_empty
    dropped["empty_text"] = rows.negative[is_empty].tolist()
    dropped["identical"] = rows.negative[is_identical].tolist()
    is_usable = ~is_empty & ~is_identical
    rows = _PairRows(rows.negative[is_usable], rows.positive[is_usable])
    negative = negative[is_usable]
    positive = positive[is_usable]

    def read_group_ids(column: str | None) -> np.ndarray | None:
        return read_required_identifiers(table, column, rows.negative) if column else None

    def read_measure_change(columns: SideColumns) -> np.ndarray:
        negative_column, positive_column = expand_side_columns(columns)
        negative_values = _read_measure(table, negative_column, rows.negative)
        if isinstance(columns, str) and not spec.pair_key:
            return negative_values  # one column in a row that holds both sides is the change itself
        return _read_measure(table, positive_column, rows.positive) - negative_values

    def read_extra_texts(column: str) -> tuple[list[str], list[str]]:
        negative_texts, positive_texts = _read_side_texts(table, column, rows)
        return negative_texts.tolist(), positive_texts.tolist()

    named_spans = None
    if spec.span:
        negative_column, positive_column = expand_side_columns(spec.span)
        negative_spans = read_phrase_spans(table, negative_column, negative)
        positive_spans = read_phrase_spans(table, positive_column, positive)
        named_spans = (negative_spans, positive_spans)
    nuisance_columns = spec.get_nuisance_columns()
    return Pairs(
        negative=negative.tolist(),
        positive=positive.tolist(),
        rows=rows.negative.to_numpy(),
        dropped=dropped,
        group=read_group_ids(spec.group),
        cluster=read_group_ids(spec.cluster),
        score=read_measure_change(spec.score) if spec.score else None,
        nuisances={name: read_measure_change(nuisance_columns[name]) for name in nuisance_columns},
        outcome=read_measure_change(spec.outcome) if spec.outcome else None,
        named=named_spans,
        row_texts=tuple(list_row_texts(table, column) for column in dict.fromkeys(text_columns)),
        preview_indices=table.preview_indices,
        extra={column: read_extra_texts(column) for column in extra_columns},
    )


def _read_side_texts(
    table: Table, columns: SideColumns, rows: _PairRows
) -> tuple[pd.Series, pd.Series]:
    """Return the texts of the negative sides and of the positive sides, by row number."""
    negative_column, positive_column = expand_side_columns(columns)
    negative_texts = read_texts(table, negative_column).loc[rows.negative]
    positive_texts = read_texts(table, positive_column).loc[rows.positive]
    return negative_texts, positive_texts


def _read_measure(table: Table, column: str, rows: pd.Index) -> np.ndarray:
    return read_directed_answers(table, column, MEASURE_REMEDY).loc[rows].to_numpy()


def _read_parallel_text_files(spec: PairsSpec) -> Table:
    """Return a table with the lines of each file in a column that is named by its path."""
    lines_by_path = {
        path: read_text(Path(path), spec).rstrip().split("\n")
        for path in (spec.negative, spec.positive)
    }
    negative_count = len(lines_by_path[spec.negative])
    positive_count = len(lines_by_path[spec.positive])
    if negative_count != positive_count:
        raise InputError(
            f"{spec.negative} has {negative_count} lines and {spec.positive} has {positive_count}. "
            "Line i of one file must pair with line i of the other."
        )
    frame = pd.DataFrame(lines_by_path, index=range(1, negative_count + 1))
    has_text = (frame.map(str.strip) != "").any(axis=1)
    return Table(Path(spec.negative).name, frame[has_text], decimal=None)


def _match_rows_by_key(table: Table, spec: PairsSpec, key_column: str) -> _PairRows:
    """Return the rows of the negative and the positive text of each key that has both."""
    keys = read_identifiers(table, key_column)
    side_labels = read_labels(table, spec.side)

    def index_rows_by_key(side: str) -> pd.Series:
        is_on_side = side_labels == normalize_label(side)
        if not is_on_side.any():
            raise InputError(
                f"No row of {table.name} has {side!r} in column {spec.side!r}. Set `negative` "
                f"and `positive` to two of its values. "
                f"{format_suggestion(side, side_labels.unique())}"
            )
        side_keys = keys[is_on_side & (keys != "")]
        is_duplicate = side_keys.duplicated()
        if is_duplicate.any():
            row = is_duplicate.idxmax()
            raise InputError(
                f"Row {row} of {table.name} is a second {side!r} text for {key_column} "
                f"{side_keys[row]!r}. Give each pair its own key."
            )
        return pd.Series(side_keys.index, index=side_keys.to_numpy())

    negative_rows = index_rows_by_key(spec.negative)
    positive_rows = index_rows_by_key(spec.positive)
    shared_keys = negative_rows.index.intersection(positive_rows.index, sort=False)
    return _PairRows(pd.Index(negative_rows[shared_keys]), pd.Index(positive_rows[shared_keys]))


def _read_multi_valued_pairs(spec: PairsSpec, values: list[str]) -> Pairs:
    """Return undirected pairs of texts that have different `values`."""
    context_column = spec.context
    spans = None
    if spec.templates:
        context_column = "context"
        frame = fill_templates(spec.templates, values)
        table = read_table(frame, [spec.text, spec.value, context_column])
        spans = compute_value_spans(spec.templates, values)
    else:
        table = read_pairs_table(spec)
    rows = table.frame.index
    texts = read_required_texts(table, spec.text)
    codes = _read_value_codes(table, spec.value, values)
    contexts = read_required_identifiers(table, context_column, rows) if context_column else None
    first_indices, second_indices = pair_values(codes, contexts)
    named_spans = None
    if spans:
        first_spans = [spans[index] for index in first_indices]
        second_spans = [spans[index] for index in second_indices]
        named_spans = (first_spans, second_spans)
    return Pairs(
        negative=[texts[index] for index in first_indices],
        positive=[texts[index] for index in second_indices],
        rows=rows.to_numpy()[first_indices],
        dropped=table.get_dropped_previews(),
        named=named_spans,
        valued_texts=ValuedTexts(texts, codes, values, spans),
        labels=(codes[first_indices], codes[second_indices]),
        row_texts=(list_row_texts(table, spec.text),),
        preview_indices=table.preview_indices,
    )


def _read_value_codes(table: Table, column: str, values: list[str]) -> np.ndarray:
    """Return (n,) each row's index in `values`. Every value must occur."""
    labels = read_labels(table, column)
    optional_codes = labels.map({normalize_label(value): code for code, value in enumerate(values)})
    is_unknown = optional_codes.isna()
    if is_unknown.any():
        row = is_unknown.idxmax()
        raise InputError(
            f"Row {row} of {table.name} has the value {labels[row]!r}. "
            f"{format_suggestion(labels[row], values)}"
        )
    codes = optional_codes.to_numpy(int)
    for code, value in enumerate(values):
        if code not in codes:
            raise InputError(
                f"{table.name} has no text for {value!r}. Add some, or drop the value."
            )
    return codes
