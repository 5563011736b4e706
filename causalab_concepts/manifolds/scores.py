"""Scores of how closely the behaviour along a path resembles the model's unsteered behaviour."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.manifolds.behaviour import BehaviourManifold
from causalab_concepts.manifolds.manifold import Manifold
from causalab_concepts.manifolds.splines import Spline, compute_path_length

MAX_ISOMETRY_VALUE_COUNT = 40
ARC_LENGTH_STEP_COUNT = 100
COORDINATE_TOLERANCE = 1e-9  # Relative.


class SteeredPath(NamedTuple):
    """A path's (steps, k) coordinates, and the (steps, outputs) mean distribution at each."""

    coordinates: np.ndarray
    probabilities: np.ndarray


@dataclass(frozen=True, repr=False, kw_only=True)
class PathScores(Analysis):
    """The scores of paths between values. `paths` is keyed by (start, end, geometry)."""

    manifold: Manifold
    behaviour: BehaviourManifold
    paths: dict[tuple[Any, Any, str], SteeredPath]


class Isometry(NamedTuple):
    """How distances between values in activations predict their arc lengths in behaviour.

    Attributes:
        spline_correlation: For arc lengths along the manifold. None if it is undefined.
        linear_correlation: For Euclidean distances. None if it is undefined.
        scale: The least-squares slope, through 0, of behaviour's arc lengths on the manifold's.
    """

    spline_correlation: float | None
    linear_correlation: float | None
    scale: float


def find_intermediate_values(manifold: Manifold, start_index: int, end_index: int) -> np.ndarray:
    """Return the indices of the values whose coordinates lie strictly between two others'."""
    knots = manifold.values.knots
    spline = manifold.spline
    segment = spline.compute_displacement(knots[start_index], knots[end_index])
    displacements = spline.compute_displacement(knots[start_index], knots)
    fractions = displacements @ segment / (segment @ segment)
    distances_to_line = np.linalg.norm(displacements - np.outer(fractions, segment), axis=1)
    is_on_line = distances_to_line < COORDINATE_TOLERANCE * spline.extents.max()
    is_between = (fractions > COORDINATE_TOLERANCE) & (fractions < 1 - COORDINATE_TOLERANCE)
    return np.flatnonzero(is_on_line & is_between)


def compute_teleportation(
    path_probabilities: np.ndarray,
    unsteered_probabilities: np.ndarray,
    intermediate_indices: np.ndarray,
) -> float:
    """Return the fraction of intermediate values' unsteered probability that the path skips.

    Args:
        path_probabilities: (steps, outputs).
        unsteered_probabilities: (values, outputs), where output i is the answer for value i.
        intermediate_indices: If it is empty, the result is NaN.
    """
    if not len(intermediate_indices):
        return np.nan
    peak_probabilities = path_probabilities[:, intermediate_indices].max(axis=0)
    expected_probabilities = unsteered_probabilities[intermediate_indices, intermediate_indices]
    reached_fractions = np.minimum(peak_probabilities / expected_probabilities, 1)
    return float(1 - reached_fractions.mean())


def compute_arc_length(spline: Spline, start_index: int, end_index: int) -> float:
    """Return the length of the spline between two of its knots."""
    knots = spline.knots
    points = spline.sample_path(knots[start_index], knots[end_index], ARC_LENGTH_STEP_COUNT)
    return compute_path_length(points)


def _compute_correlation(first: list[float], second: list[float]) -> float | None:
    """Return Pearson's correlation, or None if either list is constant."""
    correlation = pd.Series(first).corr(pd.Series(second))
    return None if np.isnan(correlation) else float(correlation)


def compute_isometry(manifold: Manifold, behaviour: BehaviourManifold) -> Isometry:
    """Compare lengths on the two manifolds, over all pairs of up to 40 evenly spaced values."""
    centroids = manifold.centroids
    sample_size = min(len(centroids), MAX_ISOMETRY_VALUE_COUNT)
    value_indices = np.unique(np.linspace(0, len(centroids) - 1, sample_size).astype(int))
    spline_lengths = []
    linear_lengths = []
    behaviour_lengths = []
    for first, second in combinations(value_indices, 2):
        spline_lengths.append(compute_arc_length(manifold.spline, first, second))
        linear_lengths.append(float(np.linalg.norm(centroids[first] - centroids[second])))
        behaviour_lengths.append(compute_arc_length(behaviour.spline, first, second))
    scale = np.dot(behaviour_lengths, spline_lengths) / np.dot(spline_lengths, spline_lengths)
    return Isometry(
        spline_correlation=_compute_correlation(spline_lengths, behaviour_lengths),
        linear_correlation=_compute_correlation(linear_lengths, behaviour_lengths),
        scale=float(scale),
    )
