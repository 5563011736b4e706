import numpy as np
import planted
from hypothesis import given
from hypothesis import strategies as st

import causalab_concepts as cc

U, V, W = planted.draw_orthonormal_axes(40, 3)


@given(
    st.integers(1, 4), st.integers(0, 99), st.sampled_from(["minimal_pair_pca", "mean_difference"])
)
def test_the_decomposition_is_exact_and_orthogonal(k, seed, method):
    negative, positive = planted.simulate_pairs(U, 30, seed=seed)
    subspace = cc.fit_subspace(negative, positive, k, method, splits=2)
    activations = np.random.default_rng(seed).normal(size=(7, 40))
    coordinates, residual = subspace.decompose(activations)
    np.testing.assert_allclose(coordinates @ subspace.basis.T + residual, activations, atol=1e-12)
    np.testing.assert_allclose(residual @ subspace.basis, 0, atol=1e-12)
    np.testing.assert_allclose(subspace.basis.T @ subspace.basis, np.eye(k), atol=1e-12)


def test_oblique_coordinates_recover_the_coefficients_of_correlated_axes():
    oblique_axis = 0.8 * U + 0.6 * V
    subspaces = {
        "a": planted.fit_planted_subspace(U, noise=0),
        "b": planted.fit_planted_subspace(oblique_axis, noise=0),
    }
    coordinates, residual = cc.decompose([2 * U - 3 * oblique_axis + W], subspaces)
    np.testing.assert_allclose(coordinates, [[2, -3]], atol=1e-9)
    np.testing.assert_allclose(residual, [W], atol=1e-9)
