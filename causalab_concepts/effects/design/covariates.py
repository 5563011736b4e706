"""Encoding of covariates as standardised numeric columns."""

import numpy as np
import pandas as pd

from causalab_concepts.effects.design.columns import TableLike
from causalab_concepts.effects.design.design import Note, NoteKind
from causalab_concepts.errors import InputError

MAX_COVARIATE_COLUMNS = 1000


def encode_covariates(
    covariates: TableLike | None, row_count: int, notes: list[Note] | None = None
) -> pd.DataFrame:
    """Return (n, p) named columns with mean 0 and SD 1. Constant columns are dropped.

    A categorical covariate becomes indicators. A numeric one with missing values is mean-imputed,
    and gets a missingness indicator. A note on each incomplete covariate is appended to `notes`.
    """
    frame = pd.DataFrame(index=range(row_count)) if covariates is None else pd.DataFrame(covariates)
    if len(frame) != row_count:
        raise InputError(
            f"`covariates` must have the outcome's {row_count} rows, got {len(frame)}."
        )
    column_names: list[str] = []
    blocks = [np.empty((row_count, 0))]
    for name, column in frame.infer_objects().items():
        is_missing = column.isna().to_numpy()
        if is_missing.any() and notes is not None:
            message = f"Covariate {name} is missing in {is_missing.sum()} rows, which are kept."
            notes.append(Note(NoteKind.MISSING_COVARIATE, message))
        if pd.api.types.is_numeric_dtype(column):
            block_names, block = _encode_numeric_column(str(name), column, is_missing)
        else:
            block_names, block = _encode_categorical_column(str(name), column, is_missing)
        column_names += block_names
        blocks.append(block)
    matrix = np.hstack(blocks, dtype=float)
    is_varying = np.ptp(matrix, axis=0) > 0
    matrix = matrix[:, is_varying]
    standardized = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
    return pd.DataFrame(standardized, columns=np.array(column_names)[is_varying])


def _encode_numeric_column(
    name: str, column: pd.Series, is_missing: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """Return the names and (n, 2) values of the imputed column and its missingness indicator."""
    values = column.to_numpy(float, na_value=0)
    is_infinite = np.isinf(values)
    if is_infinite.any():
        raise InputError(
            f"Covariate {name} has an infinite value in row {is_infinite.argmax()}. Correct it, "
            "or leave it empty."
        )
    observed_mean = 0 if is_missing.all() else values[~is_missing].mean()
    imputed = np.where(is_missing, observed_mean, values)
    return [name, f"{name} is missing"], np.column_stack([imputed, is_missing])


def _encode_categorical_column(
    name: str, column: pd.Series, is_missing: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """Return the names and values of an indicator for each level but the reference level.

    The missing values are the reference level if there are any, and otherwise the first level is.
    """
    codes, levels = pd.factorize(column.astype(str).mask(is_missing), sort=True)
    max_level_count = min(MAX_COVARIATE_COLUMNS, len(column) // 3)
    if len(levels) > max_level_count:
        raise InputError(
            f"Covariate {name} has {len(levels)} different labels in {len(column)} rows, too many "
            f"to adjust for (the limit is {max_level_count}). Group them, turn them into numbers, "
            "or use it as `fixed_effects`."
        )
    indicator_codes = np.unique(codes)[1:]
    indicator_names = [f"{name}: {level}" for level in levels[indicator_codes]]
    return indicator_names, codes[:, None] == indicator_codes
