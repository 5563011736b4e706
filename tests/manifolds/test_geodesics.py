"""The density and pullback geodesics equal known shortest paths."""

from itertools import product

import numpy as np
import pytest
from planted_manifolds import (
    build_circle_points,
    compute_hour_distributions,
    project_to_planted_axes,
    sample_activations,
)

import causalab_concepts as cc
from causalab_concepts.manifolds.geodesics import solve_pullback_geodesic


def build_sphere_points(degrees):
    """Return (n, 3) points on the unit sphere, from (n, 2) latitudes and longitudes."""
    latitudes, longitudes = np.radians(degrees).T
    horizontal = build_circle_points(longitudes) * np.cos(latitudes)[:, None]
    return horizontal + np.outer(np.sin(latitudes), [0, 0, 1])


def test_the_density_geodesic_on_a_sphere_is_the_great_circle():
    grid = np.array(list(product(range(-75, 76, 15), range(0, 360, 20))))
    activations, grid_indices = sample_activations(
        build_sphere_points(grid), samples_per_point=3, noise_sd=0.002
    )
    manifold = cc.fit_manifold(activations, grid[grid_indices], (False, True))
    start = (45, 0)
    end = (45, 120)
    start_point, end_point = build_sphere_points(np.array([start, end]))
    angle = np.arccos(start_point @ end_point)
    fractions = np.linspace(0, 1, 20)[:, None]
    start_weights = np.sin((1 - fractions) * angle) / np.sin(angle)
    end_weights = np.sin(fractions * angle) / np.sin(angle)
    great_circle = start_weights * start_point + end_weights * end_point

    density_path = project_to_planted_axes(manifold.path(start, end, 20, "density"))
    np.testing.assert_allclose(density_path, great_circle, atol=0.02)
    spline_path = project_to_planted_axes(manifold.path(start, end))
    assert np.abs(spline_path - great_circle).max() > 0.2
    with pytest.raises(cc.InputError, match="did not converge"):
        manifold.path(start, end, geometry="density", max_iterations=1)


def test_the_pullback_geodesic_recovers_the_path_that_gave_the_target_behaviour():
    def compute_behaviour(points):
        angles = np.arctan2(points[:, 1], points[:, 0])
        concentrations = 6 * np.linalg.norm(points, axis=1)[:, None]
        return np.sqrt(compute_hour_distributions(angles, concentrations))

    arc = build_circle_points(np.linspace(0, 2, 15))[:, :2]
    chord = np.linspace(arc[0], arc[-1], 15)
    target = compute_behaviour(arc)
    path = solve_pullback_geodesic(compute_behaviour, chord, target, spacing=0.5, epsilon=1e-4)
    np.testing.assert_allclose(path, arc, atol=0.02)
    with pytest.raises(cc.InputError, match="did not converge"):
        solve_pullback_geodesic(compute_behaviour, chord, target, spacing=0.5, max_iterations=1)
