"""Batches of rows that fit in memory, with their covariates and fixed effects partialled out."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg import eigh

from causalab_concepts.core.grouping import renumber_codes, sum_by_group
from causalab_concepts.effects.algebra import compute_gram_matrix, multiply_matrices
from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.riesz.feature_block import FeatureBlock
from causalab_concepts.effects.riesz.features import build_spline_basis, find_continuous_columns


class Batch:
    """n rows of a design. Least squares on residualised columns is the design's own regression.

    The covariates are partialled out of all n rows at once, since a fold may lack a rare level.

    Attributes:
        row_indices: (n,) the rows' indices in the design.
        weight_fraction: The batch's fraction of the design's sampling weight.
        sqrt_weights: (n, 1) the square roots of the sampling weights, whose mean is 1.
        text_codes: (n,) equal for identical texts.
        covariate_basis: (n, r) an orthonormal basis of the covariates and their splines.
        leverage: (n,) each row's leverage on that basis.
        effective_row_count: The residual degrees of freedom, at most the distinct texts less 1.
    """

    def __init__(self, design: Design, row_indices: np.ndarray) -> None:
        weights = design.weights[row_indices]
        self.row_indices = row_indices
        self.weight_fraction = weights.sum() / len(design)
        self.sqrt_weights = np.sqrt(weights / weights.mean())[:, None]
        self.text_codes = renumber_codes(design.text_codes[row_indices])
        self.covariates = design.covariates[row_indices]
        self.fixed_effects = (
            design.absorbed_effects.select_rows(row_indices) if design.absorbed_effects else None
        )

        self.covariate_basis = np.empty((len(self), 0))  # `residualize` reads it while it is built
        if self.covariates.size:
            self.covariate_basis = self._build_covariate_basis()
        leverage = (self.covariate_basis**2).sum(axis=1)
        self.leverage = np.minimum(leverage, CONSTANTS.max_covariate_leverage)

        intercept_count = self.fixed_effects.rank if self.fixed_effects else 1
        residual_df = len(self) - intercept_count - self.covariate_basis.shape[1]
        self.effective_row_count = int(min(residual_df, self.text_codes.max()))

    def __len__(self) -> int:
        return len(self.row_indices)

    def _build_covariate_basis(self) -> np.ndarray:
        max_spline_count = len(self) // CONSTANTS.rows_per_covariate_spline
        continuous = self.covariates[:, find_continuous_columns(self.covariates)]
        splines = [build_spline_basis(column) for column in continuous[:, :max_spline_count].T]
        controls = self.residualize(np.hstack([self.covariates, *splines]))
        eigenvalues, eigenvectors = eigh(compute_gram_matrix(controls))
        is_nonzero = eigenvalues > CONSTANTS.covariate_rank_tolerance * len(self)
        whitener = eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])
        return multiply_matrices(controls, whitener)

    def average_within_texts(self, scaled_columns: np.ndarray) -> np.ndarray:
        """Return each row's weighted mean over the rows with its text.

        Both the (n, q) input and the result are scaled by `sqrt_weights`.
        """
        codes = self.text_codes
        text_norms = np.sqrt(sum_by_group(codes, self.sqrt_weights**2))
        unit_indicators = self.sqrt_weights / text_norms[codes]
        return unit_indicators * sum_by_group(codes, scaled_columns * unit_indicators)[codes]

    def residualize(self, columns: np.ndarray) -> np.ndarray:
        """Return (n, q) `columns` times `sqrt_weights`, less their fit on the controls.

        The controls are the intercept or the absorbed fixed effects, and `covariate_basis`.
        """
        sqrt_weights = self.sqrt_weights
        residuals = columns * sqrt_weights
        chunk_width = CONSTANTS.residualization_chunk_columns
        for start in range(0, residuals.shape[1], chunk_width):
            chunk = residuals[:, start : start + chunk_width]
            if self.fixed_effects:
                chunk[:] = self.fixed_effects.residualize(chunk / sqrt_weights) * sqrt_weights
            else:
                chunk -= sqrt_weights * multiply_matrices(sqrt_weights.T, chunk) / len(self)
            if self.covariate_basis.size:
                coefficients = multiply_matrices(self.covariate_basis.T, chunk)
                chunk -= multiply_matrices(self.covariate_basis, coefficients)
        return residuals

    def build_feature_block(self, stacked_features: np.ndarray) -> FeatureBlock:
        """Return the block of (n + 2m, p) features: observations, negatives, then positives."""
        negative, positive = np.split(stacked_features[len(self) :], 2)
        values = self.residualize(stacked_features[: len(self)])
        return FeatureBlock(values, np.subtract(positive, negative, dtype=float))

    def restrict_folds(self, design_folds: np.ndarray) -> np.ndarray:
        """Return the (n,) folds of this batch's rows, numbered from 0.

        One huge fixed-effect group can fill a batch, which is then split by text instead.
        """
        folds = renumber_codes(design_folds[self.row_indices])
        if np.bincount(folds).max() < CONSTANTS.max_fold_fraction * len(folds):
            return folds
        return self.text_codes % (design_folds.max() + 1)


def iterate_batches(design: Design) -> Iterator[Batch]:
    """Yield random batches that keep fixed-effect groups together, whatever the rows' order."""
    order = np.lexsort((design.outcome, design.text_codes))
    batch_count = math.ceil(len(design) / CONSTANTS.max_batch_rows)
    if batch_count > 1:
        order = order[np.random.default_rng(CONSTANTS.batch_seed).permutation(len(order))]
        if design.absorbed_effects:
            group_codes = design.absorbed_effects.codes[0]
            rng = np.random.default_rng(CONSTANTS.batch_seed)
            group_ranks = rng.permutation(group_codes.max() + 1)
            order = order[np.argsort(group_ranks[group_codes[order]], kind="stable")]
    for row_indices in np.array_split(order, batch_count):
        yield Batch(design, row_indices)
