"""The behaviour manifold, and the scores of paths against it."""

import numpy as np
from planted_manifolds import HOUR_ANGLES, compute_hour_distributions

import causalab_concepts as cc
from causalab_concepts.manifolds.scores import compute_teleportation


def test_a_behaviour_path_holds_distributions_and_scores_better_than_a_mixture():
    distributions = compute_hour_distributions(HOUR_ANGLES, concentration=30)
    manifold = cc.fit_behaviour_manifold(distributions, range(12), True)
    path = manifold.path(9, 2, 50)
    assert path.min() >= 0
    np.testing.assert_allclose(path.sum(axis=1), 1)
    assert manifold.distance(path).max() < 1e-6
    mixture_path = np.linspace(path[0], path[-1], 50)
    assert manifold.distance(mixture_path).max() > 0.5

    unsteered = manifold.compute_distributions(range(12))
    intermediate_indices = np.array([10, 11, 0, 1])
    assert compute_teleportation(path, unsteered, intermediate_indices) < 0.02
    assert compute_teleportation(mixture_path, unsteered, intermediate_indices) > 0.95
