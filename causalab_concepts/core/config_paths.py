"""Pydantic field types for the paths in a study file, which are relative to its directory."""

import os
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import BeforeValidator, PlainSerializer, PlainValidator, ValidationInfo

BASE_DIRECTORY_KEY = "base_directory"  # in pydantic's validation context


def resolve_location(value: object, info: ValidationInfo) -> Path | pd.DataFrame:
    """Return a DataFrame unchanged, or a path joined to the context's base directory."""
    if isinstance(value, pd.DataFrame):
        return value
    if not isinstance(value, str | Path):
        raise ValueError("must be the path of a file")
    context = info.context or {}
    base_directory = Path(context.get(BASE_DIRECTORY_KEY, "."))
    # Path.expanduser fails on a name such as ~old.csv.
    return base_directory / os.path.expanduser(value)  # noqa: PTH111


def _get_location_name(location: Path | pd.DataFrame) -> str:
    """Return the name under which results record `location`, with no directory of the user's."""
    return "DataFrame" if isinstance(location, pd.DataFrame) else Path(location).name


def _resolve_path_list(value: object, info: ValidationInfo) -> list[Path]:
    paths = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(path, str | Path) for path in paths):
        raise ValueError("must be the path of a file, or a list of them")
    return [Path(resolve_location(path, info)) for path in paths]


# The path of a file, or a DataFrame in its place.
PathOrDataFrame = Annotated[
    Any,
    PlainValidator(resolve_location),
    PlainSerializer(_get_location_name),
]
# One path or several.
PathList = Annotated[list[Path], BeforeValidator(_resolve_path_list)]
