"""Absorption of fixed effects, without dense indicator columns."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, lapack

from causalab_concepts.core.grouping import renumber_codes, sum_by_group
from causalab_concepts.errors import InputError

MAX_SECONDARY_LEVELS = 8000  # their Gram matrix is dense


class _SecondaryFactorization(NamedTuple):
    """The r linearly independent indicators of the secondary factors.

    Attributes:
        indicators: (n, r) scaled indicators.
        cholesky_factor: (r, r) upper factor of their weighted Gram matrix, after demeaning by the
            primary factor.
    """

    indicators: sparse.csr_array
    cholesky_factor: np.ndarray


class FixedEffects:
    """Weighted least squares on the indicators of one or more factors, each with (n,) `codes`.

    The primary factor, which has the most levels, is removed by demeaning. The secondary factors
    enter through their demeaned indicators, which is exact however the factors cross (the
    Frisch-Waugh-Lovell theorem).
    """

    def __init__(self, codes: Sequence[np.ndarray], weights: np.ndarray) -> None:
        self.codes = sorted(codes, key=lambda factor_codes: -factor_codes.max())
        self.weights = weights
        secondary_level_count = sum(factor_codes.max() + 1 for factor_codes in self.codes[1:])
        if secondary_level_count > MAX_SECONDARY_LEVELS:
            raise InputError(
                f"`fixed_effects` may have at most {MAX_SECONDARY_LEVELS:,} levels outside its "
                f"largest factor, got {secondary_level_count:,}. Use broader groups."
            )

    @property
    def rank(self) -> int:
        """The number of linearly independent indicators."""
        return int(self.codes[0].max()) + 1 + self._secondary_rank

    @property
    def leverage(self) -> np.ndarray:
        """(n,) each row's weight in its own fitted value; exact for one factor."""
        complements = [1 - self._compute_weight_fractions(codes) for codes in self.codes]
        return 1 - np.prod(complements, axis=0)

    def select_rows(self, row_indices: np.ndarray) -> FixedEffects:
        """Return the fixed effects of a subset of the rows, with their levels renumbered."""
        codes = [renumber_codes(factor_codes[row_indices]) for factor_codes in self.codes]
        return FixedEffects(codes, self.weights[row_indices])

    def build_indicators(self, row_scales: np.ndarray) -> list[sparse.csr_array]:
        """Return each factor's (n, levels) indicator matrix, its rows times (n,) `row_scales`."""
        row_indices = np.arange(len(row_scales))
        return [sparse.csr_array((row_scales, (row_indices, codes))) for codes in self.codes]

    def residualize(self, values: np.ndarray) -> np.ndarray:
        """Return (n, q) `values` minus their weighted least-squares fit on the indicators."""
        residuals = self._demean_by_primary_factor(values)
        if self._secondary_rank:
            indicators, cholesky_factor = self._secondary_factorization
            cross_products = indicators.T @ (residuals * self.weights[:, None])
            coefficients = cho_solve((cholesky_factor, False), cross_products)
            residuals -= self._demean_by_primary_factor(indicators @ coefficients)
        return residuals

    @property
    def _secondary_rank(self) -> int:
        if len(self.codes) == 1:
            return 0
        return len(self._secondary_factorization.cholesky_factor)

    @cached_property
    def _secondary_factorization(self) -> _SecondaryFactorization:
        sqrt_weights = np.sqrt(self.weights)
        secondary = sparse.hstack(self.build_indicators(sqrt_weights)[1:], "csr")
        column_norms = np.sqrt(secondary.T @ sqrt_weights)
        secondary = secondary @ sparse.diags_array(1 / column_norms)
        primary_scales = np.sqrt(self._compute_weight_fractions(self.codes[0]))
        orthonormal_primary = self.build_indicators(primary_scales)[0]
        projections = orthonormal_primary.T @ secondary
        demeaned_gram = (secondary.T @ secondary - projections.T @ projections).toarray()
        factor, pivots, rank, _ = lapack.dpstrf(demeaned_gram, 1e-9)
        if not factor[0, 0] > 1e-5:  # the primary factor spans all the others
            rank = 0
        independent_columns = pivots[:rank] - 1  # LAPACK counts from 1
        indicators = sparse.diags_array(1 / sqrt_weights) @ secondary[:, independent_columns]
        return _SecondaryFactorization(indicators, factor[:rank, :rank])

    def _compute_weight_fractions(self, codes: np.ndarray) -> np.ndarray:
        """Return (n,) each row's fraction of the weight of its group."""
        return self.weights / sum_by_group(codes, self.weights)[codes]

    def _demean_by_primary_factor(self, values: np.ndarray) -> np.ndarray:
        codes = self.codes[0]
        group_means = sum_by_group(codes, values * self._compute_weight_fractions(codes)[:, None])
        return values - group_means[codes]
