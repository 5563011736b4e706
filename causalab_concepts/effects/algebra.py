"""Products and linear solves of large matrices.

The order of the floating-point operations here must not change: feature selection is discrete, so
it amplifies a difference in rounding.
"""

from collections.abc import Callable, Sequence
from typing import Literal, cast

import numpy as np
from scipy.linalg import blas, lapack

MAX_CENTROID_ROWS = 256

type BlasRoutine = Callable[..., np.ndarray]


def _as_fortran_operand(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return a view of `matrix` that BLAS reads without a copy, and whether it is transposed."""
    if matrix.flags.f_contiguous:
        return matrix, False
    return matrix.T, True


def multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left @ right`, computed by SciPy's BLAS.

    NumPy bundles a second BLAS, whose idle threads compete with those of SciPy's LAPACK. On two
    cores, a fit is 1.25 to 2.5 times as fast with this function as with `@`.
    """
    if left.size == 0 or right.size == 0:
        return left @ right
    left_operand, transpose_left = _as_fortran_operand(left)
    right_operand, transpose_right = _as_fortran_operand(right)
    operands = (left_operand, right_operand)
    if right.shape[1] == 1:  # gemm would first copy the whole of `left`
        gemv = cast(BlasRoutine, blas.get_blas_funcs("gemv", operands))
        return gemv(1.0, left_operand, right[:, 0], trans=transpose_left)[:, None]
    gemm = cast(BlasRoutine, blas.get_blas_funcs("gemm", operands))
    return gemm(1.0, left_operand, right_operand, trans_a=transpose_left, trans_b=transpose_right)


def compute_gram_matrix(columns: np.ndarray) -> np.ndarray:
    """Return `columns.T @ columns` in float64, at half the cost of `multiply_matrices`."""
    operand, is_transposed = _as_fortran_operand(columns)
    return symmetrize_triangle(blas.dsyrk(1.0, operand, trans=not is_transposed))


def symmetrize_triangle(triangle: np.ndarray) -> np.ndarray:
    """Return the symmetric matrix that has the given upper or lower `triangle`."""
    matrix = triangle + triangle.T
    matrix.flat[:: len(matrix) + 1] /= 2
    return matrix


def estimate_centroid(activations: np.ndarray) -> np.ndarray:
    """Return the (d,) mean of evenly spaced rows of (n, d) `activations`.

    Subtracting it prevents catastrophic cancellation in sums of squares.
    """
    stride = len(activations) // MAX_CENTROID_ROWS + 1
    return activations[::stride].mean(axis=0, dtype=np.float64)


class ShiftedSolver:
    """Solves (G + λI) x = b for many λ after one reduction of G to tridiagonal form.

    That reduction costs a quarter of an eigendecomposition. It overwrites `gram`.
    """

    def __init__(self, gram: np.ndarray) -> None:
        if len(gram) == 1:  # LAPACK needs an off-diagonal
            gram = np.pad(gram, (0, 1))
        reduced, diagonal, off_diagonal, reflector_scales, _ = lapack.dsytrd(
            gram.T, lower=1, lwork=32 * len(gram), overwrite_a=1
        )
        self.diagonal = diagonal
        self.off_diagonal = off_diagonal
        self.reflector_scales = reflector_scales
        self.reflectors = np.asfortranarray(reduced[1:, :-1])

    def _apply_reflectors(self, vectors: np.ndarray, transpose: Literal["N", "T"]) -> np.ndarray:
        """Return Q `vectors` ("N") or Qᵀ `vectors` ("T"), where QᵀGQ is tridiagonal."""
        workspace_size = 64 * vectors.shape[1] + 8192
        reflected, _, _ = lapack.dormqr(
            "L", transpose, self.reflectors, self.reflector_scales, vectors[1:], workspace_size
        )
        return np.vstack([vectors[:1], reflected])

    def __call__(self, right_side: np.ndarray, shifts: Sequence[float] | np.ndarray) -> np.ndarray:
        """Return the (shifts, d, q) solutions for a (d, q) `right_side`."""
        dimension = len(right_side)
        padding = len(self.diagonal) - dimension
        rotated = self._apply_reflectors(np.pad(right_side, ((0, padding), (0, 0))), "T")
        rotated_solutions = []
        for shift in shifts:
            _, _, solution, _ = lapack.dptsv(self.diagonal + shift, self.off_diagonal, rotated)
            rotated_solutions.append(solution)
        solutions = self._apply_reflectors(np.hstack(rotated_solutions), "N")[:dimension]
        return solutions.reshape(dimension, len(shifts), -1).transpose(1, 0, 2)


def compute_least_squares_operator(
    regressors: np.ndarray, weights: np.ndarray, tolerance: float = 1e-15
) -> np.ndarray:
    """Return the (p, n) matrix that maps an outcome to its weighted least-squares coefficients.

    Singular values of the (n, p) `regressors` below `tolerance` times the largest are dropped.
    """
    has_weight = weights > 0
    sqrt_weights = np.sqrt(weights[has_weight])
    weighted_regressors = regressors[has_weight] * sqrt_weights[:, None]
    operator = np.zeros(regressors.shape[::-1])
    operator[:, has_weight] = np.linalg.pinv(weighted_regressors, tolerance) * sqrt_weights
    return operator


def compute_barycentric_coordinates(moderators: np.ndarray) -> np.ndarray:
    """Return the (n, 1 + j) coordinates of (n, j) `moderators` on the unit simplex's vertices.

    At the first vertex every moderator is 0. At each other vertex one moderator is 1.
    """
    return np.column_stack([1 - moderators.sum(axis=1), moderators])
