"""DML with an intrinsic coordinate as the treatment."""

import numpy as np
from planted_manifolds import (
    AXES,
    HOUR_ANGLES,
    OFFSET,
    RING_ACTIVATIONS,
    RING_LABELS,
    WIDTH,
    build_circle_points,
    fit_planted_subspace,
)

import causalab_concepts as cc


def test_the_effect_of_a_confounded_periodic_coordinate_is_recovered():
    row_count = 3000
    rng = np.random.default_rng(0)
    manifold = cc.fit_manifold(RING_ACTIVATIONS, RING_LABELS, True, subspace=fit_planted_subspace())
    confounder = rng.normal(size=row_count)
    angles = rng.vonmises(confounder, 0.7)
    activations = build_circle_points(angles) @ AXES + OFFSET + np.outer(confounder, AXES[2])
    activations += 0.05 * rng.normal(size=(row_count, WIDTH))
    outcome = np.sin(angles) + confounder + 0.3 * rng.normal(size=row_count)
    effect = cc.manifold_effect(outcome, activations, manifold)
    np.testing.assert_allclose(effect.rows["estimate"], np.sin(HOUR_ANGLES[1:]), atol=0.07)
