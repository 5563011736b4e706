"""One Gram matrix for each fold, accumulated from rows that may not fit in memory."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import blas

from causalab_concepts.core.chunking import iter_row_chunks, release_mapped_pages
from causalab_concepts.effects.algebra import (
    estimate_centroid,
    multiply_matrices,
    symmetrize_triangle,
)
from causalab_concepts.effects.design.design import Design


class LazyDataMatrix:
    """The matrix (1, X, H, targets), whose rows are built only when they are needed.

    Attributes:
        folds: (n,) fold indices.
        unpenalized_count: The number of leading columns: the intercept and the covariates X.
        penalized_columns: The columns of the activations H.
        target_count: The number of trailing columns, which are to be residualised.
    """

    def __init__(
        self, activations: np.ndarray, targets: np.ndarray, design: Design, folds: np.ndarray
    ) -> None:
        self.design = design
        self.folds = folds
        self.unpenalized_count = 1 + design.covariates.shape[1]
        self.target_count = targets.shape[1]
        first_target_column = self.unpenalized_count + activations.shape[1]
        self.penalized_columns = slice(self.unpenalized_count, first_target_column)
        self.column_count = first_target_column + self.target_count
        self._activations = activations
        self._origin = estimate_centroid(activations)
        self._centered_targets = design.center_columns(targets)

    def build_rows(self, row_indices: np.ndarray) -> np.ndarray:
        """Return these rows of the matrix, in float64."""
        block = np.empty((len(row_indices), self.column_count))
        block[:, 0] = 1
        block[:, 1 : self.unpenalized_count] = self.design.covariates[row_indices]
        activation_block = block[:, self.penalized_columns]
        np.subtract(self._activations[row_indices], self._origin, out=activation_block)
        block[:, self.penalized_columns.stop :] = self._centered_targets[row_indices]
        release_mapped_pages(self._activations)
        return block

    def apply_fold_maps(
        self, fold_maps: Sequence[np.ndarray], row_indices: np.ndarray | None = None
    ) -> np.ndarray:
        """Return (rows, ...) each row times the (columns, ...) linear map of its fold.

        `row_indices` defaults to all the rows.
        """
        if row_indices is None:
            row_indices = np.arange(len(self.folds))
        result = np.empty((len(row_indices), fold_maps[0][0].size))
        for fold, fold_map in enumerate(fold_maps):
            positions = np.flatnonzero(self.folds[row_indices] == fold)
            for chunk in iter_row_chunks(len(positions), self.column_count):
                block = self.build_rows(row_indices[positions[chunk]])
                result[positions[chunk]] = multiply_matrices(
                    block, fold_map.reshape(self.column_count, -1)
                )
        return result.reshape(len(row_indices), *fold_maps[0].shape[1:])


class FoldGrams:
    """The weighted Gram matrix of a data matrix in each fold (`by_fold`), and their `total`."""

    def __init__(self, matrix: LazyDataMatrix) -> None:
        self.matrix = matrix
        self.by_fold = []
        for fold in range(matrix.folds.max() + 1):
            self.by_fold.append(self._accumulate_gram(np.flatnonzero(matrix.folds == fold)))
        self.total = sum(self.by_fold[1:], self.by_fold[0])

    def _accumulate_gram(self, row_indices: np.ndarray) -> np.ndarray:
        design = self.matrix.design
        column_count = self.matrix.column_count
        upper_triangle = np.zeros((column_count, column_count), order="F")
        for chunk in iter_row_chunks(len(row_indices), column_count):
            block = self.matrix.build_rows(row_indices[chunk])
            if design.is_weighted:
                block *= np.sqrt(design.weights[row_indices[chunk], None])
            upper_triangle = blas.dsyrk(1.0, block.T, 1.0, upper_triangle, overwrite_c=1)
        return symmetrize_triangle(upper_triangle)

    def compute_activation_covariance(self) -> np.ndarray:
        """Return the (d, d) weighted covariance of H."""
        columns = self.matrix.penalized_columns
        total_weight = self.total[0, 0]
        sums = self.total[0, columns]
        return (self.total[columns, columns] - np.outer(sums, sums / total_weight)) / total_weight
