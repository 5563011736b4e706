"""The directories that a table's paths of images or sounds are relative to."""

from pathlib import Path

import pandas as pd

from causalab_concepts.data.pairs_spec import PairsSpec
from causalab_concepts.study.config import StudyConfig


def _get_table_directory(table: Path | pd.DataFrame) -> Path:
    """Return the directory of a file, or the working directory for a DataFrame."""
    return table.parent if isinstance(table, Path) else Path()


def _get_pairs_directory(spec: PairsSpec) -> Path:
    if spec.pairs is not None:
        return _get_table_directory(spec.pairs)
    if spec.texts is not None:
        return _get_table_directory(spec.texts)
    return Path(spec.negative).parent


def get_media_directories(config: StudyConfig) -> dict[str | None, Path]:
    """Return the directory of each table: by concept, and under None for the observations."""
    directories: dict[str | None, Path] = {}
    for concept, spec in config.pair_specs.items():
        directories[concept] = _get_pairs_directory(spec)
    if config.data:
        directories[None] = _get_table_directory(config.data.path)
    return directories
