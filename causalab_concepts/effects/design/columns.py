"""Validation and conversion of the arguments that have one value for each row."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalab_concepts.core.grouping import encode_labels
from causalab_concepts.errors import InputError

# One column, a matrix, a list of columns, or columns by name.
type TableLike = ArrayLike | pd.DataFrame | Mapping[str, ArrayLike]


def to_finite_vector(values: ArrayLike, name: str, row_count: int | None = None) -> np.ndarray:
    """Return (n,) or (n, 1) `values` as finite (n,) floats. Errors call the argument `name`."""
    try:
        vector = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}. Recode it.") from error
    if vector.shape[1:] == (1,):
        vector = vector[:, 0]
    if row_count and vector.shape != (row_count,):
        raise InputError(
            f"{name} must have one value for each of {row_count} rows, got shape {vector.shape}."
        )
    if vector.ndim != 1:
        raise InputError(f"{name} must have one value for each row, got shape {vector.shape}.")
    is_finite = np.isfinite(vector)
    if not is_finite.all():
        raise InputError(f"{name} is missing in row {is_finite.argmin()}. Remove such rows.")
    return vector


def read_weights(weights: ArrayLike | None, row_count: int) -> np.ndarray:
    """Return (n,) validated positive weights, which are all 1 if `weights` is None."""
    if weights is None:
        return np.ones(row_count)
    row_weights = to_finite_vector(weights, "`weights`", row_count)
    is_invalid = row_weights <= 0
    if is_invalid.any():
        row = is_invalid.argmax()
        raise InputError(
            f"`weights` is {row_weights[row]:g} in row {row}, which is not positive. Remove that "
            "row."
        )
    return row_weights


def require_aligned_indexes(**arguments: object) -> None:
    """Refuse pandas arguments whose indexes differ, since rows are joined by position."""
    indexes = {}
    for name, argument in arguments.items():
        if isinstance(argument, pd.Series | pd.DataFrame):
            indexes[name] = argument.index
    for first_name, second_name in pairwise(indexes):
        first_index = indexes[first_name]
        second_index = indexes[second_name]
        if len(first_index) == len(second_index) and not first_index.equals(second_index):
            raise InputError(
                f"`{first_name}` and `{second_name}` have different indexes, so their rows may not "
                "match. Align them, or pass arrays to join them by position."
            )


def get_column_name(column: object, default: str) -> str:
    """Return the name of a pandas Series, or `default` for a column that has none."""
    return str(getattr(column, "name", None) or default)


def encode_factors(
    labels: TableLike | None, row_count: int, parameter_name: str
) -> dict[str, np.ndarray]:
    """Return (n,) integer codes by name, from a column of labels or a table or list of them."""
    if labels is None:
        return {}
    columns = _name_label_columns(labels, row_count, parameter_name)
    require_aligned_indexes(**columns)
    return {name: encode_labels(column, row_count, name)[0] for name, column in columns.items()}


def _name_label_columns(labels: Any, row_count: int, parameter_name: str) -> dict[str, Any]:
    """Return the columns of `labels` by name. Unnamed columns are named after the parameter."""
    if isinstance(labels, Mapping | pd.DataFrame):
        return {str(name): column for name, column in labels.items()}
    if isinstance(labels, np.ndarray) and labels.ndim == 2:
        columns = list(labels.T)
    elif _is_column_list(labels, row_count):
        columns = labels
    else:
        return {get_column_name(labels, parameter_name): labels}
    return {
        get_column_name(column, f"{parameter_name} {number}"): column
        for number, column in enumerate(columns, 1)
    }


def _is_column_list(labels: object, row_count: int) -> bool:
    if not isinstance(labels, list | tuple) or len(labels) == row_count:
        return False
    return all(np.ndim(column) > 0 for column in labels)
