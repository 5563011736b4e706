"""Linear algebra of subspaces."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from causalab_concepts.core.chunking import stream_row_chunks
from causalab_concepts.errors import InputError

# For a larger Gram matrix, Lanczos iteration is faster than a full eigendecomposition.
MAX_DENSE_GRAM_SIZE = 96
# Relative to the largest eigenvalue. The float32 rounding of activations lies below it.
RANK_TOLERANCE = 1e-10


def compute_spectrum(rows: np.ndarray) -> np.ndarray:
    """Return the eigenvalues of the uncentred second moment of the (n, d) rows, largest first."""
    is_wide = len(rows) < rows.shape[1]
    gram = rows @ rows.T if is_wide else rows.T @ rows
    eigenvalues = np.linalg.eigvalsh(gram)[::-1]
    return np.maximum(eigenvalues, 0) / len(rows)


def compute_numerical_rank(eigenvalues: np.ndarray) -> int:
    """Return the number of `eigenvalues`, sorted largest first, that exceed rounding error."""
    return int((eigenvalues > RANK_TOLERANCE * eigenvalues[0]).sum())


def has_full_column_rank(matrix: np.ndarray) -> bool:
    return compute_numerical_rank(compute_spectrum(matrix.T)) == matrix.shape[1]


def _compute_gram_eigenvectors(matrix: np.ndarray, k: int) -> np.ndarray:
    """Return up to k leading eigenvectors of `matrix @ matrix.T` as columns, largest first."""
    size = len(matrix)
    if size <= max(MAX_DENSE_GRAM_SIZE, 10 * k) or not matrix.any():
        _, eigenvectors = np.linalg.eigh(matrix @ matrix.T)
    else:
        gram = LinearOperator(
            (size, size), lambda vector: matrix @ (vector @ matrix), dtype=matrix.dtype
        )
        start_vector = np.random.default_rng(0).normal(size=size)
        _, eigenvectors = eigsh(gram, k, v0=start_vector, ncv=2 * k + 8, tol=1e-9)
    return eigenvectors[:, ::-1][:, :k]


def compute_principal_axes(rows: np.ndarray, k: int) -> np.ndarray:
    """Return the (d, k) leading eigenvectors of the uncentred second moment of the (n, d) rows."""
    if len(rows) < rows.shape[1]:
        axes = rows.T @ _compute_gram_eigenvectors(rows, k)
    else:
        axes = _compute_gram_eigenvectors(rows.T, k)
    missing_axis_count = k - axes.shape[1]
    return orthonormalize_columns(np.pad(axes, ((0, 0), (0, missing_axis_count))))


def orthonormalize_columns(axes: np.ndarray) -> np.ndarray:
    """Return the Gram-Schmidt orthonormalisation of the (d, k) `axes`, which keeps their signs."""
    q, r = np.linalg.qr(axes)
    return q * np.where(np.diag(r) < 0, -1, 1)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return each row divided by its Euclidean norm. A zero row stays zero."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)


def compute_principal_cosines(first_basis: np.ndarray, second_basis: np.ndarray) -> np.ndarray:
    """Return the cosines of the principal angles between orthonormal bases, largest first.

    Each basis has shape (..., d, k), where the leading axes are a batch.
    """
    cross_product = np.swapaxes(first_basis, -1, -2) @ second_basis
    return np.minimum(np.linalg.svd(cross_product, compute_uv=False), 1)


def align_basis(basis: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the rotation of the (..., d, k) `basis` nearest to `reference` (Procrustes)."""
    left_vectors, _, right_vectors = np.linalg.svd(np.swapaxes(basis, -1, -2) @ reference)
    rotation = left_vectors @ right_vectors
    return basis @ rotation


def compute_dual_basis(basis: np.ndarray) -> np.ndarray:
    """Return U (UᵀU)⁻¹, which maps activations to oblique coordinates. It is U if UᵀU = I."""
    gram = np.swapaxes(basis, -1, -2) @ basis
    return basis @ np.linalg.inv(gram)


def concatenate_bases(bases: dict[str, np.ndarray]) -> np.ndarray:
    """Return the (d, K) columns of all the concepts' bases, which must be linearly independent."""
    joint_basis = np.hstack(list(bases.values()))
    if not has_full_column_rank(joint_basis):
        raise InputError(
            f"The subspaces of {', '.join(bases)} share an axis, so their effects are not "
            "separately identified. Keep one of the concepts that coincide."
        )
    return joint_basis


def compute_coordinates(activations: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the (n, k) coordinates Z = H U (UᵀU)⁻¹ in float64, without a float64 copy of H."""
    dual_basis = compute_dual_basis(basis)
    coordinates = np.empty((len(activations), basis.shape[1]))
    for rows in stream_row_chunks(activations):
        coordinates[rows] = activations[rows] @ dual_basis
    return coordinates


def compute_coordinates_and_residual(
    activations: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, k) coordinates Z and the (n, d) residual R = H − Z Uᵀ."""
    coordinates = compute_coordinates(activations, basis)
    return coordinates, activations - coordinates @ basis.T
