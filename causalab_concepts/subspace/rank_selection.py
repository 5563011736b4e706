"""`k_features: auto`. The choice uses the pairs alone, never an outcome."""

from dataclasses import replace

import numpy as np

from causalab_concepts.subspace.diagnostics.stability import fit_split_halves
from causalab_concepts.subspace.diagnostics.thresholds import MIN_CLEAN_COSINE
from causalab_concepts.subspace.fitter import BasisFitter
from causalab_concepts.subspace.geometry import compute_numerical_rank
from causalab_concepts.subspace.independent_pairs import IndependentPairs

MAX_AUTO_K = 10
MIN_UNITS_PER_AXIS = 4
MIN_EIGENVALUE_RATIO = 2.0


def select_subspace_dimension(
    independent_pairs: IndependentPairs,
    fitter: BasisFitter,
    eigenvalues: np.ndarray,
    split_count: int,
    seed: int,
) -> int:
    """Return the largest k that has an eigengap below it and a stable subspace, or else 1.

    `eigenvalues` is the spectrum of the pairs' differences, largest first.
    """
    max_k = min(
        MAX_AUTO_K,
        independent_pairs.unit_count // MIN_UNITS_PER_AXIS,
        compute_numerical_rank(eigenvalues),
        len(eigenvalues) - 1,
    )
    for k in range(max_k, 1, -1):
        if eigenvalues[k - 1] < MIN_EIGENVALUE_RATIO * eigenvalues[k]:
            continue
        halves = fit_split_halves(independent_pairs, replace(fitter, k=k), split_count, seed)
        smallest_cosines = halves.cosines[:, -1]
        if smallest_cosines.mean() >= MIN_CLEAN_COSINE:
            return k
    return 1
