"""Tables in Parquet files."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from pyarrow import parquet

from causalab_concepts.data.formats import qualtrics
from causalab_concepts.data.formats.headers import select_stored_columns

PARQUET_SUFFIXES = (".parquet", ".pq")


def read_parquet(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """Return a frame with at least `columns`, and those that mark survey previews."""
    names = select_stored_columns(parquet.read_schema(path).names, columns, path.name)
    arrow_table = parquet.read_table(path, columns=names)
    first_records = arrow_table[: qualtrics.MAX_EXTRA_HEADERS].to_pylist()
    first_rows = [list(record.values()) for record in first_records]
    if qualtrics.detect_export(names, first_rows).extra_header_count:
        # Only the extra header rows identify the status column.
        arrow_table = parquet.read_table(path)
    # By default, integers beside a null become floats, which merges IDs above 2^53.
    return arrow_table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
