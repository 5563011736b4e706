"""Curvature: whether the values of a concept with more than two lie along a line."""

import numpy as np

from causalab_concepts.subspace.geometry import compute_principal_axes
from causalab_concepts.subspace.independent_pairs import IndependentPairs
from causalab_concepts.subspace.pair_sample import PairSample
from causalab_concepts.subspace.random_streams import RandomStream, create_stream_rng

CURVATURE_SPLIT_COUNT = 10


def _fit_class_centroids(pairs: PairSample) -> np.ndarray:
    """Return the centred (classes, d) positions that fit the differences by least squares."""
    return np.linalg.pinv(pairs.contrasts) @ pairs.differences


def estimate_curvature(independent_pairs: IndependentPairs, seed: int) -> float | None:
    """Return the fraction of the between-class variance that lies off its first principal axis.

    Both variances are estimated by cross-products between two halves of the pairs, so that noise
    does not count as curvature. Return None for two classes, or if the total is not positive.
    """
    pairs = independent_pairs.pairs
    if pairs.class_count < 3:
        return None
    rng = create_stream_rng(seed, RandomStream.CURVATURE)
    axis = compute_principal_axes(_fit_class_centroids(pairs), 1)
    variance_on_axis = 0.0
    total_variance = 0.0
    for _ in range(CURVATURE_SPLIT_COUNT):
        first_half, second_half = independent_pairs.draw_halves(rng)
        first_centroids = _fit_class_centroids(first_half)
        second_centroids = _fit_class_centroids(second_half)
        variance_on_axis += float(((first_centroids @ axis) * (second_centroids @ axis)).sum())
        total_variance += float((first_centroids * second_centroids).sum())
    if total_variance <= 0:
        return None
    return float(np.clip(1 - variance_on_axis / total_variance, 0, 1))
