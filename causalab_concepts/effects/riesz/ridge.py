"""Ridge regression on many penalized features P beside a few unpenalized features F.

With A = (PᵀP + λI)⁻¹, the residual maker of P alone is M = I − P A Pᵀ, and F enters through the
small matrix FᵀMF. One eigendecomposition of PᵀP gives A for every λ and every set F.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, eigh, solve_triangular

from causalab_concepts.effects.algebra import compute_gram_matrix, multiply_matrices
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.riesz.feature_block import FeatureBlock

PENALTY_GRID = np.logspace(
    CONSTANTS.min_penalty_exponent, CONSTANTS.max_penalty_exponent, CONSTANTS.penalty_grid_size
)


@dataclass(frozen=True)
class RemlPenalties:
    """The REML estimate of λ, and the smallest λ of its 95% likelihood interval."""

    estimate: float
    lower_bound: float


@dataclass(frozen=True)
class RidgeCoefficients:
    """The (r, q) coefficients of P, in the eigenbasis of PᵀP, and the (f, q) coefficients of F."""

    penalized: np.ndarray
    unpenalized: np.ndarray


def _add_jitter(gram: np.ndarray) -> np.ndarray:
    return gram + CONSTANTS.unpenalized_jitter * np.eye(len(gram))


class RidgeSpectrum:
    """The eigendecomposition of PᵀP, with the Gram matrix of each fold.

    Attributes:
        features: (n, r) P. With more features than rows, it is P in the eigenbasis of the rows'
            span, and `eigenvectors` is None.
        eigenvalues: (r,) in ascending order.
        pair_differences: (m, r) the pairs' differences of P, in the eigenbasis.
    """

    def __init__(self, penalized: FeatureBlock, folds: np.ndarray) -> None:
        self.folds = folds
        self.fold_count = int(folds.max()) + 1
        self.eigenvectors: np.ndarray | None = None
        if len(folds) < penalized.feature_count:
            self._decompose_dual(penalized)
        else:
            self._decompose_primal(penalized)

    def _decompose_primal(self, penalized: FeatureBlock) -> None:
        self.features = penalized.values
        self._compute_fold_grams()
        eigenvalues, eigenvectors = eigh(self.gram, driver="evd")
        self.eigenvalues = np.maximum(eigenvalues, 0)
        self.eigenvectors = eigenvectors
        self.pair_differences = multiply_matrices(penalized.pair_differences, eigenvectors)

    def _decompose_dual(self, penalized: FeatureBlock) -> None:
        eigenvalues, eigenvectors = eigh(compute_gram_matrix(penalized.values.T), driver="evd")
        is_nonzero = eigenvalues > CONSTANTS.dual_rank_tolerance * eigenvalues[-1]
        self.eigenvalues = eigenvalues[is_nonzero]
        singular_values = np.sqrt(self.eigenvalues)
        self.features = np.ascontiguousarray(eigenvectors[:, is_nonzero] * singular_values)
        self.pair_differences = multiply_matrices(
            multiply_matrices(penalized.pair_differences, penalized.values.T),
            eigenvectors[:, is_nonzero] / singular_values,
        )
        self._compute_fold_grams()

    def _compute_fold_grams(self) -> None:
        self.fold_grams = [
            compute_gram_matrix(self.features[self.folds == fold])
            for fold in range(self.fold_count)
        ]
        self.gram = sum(self.fold_grams[1:], self.fold_grams[0])

    def compute_cross_products(self, columns: np.ndarray) -> np.ndarray:
        """Return the (r, q) Pᵀ `columns`, in the eigenbasis."""
        cross_products = multiply_matrices(self.features.T, columns)
        if self.eigenvectors is None:
            return cross_products
        return multiply_matrices(self.eigenvectors.T, cross_products)

    def predict_rows(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the (n, q) P `coefficients`, for coefficients in the eigenbasis."""
        if self.eigenvectors is not None:
            coefficients = multiply_matrices(self.eigenvectors, coefficients)
        return multiply_matrices(self.features, coefficients)

    def compute_degrees_of_freedom(self, penalty: float) -> float:
        """Return the trace of the ridge hat matrix of P."""
        return float((self.eigenvalues / (self.eigenvalues + penalty)).sum())

    def estimate_reml_penalties(
        self, unpenalized: np.ndarray, outcome: np.ndarray, effective_row_count: int
    ) -> RemlPenalties:
        """Return the grid's penalties by restricted maximum likelihood, for an (n, 1) `outcome`."""
        columns = np.hstack([unpenalized, outcome])
        gram = _add_jitter(compute_gram_matrix(columns))
        cross_products = self.compute_cross_products(columns)
        residual_df = max(effective_row_count - unpenalized.shape[1], 1)
        penalties = PENALTY_GRID * len(outcome) / effective_row_count
        deviances = np.empty(len(penalties))
        for index, penalty in enumerate(penalties):
            whitened = cross_products / np.sqrt(self.eigenvalues + penalty)[:, None]
            factor = cholesky(gram - compute_gram_matrix(whitened))
            log_pivots = 2 * np.log(np.diag(factor))
            log_residual_sum_of_squares = log_pivots[-1]
            unpenalized_log_determinant = sum(log_pivots[:-1])
            penalized_log_determinant = np.log1p(self.eigenvalues / penalty).sum()
            deviances[index] = (
                residual_df * log_residual_sum_of_squares
                + unpenalized_log_determinant
                + penalized_log_determinant
            )
        is_plausible = deviances <= deviances.min() + CONSTANTS.likelihood_ratio_cutoff
        return RemlPenalties(penalties[deviances.argmin()], penalties[is_plausible][0])


class FullSampleRidge:
    """The regression of an (n, 1) `outcome` on all the rows, with one set of features F."""

    def __init__(
        self, spectrum: RidgeSpectrum, unpenalized: FeatureBlock, outcome: np.ndarray
    ) -> None:
        self.spectrum = spectrum
        self.unpenalized = unpenalized
        self.unpenalized_gram = compute_gram_matrix(unpenalized.values)
        cross_products = spectrum.compute_cross_products(np.hstack([unpenalized.values, outcome]))
        self.cross_gram = cross_products[:, :-1]  # PᵀF
        self.penalized_moments = cross_products[:, -1:]  # Pᵀy
        self.unpenalized_moments = multiply_matrices(unpenalized.values.T, outcome)  # Fᵀy

    def solve_normal_equations(
        self, penalty: float, penalized_target: np.ndarray, unpenalized_target: np.ndarray
    ) -> RidgeCoefficients:
        """Return the solution for the (r, q) and (f, q) blocks of the right-hand side."""
        inverse_eigenvalues = 1 / (self.spectrum.eigenvalues + penalty)[:, None]
        explained_gram = compute_gram_matrix(self.cross_gram * np.sqrt(inverse_eigenvalues))
        schur_complement = _add_jitter(self.unpenalized_gram) - explained_gram
        reduced_target = unpenalized_target - multiply_matrices(
            self.cross_gram.T, inverse_eigenvalues * penalized_target
        )
        unpenalized = cho_solve((cholesky(schur_complement), False), reduced_target)
        remaining_target = penalized_target - multiply_matrices(self.cross_gram, unpenalized)
        return RidgeCoefficients(inverse_eigenvalues * remaining_target, unpenalized)

    def fit_outcome(self, penalty: float) -> RidgeCoefficients:
        return self.solve_normal_equations(
            penalty, self.penalized_moments, self.unpenalized_moments
        )

    def predict_rows(self, coefficients: RidgeCoefficients) -> np.ndarray:
        """Return the (n, q) fitted values of the observations."""
        penalized_term = self.spectrum.predict_rows(coefficients.penalized)
        return penalized_term + multiply_matrices(self.unpenalized.values, coefficients.unpenalized)

    def predict_pair_effects(self, coefficients: RidgeCoefficients) -> np.ndarray:
        """Return the (m, q) fitted value of each positive text less that of its negative text."""
        penalized_term = multiply_matrices(self.spectrum.pair_differences, coefficients.penalized)
        unpenalized_term = multiply_matrices(
            self.unpenalized.pair_differences, coefficients.unpenalized
        )
        return penalized_term + unpenalized_term


class TrainingRidge:
    """The regression of an (n, 1) `outcome` without the rows of one fold, for a growing set F.

    Attributes:
        is_training: (n, 1) False in the held-out fold.
        columns: (n, 1 + f) the outcome, then F.
    """

    def __init__(
        self,
        spectrum: RidgeSpectrum,
        held_out_fold: int | None,
        penalty: float,
        outcome: np.ndarray,
        unpenalized: np.ndarray,
    ) -> None:
        if held_out_fold is None:
            gram = spectrum.gram.copy()
            self.is_training = np.ones((len(outcome), 1), bool)
        else:
            gram = spectrum.gram - spectrum.fold_grams[held_out_fold]
            self.is_training = (spectrum.folds != held_out_fold)[:, None]
        gram.flat[:: len(gram) + 1] += penalty
        self.factor = cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
        self.penalized = spectrum.features
        self.columns = np.hstack([outcome, unpenalized])
        self.whitened = self._whiten_cross_products(self.columns)
        self._residuals_by_column_count: dict[int, np.ndarray] = {}

    @property
    def column_count(self) -> int:
        return self.columns.shape[1]

    def _whiten_cross_products(self, columns: np.ndarray) -> np.ndarray:
        """Return L⁻¹ Pᵀ `columns` over the training rows, where LLᵀ = PᵀP + λI."""
        cross_products = multiply_matrices(self.penalized.T, columns * self.is_training)
        return solve_triangular(self.factor, cross_products, lower=True, check_finite=False)

    def compute_partial_gram(self) -> np.ndarray:
        """Return (y, F)ᵀ M (y, F) over the training rows, with the jitter on its diagonal."""
        gram = compute_gram_matrix(self.columns * self.is_training)
        return _add_jitter(gram - compute_gram_matrix(self.whitened))

    def add_candidates(self, candidates: np.ndarray) -> None:
        self.columns = np.hstack([self.columns, candidates])
        self.whitened = np.hstack([self.whitened, self._whiten_cross_products(candidates)])

    def keep_columns(self, indices: np.ndarray) -> None:
        """Drop the rejected candidates. `indices` must include every column kept earlier."""
        self.columns = self.columns[:, indices]
        self.whitened = self.whitened[:, indices]

    def compute_unpenalized_coefficients(self) -> np.ndarray:
        """Return the (f, 1) coefficients of F."""
        gram = self.compute_partial_gram()
        return cho_solve((cholesky(gram[1:, 1:]), False), gram[1:, :1])

    def get_residuals(self) -> np.ndarray:
        """Return the (n, 1) residuals of the training rows and of the held-out rows."""
        # A column that was kept is never dropped, so the column count identifies the fit.
        if self.column_count not in self._residuals_by_column_count:
            self._residuals_by_column_count = {self.column_count: self._compute_residuals()}
        return self._residuals_by_column_count[self.column_count]

    def _compute_residuals(self) -> np.ndarray:
        column_weights = np.vstack([[1], -self.compute_unpenalized_coefficients()])
        whitened_remainder = multiply_matrices(self.whitened, column_weights)
        penalized_coefficients = solve_triangular(
            self.factor, whitened_remainder, lower=True, trans="T", check_finite=False
        )
        remainder = multiply_matrices(self.columns, column_weights)
        return remainder - multiply_matrices(self.penalized, penalized_coefficients)
