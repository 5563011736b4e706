import numpy as np
import planted
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles

from causalab_concepts.subspace.geometry import compute_principal_axes, compute_principal_cosines


@given(st.integers(12, 260), st.integers(5, 260), st.integers(1, 4), st.integers(0, 99))
def test_principal_axes_are_the_right_singular_vectors(row_count, width, k, seed):
    rows = np.random.default_rng(seed).normal(size=(row_count, width)) + 0.3
    expected = np.linalg.svd(rows, full_matrices=False).Vh[:k].T
    axes = compute_principal_axes(rows, k)
    np.testing.assert_allclose(np.abs(axes.T @ expected), np.eye(k), atol=1e-5)


@given(st.integers(1, 4), st.integers(0, 99))
def test_principal_cosines_equal_those_of_scipy(k, seed):
    first_basis = planted.draw_orthonormal_axes(9, k, seed).T
    second_basis = planted.draw_orthonormal_axes(9, 3, seed + 1).T
    expected = np.cos(subspace_angles(first_basis, second_basis))[::-1]
    cosines = compute_principal_cosines(first_basis, second_basis)
    np.testing.assert_allclose(cosines, expected, atol=1e-9)
