"""The part of a concept's files that may be shared: its usable pairs and their embeddings.

The user's files are never copied, because they may hold observations too.
"""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from causalab_concepts.data.observations import Observations
from causalab_concepts.data.pairs import Pairs, read_pairs_table
from causalab_concepts.data.pairs_spec import PairsSpec
from causalab_concepts.data.parsing import text_cells
from causalab_concepts.data.parsing.identifiers import read_identifiers
from causalab_concepts.data.parsing.numeric_cells import read_numbers
from causalab_concepts.data.tables import Table
from causalab_concepts.effects.analysis import to_json_records
from causalab_concepts.sources.precomputed import PrecomputedSource
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.inputs import Inputs

ROW_COLUMN = "row in the original file"


@dataclass(frozen=True)
class PairTable:
    """A concept's usable rows in its used columns, and the `settings` that read them back.

    `location_key` is the key of the concept's section that names the table. `paired_texts` are the
    sides of the pairs that the user wrote; a concept with `values` has none.
    """

    frame: pd.DataFrame
    location_key: str
    settings: dict[str, Any]
    paired_texts: frozenset[str]

    def to_json_lines(self) -> bytes:
        """Return one JSON object a row. Unlike CSV, this preserves every text exactly."""
        lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in to_json_records(self.frame)]
        return "".join(lines).encode()


def _select_paired_rows(table: Table, spec: PairsSpec, pairs: Pairs) -> pd.Index:
    """Return the row numbers of `table` that hold a side of a usable pair."""
    if not spec.pair_key and not spec.values:
        return pd.Index(pairs.rows)
    dropped_rows = list(chain.from_iterable(pairs.dropped.values()))
    rows = table.frame.index.difference(dropped_rows)
    if not spec.pair_key:
        return rows
    # `pairs.rows` and `pairs.dropped` list a pair by its negative row alone.
    keys = read_identifiers(table, spec.pair_key)
    return rows[keys[rows].isin(keys[pairs.rows])]


def build_pair_table(spec: PairsSpec, pairs: Pairs, extra_columns: Sequence[str]) -> PairTable:
    """Return the table of `pairs`, which were read with `spec` and `extra_columns`."""
    settings: dict[str, Any] = {"sheet": None, "encoding": "utf-8", "decimal": None}
    location_key = "texts" if spec.values else "pairs"
    source = getattr(spec, location_key)
    paired_texts = frozenset(() if spec.values else pairs.negative + pairs.positive)
    if source is None:
        sides = {ROW_COLUMN: pairs.rows, "negative": pairs.negative, "positive": pairs.positive}
        settings |= {"negative": "negative", "positive": "positive"}
        return PairTable(pd.DataFrame(sides), location_key, settings, paired_texts)
    table = read_pairs_table(spec, tuple(extra_columns))
    if spec.list_coded_columns():  # missing-value codes are already null in the archived table
        settings |= {"missing": [], "valid_values": None}
    rows = _select_paired_rows(table, spec, pairs)
    frame = pd.DataFrame({ROW_COLUMN: rows}, index=rows)
    for name in table.frame:
        read_column = read_numbers if name in spec.list_numeric_columns() else text_cells.read_texts
        frame[name] = read_column(table, name)[rows]
    return PairTable(frame, location_key, settings, paired_texts)


def _copies_column(columns: pd.DataFrame, observed: pd.Series) -> bool:
    """Return whether one of `columns` equals `observed` in the row numbers that both have."""
    rows = columns.index.intersection(observed.dropna().index)
    if rows.empty:
        return False
    return bool(columns.loc[rows].eq(observed[rows], axis="index").all().any())


def _copies_outcome(table: PairTable, observations: Observations, rows: pd.Index) -> bool:
    """Return whether a column of `table` holds an outcome of `rows`, as numbers or as texts."""
    cells = table.frame.drop(columns=ROW_COLUMN)
    numbers = cells.apply(pd.to_numeric, errors="coerce")
    for name, parsed_outcomes in observations.outcomes.items():
        texts = text_cells.read_texts(observations.table, str(name))[rows]
        # The raw numbers include the rows that the analysis dropped.
        raw_numbers = pd.to_numeric(observations.table.frame[name], errors="coerce")
        if (
            _copies_column(cells, texts[texts != ""])
            or _copies_column(numbers, raw_numbers[rows])
            or _copies_column(numbers, parsed_outcomes.reindex(rows))
        ):
            return True
    return False


def discloses_observations(table: PairTable, config: StudyConfig, inputs: Inputs) -> bool:
    """Return whether `table` holds the text or the outcome of an unpaired observation.

    That happens where, for example, `cluster` names the text that both sides are edits of.
    """
    private_texts = set(inputs.steering_texts)
    if config.data and inputs.observations:
        data = inputs.observations.table
        observed_texts = text_cells.read_texts(data, config.data.text)
        private_texts.update(observed_texts)
        is_unpaired = ~observed_texts.isin(table.paired_texts)
        if _copies_outcome(table, inputs.observations, observed_texts.index[is_unpaired]):
            return True
    private_texts -= {"", *table.paired_texts}
    return bool(table.frame.isin(private_texts).any(axis=None))


def serialize_pair_embeddings(pairs: Pairs, embeddings: PrecomputedSource) -> bytes:
    """Return a Parquet file with the `text` and the `vector` of each distinct text of `pairs`."""
    all_texts = pairs.valued_texts.texts if pairs.valued_texts else pairs.negative + pairs.positive
    texts = list(dict.fromkeys(all_texts))
    vectors = embeddings.get_vectors(texts)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    content = io.BytesIO()
    parquet.write_table(pa.table({"text": texts, "vector": column}), content)
    return content.getvalue()
