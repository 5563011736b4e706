"""Fits activation and behaviour manifolds through the centroids of a concept's values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist, squareform

from causalab_concepts.core.activations import get_activation_source
from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.errors import InputError
from causalab_concepts.manifolds.behaviour import BehaviourManifold, validate_distributions
from causalab_concepts.manifolds.manifold import Manifold
from causalab_concepts.manifolds.splines import Spline
from causalab_concepts.manifolds.values import ConceptValues, Periodicity
from causalab_concepts.subspace.geometry import compute_principal_axes
from causalab_concepts.subspace.result import Subspace

MAX_PRINCIPAL_COMPONENTS = 64
MIN_RELATIVE_CENTROID_DISTANCE = 1e-6  # As a fraction of the centroids' largest coordinate.


def _fit_centroid_spline(
    values: ConceptValues, centroids: np.ndarray, smoothing: float, on_sphere: bool = False
) -> Spline:
    """Return the spline through the (values, k) `centroids`, which must be distinct."""
    distances = squareform(pdist(centroids))
    np.fill_diagonal(distances, np.inf)
    if distances.min() <= MIN_RELATIVE_CENTROID_DISTANCE * np.abs(centroids).max():
        first_index, second_index = np.unravel_index(distances.argmin(), distances.shape)
        raise InputError(
            f"The centroids of {values.names[first_index]} and {values.names[second_index]} "
            "coincide. Merge these values, or choose a site or a larger k that separates them."
        )
    return Spline(values.knots, centroids, values.periods, smoothing, on_sphere)


def fit_manifold(
    activations: ArrayLike,
    labels: ArrayLike,
    periodic: Periodicity = False,
    *,
    subspace: Subspace | None = None,
    order: Sequence[Any] | None = None,
    smoothing: float = 0,
    allow_rejected: bool = False,
) -> Manifold:
    """Fit a spline through the labels' centroids, in `subspace` or in 64 principal components.

    Numbers are their own intrinsic coordinates, and (n, 2) numbers give a surface. Other labels
    are placed at 0, 1, ... in sorted order, or in `order`.

    Args:
        activations: (n, d).
        labels: (n,) or (n, 2), the concept's value in each text.
        periodic: True, or the period, for all the coordinates or for each.
        smoothing: 0 passes through every centroid.

    Returns:
        A manifold. `s` turns intrinsic coordinates into activations and `s_inverse` does the
        reverse. `route(start, end).at(fraction)` is a steering map.

    Examples:
        >>> curve = cc.fit_manifold(dates, months * 8, periodic=True, order=months)
        >>> curve.path("January", "June").shape[1]
        768
    """
    if subspace is None:
        matrix = validate_matrix(activations, "activations")
        source = get_activation_source(activations)
    else:
        subspace = subspace.admitted(allow_rejected)
        matrix = subspace.check(activations)
        source = subspace.source
    values = ConceptValues.from_labels(labels, order, periodic, len(matrix))
    mean = matrix.mean(0, np.float64)
    if subspace is None:
        component_count = min(MAX_PRINCIPAL_COMPONENTS, len(matrix) - 1, matrix.shape[1])
        basis = compute_principal_axes(matrix - mean, component_count)
    else:
        basis = subspace.basis
    spline = _fit_centroid_spline(values, values.compute_centroids(matrix @ basis), smoothing)
    complement_mean = mean - basis @ (mean @ basis)
    return Manifold(values, spline, basis, complement_mean, source, subspace)


def fit_behaviour_manifold(
    probabilities: ArrayLike,
    labels: ArrayLike,
    periodic: Periodicity = False,
    *,
    order: Sequence[Any] | None = None,
    smoothing: float = 0,
) -> BehaviourManifold:
    """Fit a spline through the labels' mean output distributions.

    Args:
        probabilities: (n, outputs), with rows that sum to 1.
        labels: (n,) the concept's value in each row.
        periodic, order, smoothing: As for `fit_manifold`.

    Returns:
        A curve whose `distance` from a distribution is the Hellinger distance, from 0 to 1.

    Examples:
        >>> observed = (np.eye(4) + 0.25) / 2
        >>> curve = cc.fit_behaviour_manifold(observed, [0, 1, 2, 3])
        >>> bool(curve.distance(observed).max() < 0.01)
        True
    """
    matrix = validate_distributions(probabilities)
    values = ConceptValues.from_labels(labels, order, periodic, len(matrix))
    hellinger_centroids = np.sqrt(values.compute_centroids(matrix))
    spline = _fit_centroid_spline(values, hellinger_centroids, smoothing, on_sphere=True)
    return BehaviourManifold(values, spline)
