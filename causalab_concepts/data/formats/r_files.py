"""Data frames in R's .rds and .RData files. What haven declares missing is missing."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalab_concepts.data.formats.file_options import FileOptions, build_encoding_error
from causalab_concepts.data.formats.stata_spss import ValueLabels
from causalab_concepts.data.normalization import normalize_name
from causalab_concepts.errors import InputError, format_suggestion

R_SUFFIXES = (".rds", ".rdata", ".rda")


@dataclass(frozen=True)
class _LabelledColumn:
    values: Any
    labels: ValueLabels


def _convert_haven_column(values: Any, attributes: Mapping[str, Any]) -> _LabelledColumn:
    """Convert a column that R's haven read from Stata or SPSS."""
    column = pd.Series(values)
    is_missing = column.isin(np.asarray(attributes.get("na_values", [])))
    if "na_range" in attributes:
        is_missing |= column.between(*attributes["na_range"])
    labels = {}
    named_codes = attributes.get("labels")
    if named_codes is not None:
        labels = dict(zip(named_codes.values.tolist(), named_codes.dim_0.values, strict=True))
    return _LabelledColumn(column.mask(is_missing).array, labels)


def _convert_data_frame(columns: Mapping[str, Any], _: Any) -> pd.DataFrame:
    """Convert a data frame, without its columns of lists or matrices."""
    arrays = {str(name): getattr(column, "values", column) for name, column in columns.items()}
    vectors = {name: array for name, array in arrays.items() if getattr(array, "ndim", 0) == 1}
    frame = pd.DataFrame(vectors)
    frame.attrs["labels"] = {
        str(name): column.labels
        for name, column in columns.items()
        if isinstance(column, _LabelledColumn)
    }
    return frame


def _convert_integer64(bits: np.ndarray, _: Any) -> pd.Series:
    integers = bits.view(np.int64)
    return pd.Series(pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min))


def _read_r_objects(path: Path, options: FileOptions) -> Any:
    import rdata  # slow to import

    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": _convert_data_frame,
        "haven_labelled": _convert_haven_column,
        "Date": lambda days, _: pd.to_datetime(pd.Series(days), unit="D"),
        "POSIXct": lambda seconds, _: pd.to_datetime(pd.Series(seconds), unit="s"),
        "integer64": _convert_integer64,
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing constructor|Unknown file type|Wrong extension")
        warnings.filterwarnings("error", "Exception while decoding")
        parsed = rdata.parser.parse_file(path)
        # This applies to unmarked strings. Only format version 3 records their encoding.
        encoding = options.explicit_encoding or parsed.extra.encoding or "utf-8"
        try:
            return rdata.conversion.convert(parsed, constructors, default_encoding=encoding)
        except UserWarning as error:
            raise build_encoding_error(path.name, encoding, error.__context__, options) from error


def read_r_frame(
    path: Path, options: FileOptions
) -> tuple[pd.DataFrame, Mapping[str, ValueLabels]]:
    """Return the data frame that `options.sheet` names, and the value labels of its columns."""
    content = _read_r_objects(path, options)
    objects = content if isinstance(content, dict) else {path.stem: content}
    frames = {str(name): item for name, item in objects.items() if isinstance(item, pd.DataFrame)}
    if not frames:
        raise InputError(f"{path.name} holds no data frame.")
    names = [
        name for name in frames if normalize_name(options.sheet or name) == normalize_name(name)
    ]
    if options.sheet in frames:
        names = [options.sheet]
    if len(names) != 1:
        raise InputError(
            f"Choose a data frame of {path.name} with `{options.setting_prefix}sheet`. "
            + format_suggestion(options.sheet or "", frames)
        )
    frame = frames[names[0]]
    return frame, frame.attrs.pop("labels")
