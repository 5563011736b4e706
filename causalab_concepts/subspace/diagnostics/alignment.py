"""Alignment (A): whether movement in the subspace follows the concept."""

from collections.abc import Iterable

import numpy as np
from scipy.special import bdtr

from causalab_concepts.core.grouping import sum_by_group
from causalab_concepts.subspace.diagnostics.held_out import HeldOutStatistics
from causalab_concepts.subspace.diagnostics.metrics import (
    compute_auc,
    compute_correlation,
    compute_sign_agreement,
)
from causalab_concepts.subspace.diagnostics.record import Alignment
from causalab_concepts.subspace.geometry import normalize_rows
from causalab_concepts.subspace.independent_pairs import IndependentPairs
from causalab_concepts.subspace.pair_sample import PairSample
from causalab_concepts.subspace.random_streams import RandomStream, create_stream_rng

SIGN_FLIP_COUNT = 1999
MAX_SIGN_FLIP_UNITS = 600  # bounds the test's quadratic cost; this many already give ample power
TIE_TOLERANCE = 1e-9
AGREEMENT_SIGNIFICANCE_LEVEL = 0.05


def compute_direction_p_value(
    independent_pairs: IndependentPairs, site_samples: Iterable[PairSample], seed: int
) -> float:
    """Return the p-value of an exact sign-flip test, over whole units, of a shared direction.

    The statistic is the sum of the cosines between the differences of different units. It is
    maximised over `site_samples`, the same pairs at each searched site, so the p-value remains
    valid after the best site is selected.
    """
    rng = create_stream_rng(seed, RandomStream.SIGN_FLIPS)
    unit_count = min(independent_pairs.unit_count, MAX_SIGN_FLIP_UNITS)
    shuffled_units = rng.permutation(independent_pairs.unit_count)[independent_pairs.units]
    is_sampled = shuffled_units < unit_count
    # The first row flips nothing, and gives the observed statistic.
    random_signs = rng.choice([-1.0, 1.0], (SIGN_FLIP_COUNT, unit_count))
    signs = np.vstack([np.ones(unit_count), random_signs])
    max_statistics = np.full(len(signs), -np.inf)
    for sample in site_samples:
        kernel = _build_cosine_kernel(
            sample.select(is_sampled), shuffled_units[is_sampled], unit_count
        )
        statistics = np.einsum("ij,ij->i", signs @ kernel, signs)
        max_statistics = np.maximum(max_statistics, statistics / (np.linalg.norm(kernel) or 1))
    observed_statistic = max_statistics[0]
    return float((max_statistics >= observed_statistic - TIE_TOLERANCE).mean())


def _build_cosine_kernel(pairs: PairSample, units: np.ndarray, unit_count: int) -> np.ndarray:
    """Return the (units, units) contrast-weighted sums of cosines, with a zero diagonal."""
    directions = normalize_rows(pairs.differences)
    contrasts = pairs.contrasts.T
    if pairs.class_count == 2:
        contrasts = contrasts[:1]  # the second is its negation
    kernel = np.zeros((unit_count, unit_count))
    for contrast in contrasts:
        unit_totals = sum_by_group(units, directions * contrast[:, None])
        kernel += unit_totals @ unit_totals.T
    np.fill_diagonal(kernel, 0)
    return kernel


def compute_alignment(
    held_out: HeldOutStatistics,
    unit_count: int,
    direction_p_value: float,
    scores: np.ndarray | None,
    candidate_count: int,
) -> Alignment:
    """Return the alignment statistics.

    Args:
        scores: (m,) the change in the concept's rating, with NaN for an unrated pair.
        candidate_count: The number of methods among which this one is chosen.
    """
    movement = held_out.movement
    negative_positions, positive_positions = held_out.text_positions.T
    backward_movement = np.maximum(-movement, 0).sum()
    total_movement = np.abs(movement).sum()
    score_correlation = None
    score_agreement = None
    if scores is not None:
        score_correlation = compute_correlation(movement, scores)
        score_agreement = _compute_score_agreement(movement, scores)
    return Alignment(
        sign_agreement=compute_sign_agreement(movement),
        null_agreement=_compute_critical_agreement(unit_count, candidate_count),
        backward_share=backward_movement / (total_movement or 1),
        direction_p=direction_p_value,
        pair_classifier=compute_sign_agreement(held_out.discriminant_margins),
        text_auc=compute_auc(negative_positions, positive_positions),
        separation=held_out.separation,
        score_correlation=score_correlation,
        score_agreement=score_agreement,
    )


def _compute_critical_agreement(unit_count: int, candidate_count: int) -> float:
    """Return the critical fraction of a one-sided binomial test with a Bonferroni correction."""
    binomial_cdf = bdtr(np.arange(unit_count + 1), unit_count, 0.5)
    level = AGREEMENT_SIGNIFICANCE_LEVEL / candidate_count
    return float(np.searchsorted(binomial_cdf, 1 - level) / unit_count)


def _compute_score_agreement(movement: np.ndarray, scores: np.ndarray) -> float | None:
    """Return the sign agreement over the pairs whose score is neither 0 nor NaN, if any."""
    is_rated = np.nan_to_num(scores) != 0
    if not is_rated.any():
        return None
    return compute_sign_agreement((movement * scores)[is_rated])
