"""Tables with one JSON object on each line."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from causalab_concepts.data.formats import qualtrics
from causalab_concepts.data.formats.file_options import FileOptions
from causalab_concepts.data.formats.text_files import open_lines
from causalab_concepts.data.normalization import normalize_name
from causalab_concepts.errors import InputError

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")


def read_json_lines(path: Path, columns: Sequence[str], options: FileOptions) -> pd.DataFrame:
    """Return a frame of the records. All but the first keep only required keys, to save memory."""
    required_names = {*map(normalize_name, columns), *qualtrics.METADATA_NAMES}

    @cache
    def is_required_key(key: str) -> bool:
        return not columns or normalize_name(key) in required_names

    records: list[dict[str, Any]] = []
    with open_lines(path, options) as lines:
        for line_number, line in enumerate(lines, 1):
            try:
                record = json.loads(line) if line.strip() else {}
            except ValueError, RecursionError:
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"Line {line_number} of {path.name} is not a JSON object. Write one on each "
                    "line."
                )
            if records:
                record = {key: value for key, value in record.items() if is_required_key(key)}
            records.append(record)
    if not any(records):
        raise InputError(f"{path.name} is empty.")
    return pd.DataFrame(records, dtype=object)
