"""Directions in the activations along which the outcome is nonlinear, by projection pursuit.

A search starts from the principal Hessian direction (Li, 1992), and only if such a direction from
the other folds predicts each fold's residuals. Gauss-Newton steps then refine it.
"""

import numpy as np
from scipy.linalg import eigh, lstsq
from scipy.sparse.linalg import eigsh

from causalab_concepts.effects.algebra import compute_gram_matrix, multiply_matrices
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.riesz.batch import Batch
from causalab_concepts.effects.riesz.feature_block import FeatureBlock
from causalab_concepts.effects.riesz.features import build_spline_basis, standardize_columns
from causalab_concepts.effects.riesz.ridge import FullSampleRidge, RidgeSpectrum

MIN_LANCZOS_DIMENSION = 3


def _compute_dominant_eigenvector(hessian: np.ndarray) -> np.ndarray:
    """Return the (D, 1) eigenvector whose eigenvalue has the largest magnitude."""
    if len(hessian) < MIN_LANCZOS_DIMENSION:
        eigenvalues, eigenvectors = eigh(hessian)
        return eigenvectors[:, [np.abs(eigenvalues).argmax()]]
    start = np.ones(len(hessian), hessian.dtype)
    _, eigenvector = eigsh(hessian, 1, v0=start, tol=CONSTANTS.lanczos_tolerance)
    return eigenvector


def find_hessian_direction(
    scores: np.ndarray, residuals: np.ndarray, folds: np.ndarray
) -> np.ndarray | None:
    """Return the (D, 1) principal Hessian direction, or None if held-out rows do not confirm it."""
    scores = scores.astype(np.float32)
    residuals = residuals.astype(np.float32)
    fold_masks = [folds == fold for fold in range(folds.max() + 1)]
    fold_hessians = []
    for in_fold in fold_masks:
        fold_scores = scores[in_fold]
        fold_hessians.append(multiply_matrices(fold_scores.T, fold_scores * residuals[in_fold]))
    hessian = sum(fold_hessians[1:], fold_hessians[0])

    fold_terms = []
    for in_fold, fold_hessian in zip(fold_masks, fold_hessians, strict=True):
        training_hessian = hessian - fold_hessian
        direction = _compute_dominant_eigenvector(training_hessian)
        curvature_sign = np.sign(direction.T @ training_hessian @ direction)
        squared_projection = standardize_columns(multiply_matrices(scores[in_fold], direction) ** 2)
        fold_terms.append(curvature_sign * squared_projection * residuals[in_fold])
    terms = np.vstack(fold_terms)
    if terms.sum() > CONSTANTS.min_direction_t * np.linalg.norm(terms):
        return _compute_dominant_eigenvector(hessian).astype(float)
    return None


class ProjectionPursuit:
    """The search in one batch, for (n + 2m, D) principal `scores` and an (n, 1) `outcome`."""

    def __init__(
        self,
        batch: Batch,
        scores: np.ndarray,
        spectrum: RidgeSpectrum,
        outcome: np.ndarray,
        penalty: float,
    ) -> None:
        self.batch = batch
        self.scores = scores
        self.spectrum = spectrum
        self.outcome = outcome
        self.penalty = penalty

    def add_directions(self, unpenalized: FeatureBlock) -> tuple[FeatureBlock, int]:
        """Return `unpenalized` with the features of each confirmed direction, and their count."""
        direction_count = 0
        while self.scores.size and direction_count < CONSTANTS.max_direction_count:
            residuals, _ = self._fit_outcome(unpenalized)
            residuals = residuals * self.batch.sqrt_weights
            if residuals.std() < CONSTANTS.min_residual_sd:
                break
            observed_scores = self.scores[: len(self.batch)]
            direction = find_hessian_direction(observed_scores, residuals, self.spectrum.folds)
            if direction is None:
                break
            unpenalized = self._add_refined_direction(unpenalized, direction)
            direction_count += 1
        return unpenalized, direction_count

    def _fit_outcome(self, unpenalized: FeatureBlock) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, 1) in-sample residuals and the (f, 1) coefficients of `unpenalized`."""
        ridge = FullSampleRidge(self.spectrum, unpenalized, self.outcome)
        coefficients = ridge.fit_outcome(self.penalty)
        return self.outcome - ridge.predict_rows(coefficients), coefficients.unpenalized

    def _add_refined_direction(
        self, unpenalized: FeatureBlock, direction: np.ndarray
    ) -> FeatureBlock:
        """Return `unpenalized` with a spline along the refined direction, and with its Jacobian.

        The Jacobian makes the estimate insensitive to the error of the direction itself.
        """
        for _ in range(CONSTANTS.gauss_newton_step_count):
            projection = multiply_matrices(self.scores, direction)[:, 0]
            spline = self._build_spline_block(projection)
            extended = FeatureBlock.concatenate([unpenalized, spline])
            residuals, coefficients = self._fit_outcome(extended)
            fitted_spline = multiply_matrices(spline.values, coefficients[-spline.feature_count :])
            jacobian = self._build_jacobian_block(projection, fitted_spline)
            direction = direction + self._compute_gauss_newton_step(jacobian, extended, residuals)
            direction = direction / np.linalg.norm(direction)
        scale = jacobian.values.std() or 1
        jacobian = FeatureBlock(jacobian.values / scale, jacobian.pair_differences / scale)
        return FeatureBlock.concatenate([extended, jacobian])

    def _build_spline_block(self, projection: np.ndarray) -> FeatureBlock:
        row_count = len(self.batch)
        terms = np.c_[projection, build_spline_basis(projection, row_count)]
        return self.batch.build_feature_block(standardize_columns(terms, row_count))

    def _build_jacobian_block(
        self, projection: np.ndarray, fitted_spline: np.ndarray
    ) -> FeatureBlock:
        """Return the derivative in the direction of the nonlinear terms of a cubic fit."""
        powers = self.batch.residualize(projection[: len(self.batch), None] ** [1, 2, 3])
        polynomial = lstsq(powers, fitted_spline)[0]
        _, quadratic, cubic = polynomial[:, 0]
        slope = 2 * quadratic * projection + 3 * cubic * projection**2
        return self.batch.build_feature_block(self.scores * slope[:, None])

    def _compute_gauss_newton_step(
        self, jacobian: FeatureBlock, unpenalized: FeatureBlock, residuals: np.ndarray
    ) -> np.ndarray:
        """Return the (D, 1) change of the direction."""
        row_count = len(self.batch)
        regressors = np.hstack([jacobian.values, unpenalized.values, self.scores[:row_count]])
        damping = CONSTANTS.gauss_newton_damping * row_count * np.eye(regressors.shape[1])
        gram = compute_gram_matrix(regressors) + damping
        coefficients = np.linalg.solve(gram, multiply_matrices(regressors.T, residuals))
        return coefficients[: jacobian.feature_count]
