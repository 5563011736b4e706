"""Cluster-robust covariance of an estimator that is a sum of the rows' influences."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from causalab_concepts.core.grouping import renumber_codes, sum_by_group
from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.inference.estimate import NORMAL_DF

# The jackknife replaces the sandwich formula where one cluster exceeds both of these.
MAX_SANDWICH_WEIGHT_FRACTION = 0.04
MAX_SANDWICH_SIZE_RATIO = 3  # to the mean cluster's weight


def clip_negative_eigenvalues(matrix: np.ndarray) -> np.ndarray:
    """Return the positive semidefinite matrix that is nearest to a symmetric `matrix`."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T


def compute_sampling_covariance(influence: np.ndarray, design: Design) -> tuple[np.ndarray, float]:
    """Return the (q, q) covariance of the sum of (n, q) `influence`, and its degrees of freedom.

    Rows are clustered by text as well as by the design's clusters, since identical texts share the
    misspecification error of the outcome model.
    """
    clusters = [*design.clusters, design.text_codes]
    covariance, df = compute_clustered_covariance(influence, clusters, design.weights)
    return covariance / (1 - design.absorbed_df / len(design)), df


def compute_clustered_covariance(
    influence: np.ndarray, clusters: Sequence[np.ndarray], weights: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Return the (q, q) multiway clustered covariance, and its degrees of freedom.

    This is the inclusion-exclusion formula of Cameron, Gelbach and Miller (2011). Each dimension
    adds the cross-products that the earlier ones omit, and never adds a negative variance.

    Args:
        influence: (n, q) terms whose sum is the estimator's error.
        clusters: (n,) codes for each clustering dimension.
        weights: (n,) weights that measure the clusters' sizes; by default, 1.
    """
    covariance, df = _compute_one_way_covariance(influence, clusters[0], weights)
    for index, codes in enumerate(clusters[1:], 1):
        increment, dimension_df = _compute_one_way_covariance(influence, codes, weights)
        for subset_size in range(1, index + 1):
            for earlier_clusters in combinations(clusters[:index], subset_size):
                cell_codes = _intersect_clusters([*earlier_clusters, codes])
                cell_covariance, _ = _compute_one_way_covariance(influence, cell_codes, weights)
                increment = increment + (-1) ** subset_size * cell_covariance
        covariance = covariance + clip_negative_eigenvalues(increment)
        df = min(df, dimension_df)
    return covariance, df


def _intersect_clusters(clusters: Sequence[np.ndarray]) -> np.ndarray:
    """Return (n,) codes that are equal for rows that share a cluster in every dimension."""
    cell_codes = clusters[0]
    for codes in clusters[1:]:
        cell_codes = renumber_codes(cell_codes * len(codes) + codes)
    return cell_codes


def _compute_one_way_covariance(
    influence: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, float]:
    """Return the (q, q) covariance under one clustering dimension, and its degrees of freedom."""
    cluster_sums = sum_by_group(codes, influence)
    cluster_count = len(cluster_sums)
    cluster_weights = np.bincount(codes, weights)
    fractions = cluster_weights / cluster_weights.sum()
    max_fraction = max(MAX_SANDWICH_WEIGHT_FRACTION, MAX_SANDWICH_SIZE_RATIO / cluster_count)
    if fractions.max() > max_fraction:
        # A large cluster has high leverage, so leave each out in turn (the jackknife). The degrees
        # of freedom are the geometric mean of the effective numbers of clusters by size and by
        # variance.
        jackknife_sums = cluster_sums / (1 - fractions)[:, None]
        effective_df = float(np.sqrt(fractions @ fractions / (fractions**4).sum()))
        return jackknife_sums.T @ jackknife_sums, effective_df
    sandwich = cluster_sums.T @ cluster_sums
    if cluster_count == len(codes):
        return sandwich, NORMAL_DF
    return sandwich * cluster_count / (cluster_count - 1), cluster_count - 1
