"""Cross-fitted ridge regression of Y and Z on (X, R), from one Gram matrix for each fold.

R is never formed. Ridge on R is ridge on H with coefficients constrained to be orthogonal to the
basis U. With G the training Gram matrix of H, b = Hᵀy and A = (G + λI)⁻¹, the residuals are

    Z̃ = H V,  V = A U (UᵀA U)⁻¹        Ỹ = y − H (A b − V UᵀA b)

so another basis costs only another solve. Any other treatment is residualised as y is. The
intercept and covariates are not penalised.

A residual map is a matrix that takes a row of the data matrix (1, X, H, targets) to its residuals.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from causalab_concepts.effects.algebra import ShiftedSolver, multiply_matrices
from causalab_concepts.effects.nuisance.fold_grams import FoldGrams, LazyDataMatrix
from causalab_concepts.effects.nuisance.interface import Halves
from causalab_concepts.effects.partially_linear.half_samples import HalfSampleFits
from causalab_concepts.effects.partially_linear.projections import flatten_bases

RELATIVE_PENALTIES = np.logspace(-6, 3, 19)  # in units of R's mean sum of squares per dimension


class _FoldRidge:
    """The ridge regressions that are trained on all the folds but `held_out_fold`."""

    def __init__(self, grams: FoldGrams, held_out_fold: int) -> None:
        self._matrix = grams.matrix
        self._test_gram = grams.by_fold[held_out_fold]
        unpenalized = slice(self._matrix.unpenalized_count)
        others = slice(self._matrix.unpenalized_count, None)
        width = self._matrix.penalized_columns.stop - self._matrix.unpenalized_count
        self._width = width

        # Partial the unpenalised columns out of H and the targets.
        train_gram = grams.total - self._test_gram
        self._covariate_inverse_gram = np.linalg.pinv(
            train_gram[unpenalized, unpenalized], rtol=1e-10, hermitian=True
        )
        self._covariate_coefficients = multiply_matrices(
            self._covariate_inverse_gram, train_gram[unpenalized, others]
        )
        partial_gram = train_gram[others, others]
        partial_gram -= multiply_matrices(
            train_gram[others, unpenalized], self._covariate_coefficients
        )
        self._target_products = partial_gram[:width, width:].copy()
        self._solve_ridge = ShiftedSolver(partial_gram[:width, :width].copy())

    def compute_residual_maps(self, bases: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Return (columns, penalties, bases, targets + K) maps to the targets' residuals, then Z̃.

        `bases` is (bases, d, K).
        """
        basis_count, width, k = bases.shape
        target_count = self._matrix.target_count
        penalty_count = len(penalties)
        right_hand_sides = np.hstack([self._target_products, flatten_bases(bases)])
        solutions = self._solve_ridge(right_hand_sides, penalties)
        ridge_coefficients = solutions[:, None, :, :target_count]  # A b
        solved_bases = solutions[:, :, target_count:].reshape(penalty_count, width, basis_count, k)
        solved_bases = solved_bases.transpose(0, 2, 1, 3)  # A U
        transposed_bases = bases.transpose(0, 2, 1)
        z_maps = solved_bases @ np.linalg.inv(transposed_bases @ solved_bases)  # V
        target_maps = z_maps @ (transposed_bases @ ridge_coefficients) - ridge_coefficients

        maps = np.zeros((width + target_count, penalty_count, basis_count, target_count + k))
        maps[:width] = np.concatenate([target_maps, z_maps], axis=3).transpose(2, 0, 1, 3)
        maps[width:] = np.eye(target_count, target_count + k)[:, None, None]
        flat_maps = maps.reshape(len(maps), -1)
        covariate_maps = -multiply_matrices(self._covariate_coefficients, flat_maps)
        return np.vstack([covariate_maps, flat_maps]).reshape(-1, *maps.shape[1:])

    def compute_influence_map(
        self, residual_map: np.ndarray, basis: np.ndarray, penalty: float
    ) -> np.ndarray:
        """Return the (columns, treatments) map from a training row to ∂(Z̃ᵀŶ)/∂y in this fold.

        `residual_map` is (columns, targets + K), for this `basis` and `penalty`.
        """
        target_count = self._matrix.target_count
        penalized = self._matrix.penalized_columns
        activation_coefficients = self._covariate_coefficients[:, : self._width]
        treatment_products = multiply_matrices(self._test_gram, residual_map[:, 1:target_count])
        covariate_products = treatment_products[: self._matrix.unpenalized_count]
        partial_products = (
            treatment_products[penalized] - activation_coefficients.T @ covariate_products
        )
        (solution,) = self._solve_ridge(partial_products, [penalty])
        z_map = residual_map[penalized, target_count:]
        activation_map = solution - z_map @ (basis.T @ solution)
        covariate_map = (
            self._covariate_inverse_gram @ covariate_products
            - activation_coefficients @ activation_map
        )
        target_map = np.zeros((target_count, target_count - 1))
        return np.vstack([covariate_map, activation_map, target_map])

    def compute_residual_grams(self, maps: np.ndarray) -> np.ndarray:
        """Return (sets, q, q) Gram matrices of held-out residuals, for (columns, sets, q) maps."""
        gram_times_maps = multiply_matrices(self._test_gram, maps.reshape(len(maps), -1)).reshape(
            maps.shape
        )
        return maps.transpose(1, 2, 0) @ gram_times_maps.transpose(1, 0, 2)


class CrossFittedRidge:
    """The ridge regressions of one sample split. The first target is the outcome.

    The targets share one penalty, which is chosen by held-out error unless it is given. A shared
    linear smoother removes θᵀZ from Y exactly, where separate ones would shrink θ. Of the best
    penalties for Y and for Z, the smaller is used, since it leaves less confounding.

    Attributes:
        penalty: The penalty in use.
        residual_maps: Each fold's (columns, targets + K) map.
    """

    def __init__(
        self, matrix: LazyDataMatrix, basis: np.ndarray, full_width: int, penalty: float | None
    ) -> None:
        """`full_width` is the dimension of (Z, R) before any reduction to the rows' span."""
        grams = FoldGrams(matrix)
        self._matrix = matrix
        self._basis = basis
        self._folds = [_FoldRidge(grams, fold) for fold in range(len(grams.by_fold))]
        penalties = self._build_penalty_grid(grams, full_width)
        if penalty is not None:  # an infinite one leaves the covariates as the only controls
            penalties = np.array([min(penalty, 1e9 * penalties[-1])])
        candidate_maps = [
            fold.compute_residual_maps(basis[None], penalties)[:, :, 0] for fold in self._folds
        ]
        best_index = self._select_penalty_index(candidate_maps)
        self.penalty = float(penalties[best_index])
        self.residual_maps = [maps[:, best_index] for maps in candidate_maps]

    def _build_penalty_grid(self, grams: FoldGrams, full_width: int) -> np.ndarray:
        covariance = grams.compute_activation_covariance()
        axes = np.linalg.qr(self._basis).Q
        total_variance = np.trace(covariance)
        subspace_variance = (axes * multiply_matrices(covariance, axes)).sum()
        remaining_variance = max(total_variance - subspace_variance, 1e-6 * total_variance)
        row_count = len(self._matrix.design)
        return RELATIVE_PENALTIES * (remaining_variance or 1) * row_count / full_width

    def _select_penalty_index(self, candidate_maps: Sequence[np.ndarray]) -> int:
        """Return the lower of the indices that minimise the held-out errors of Y and of Z."""
        target_count = self._matrix.target_count
        target_maps = [maps[:, :, :target_count] for maps in candidate_maps]
        error_grams = self._sum_residual_grams(target_maps)
        outcome_index = int(error_grams[:, 0, 0].argmin())
        if target_count == 1:
            return outcome_index
        treatment_index = int(np.linalg.slogdet(error_grams[:, 1:, 1:]).logabsdet.argmin())
        return min(outcome_index, treatment_index)

    def _sum_residual_grams(self, fold_maps: Sequence[np.ndarray]) -> np.ndarray:
        grams = [
            fold.compute_residual_grams(maps)
            for fold, maps in zip(self._folds, fold_maps, strict=True)
        ]
        return np.sum(grams, axis=0)

    def compute_residuals_and_instruments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, 1 + K) out-of-fold residuals (Ỹ, Z̃), and the (n, K) instruments.

        A row's outcome enters Z̃ᵀỸ through its own Ỹ, and through the predictions for the other
        folds. Its instrument is the sum of both terms, where first-order theory has Z̃ alone.
        """
        target_count = self._matrix.target_count
        influence_maps = np.array(
            [
                fold.compute_influence_map(residual_map, self._basis, self.penalty)
                for fold, residual_map in zip(self._folds, self.residual_maps, strict=True)
            ]
        )
        other_fold_influence = influence_maps.sum(axis=0) - influence_maps
        target_maps = np.array(self.residual_maps)[:, :, :target_count]
        instrument_maps = target_maps[:, :, 1:] - other_fold_influence
        joint_maps = np.concatenate([target_maps, instrument_maps], axis=2)
        columns = self._matrix.apply_fold_maps(list(joint_maps))
        return columns[:, :target_count], columns[:, target_count:]

    def fit_half_samples(self, halves: Halves, full_sample_gram: np.ndarray) -> HalfSampleFits:
        """Return the refits under each half-sample basis, at the same penalty."""
        split_count, _, width, k = halves.bases.shape
        bases = halves.bases.reshape(-1, width, k)
        penalties = np.array([self.penalty])
        y_and_z_columns = np.r_[0, self._matrix.target_count + np.arange(k)]
        fold_maps = []
        for fold in self._folds:
            maps = fold.compute_residual_maps(bases, penalties)[..., y_and_z_columns]
            fold_maps.append(maps.reshape(-1, split_count, 2 + 2 * k))
        return HalfSampleFits(
            gram_matrices=self._sum_residual_grams(fold_maps),
            full_sample_gram=full_sample_gram,
            pair_unit_count=halves.units,
            compute_residuals=partial(self._matrix.apply_fold_maps, fold_maps),
        )
