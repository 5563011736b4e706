"""The variance of θ that comes from estimating the subspace, by half-samples of the pairs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from causalab_concepts.effects.inference.covariance import clip_negative_eigenvalues


def extract_half_grams(gram_matrices: np.ndarray) -> np.ndarray:
    """Return the (splits, 2, q, q) diagonal blocks of (splits, 2q, 2q) Gram matrices."""
    block_size = gram_matrices.shape[-1] // 2
    blocks = gram_matrices.reshape(-1, 2, block_size, 2, block_size)
    return np.stack([blocks[:, 0, :, 0], blocks[:, 1, :, 1]], axis=1)


class _NormalEquations(NamedTuple):
    """The terms of every half-sample's regression.

    Attributes:
        inverse_grams: (splits, 2, K, K) each half's (Z̃ᵀZ̃)⁻¹.
        outcome_products: (splits, 2, K) each half's Z̃ᵀỸ.
        joint_grams: (splits, 2K, 2K) Gram matrix of both halves' Z̃, side by side.
    """

    inverse_grams: np.ndarray
    outcome_products: np.ndarray
    joint_grams: np.ndarray


@dataclass(frozen=True)
class HalfSampleFits:
    """The regression of Ỹ on Z̃, refitted under bases from complementary halves of the pairs.

    Attributes:
        gram_matrices: (splits, 2 + 2K, 2 + 2K) weighted Gram matrices of one half's (Ỹ, Z̃) beside
            the other's.
        full_sample_gram: (K, K) Z̃ᵀZ̃ under the basis from all the pairs.
        pair_unit_count: The number of independent pairs.
        compute_residuals: Maps row indices to those (rows, splits, 2 + 2K) residuals.
    """

    gram_matrices: np.ndarray
    full_sample_gram: np.ndarray
    pair_unit_count: int
    compute_residuals: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def df(self) -> float:
        """The degrees of freedom, which both the splits and the independent pairs limit."""
        return 1 / (1 / len(self.gram_matrices) + 1 / (self.pair_unit_count - 1))

    @cached_property
    def _normal_equations(self) -> _NormalEquations:
        k = len(self.full_sample_gram)
        half_grams = extract_half_grams(self.gram_matrices)
        blocks = self.gram_matrices.reshape(-1, 2, 1 + k, 2, 1 + k)
        return _NormalEquations(
            inverse_grams=np.linalg.pinv(half_grams[:, :, 1:, 1:], hermitian=True),
            outcome_products=half_grams[:, :, 1:, 0],
            joint_grams=blocks[:, :, 1:, :, 1:].reshape(-1, 2 * k, 2 * k),
        )

    def compute_pair_covariance(
        self, weights: np.ndarray, half_weights: np.ndarray, sampling_covariance: np.ndarray
    ) -> np.ndarray:
        """Return the (q, q) covariance that sampling the pairs adds to that of `weights` @ θ.

        Half the difference between two halves' estimates has the variance of the full-sample
        estimate. Part of it is outcome noise, which `sampling_covariance` already counts, so that
        part is subtracted.

        Args:
            weights: (q, K) weights under the basis from all the pairs.
            half_weights: (splits, 2, q, K) weights under each half's basis.
            sampling_covariance: (q, q) covariance from sampling the observations.
        """
        equations = self._normal_equations
        split_count = len(self.gram_matrices)
        half_contrast = np.array([0.5, -0.5])[:, None, None]
        loadings = half_weights @ equations.inverse_grams * half_contrast
        half_differences = np.einsum("shqk,shk->sq", loadings, equations.outcome_products)

        # The noise in the differences, and in the full-sample estimate, for unit error variance.
        joint_loadings = loadings.swapaxes(1, 2).reshape(split_count, len(weights), -1)
        noise_by_split = joint_loadings @ equations.joint_grams @ joint_loadings.swapaxes(1, 2)
        full_sample_loadings = np.linalg.solve(self.full_sample_gram, weights.T)
        unit_variances = np.einsum("qk,kq->q", weights, full_sample_loadings)

        unit_variances = np.where(unit_variances > 0, unit_variances, 1)
        error_sd = np.sqrt(np.diag(sampling_covariance) / unit_variances)
        noise = noise_by_split.sum(axis=0) * np.outer(error_sd, error_sd)
        covariance = (half_differences.T @ half_differences - noise) / split_count
        return clip_negative_eigenvalues(covariance)
