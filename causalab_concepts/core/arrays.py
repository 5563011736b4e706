"""Conversion and validation of the arrays that users pass."""

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.chunking import stream_row_chunks
from causalab_concepts.errors import InputError


def convert_to_numpy(values: ArrayLike) -> np.ndarray:
    """Return `values` as a plain NumPy array. It may be a torch tensor on any device."""
    if not hasattr(values, "detach"):
        return np.asarray(values)
    tensor = values.detach().cpu()
    if tensor.element_size() < 4:  # NumPy lacks some of the narrow dtypes, such as bfloat16
        tensor = tensor.float()
    return np.asarray(tensor)


def validate_matrix(values: ArrayLike, name: str) -> np.ndarray:
    """Return `values` as a plain, finite (n, d) float array, without a copy if it already is one.

    `name` identifies the argument in error messages.
    """
    try:
        matrix = convert_to_numpy(values)
        if matrix.dtype not in (np.float32, np.float64):
            matrix = matrix.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from error
    if matrix.ndim != 2:
        raise InputError(f"{name} must have shape (rows, dimensions), got {matrix.shape}.")
    for rows in stream_row_chunks(matrix):
        is_finite = np.isfinite(matrix[rows]).all(axis=1)
        if not is_finite.all():
            raise InputError(
                f"{name} has a missing or infinite value in row {rows.start + is_finite.argmin()}. "
                "Remove that row or fill it in."
            )
    return matrix
