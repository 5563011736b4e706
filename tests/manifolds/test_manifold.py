"""Fitted manifolds, and their paths, follow planted curves."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted_manifolds import (
    RING_ACTIVATIONS,
    RING_LABELS,
    build_circle_points,
    fit_planted_subspace,
    project_to_planted_axes,
    sample_activations,
)

import causalab_concepts as cc


@pytest.fixture(scope="module")
def ring_subspace():
    return fit_planted_subspace()


@pytest.mark.parametrize("geometry", ["spline", "density"])
def test_a_path_on_a_circle_takes_the_shorter_arc(geometry):
    manifold = cc.fit_manifold(RING_ACTIVATIONS, RING_LABELS, periodic=True)
    path = manifold.path(10, 3, steps=20, geometry=geometry)
    assert path.shape == (20, 30)
    expected = build_circle_points(np.linspace(10, 15, 20) * np.pi / 6)
    np.testing.assert_allclose(project_to_planted_axes(path), expected, atol=0.04)


@pytest.mark.parametrize("geometry", ["spline", "density"])
def test_a_path_on_a_helix_follows_every_turn(geometry):
    def build_helix_points(angles):
        return build_circle_points(angles) + np.outer(angles, [0, 0, 0.2])

    activations, labels = sample_activations(build_helix_points(np.arange(25) * np.pi / 6))
    path = cc.fit_manifold(activations, labels).path(3, 21, 55, geometry)
    expected = build_helix_points(np.linspace(3, 21, 55) * np.pi / 6)
    np.testing.assert_allclose(project_to_planted_axes(path), expected, atol=0.05)


@given(
    coordinates=st.lists(st.floats(0.01, 10.99), min_size=1, max_size=5),
    periodic=st.booleans(),
    smoothing=st.sampled_from([0, 0.3]),
)
def test_s_inverse_inverts_s(coordinates, periodic, smoothing):
    manifold = cc.fit_manifold(RING_ACTIVATIONS, RING_LABELS, periodic, smoothing=smoothing)
    np.testing.assert_allclose(manifold.s_inverse(manifold.s(coordinates)), coordinates, atol=1e-5)


def test_smoothing_reduces_noise_and_preserves_periodicity():
    circle = build_circle_points(np.arange(60) * np.pi / 30)
    activations, labels = sample_activations(circle, samples_per_point=1, noise_sd=0.1)
    interpolating = cc.fit_manifold(activations, labels, True, smoothing=0)
    smoothed = cc.fit_manifold(activations, labels, True, smoothing=30)

    def compute_mean_error(manifold):
        return np.abs(project_to_planted_axes(manifold.s(np.arange(60))) - circle).mean()

    assert compute_mean_error(smoothed) < 0.6 * compute_mean_error(interpolating)
    np.testing.assert_allclose(smoothed.s(0.5), smoothed.s(60.5), atol=1e-9)


def test_every_path_in_a_subspace_keeps_the_complement_constant(ring_subspace):
    manifold = cc.fit_manifold(RING_ACTIVATIONS, RING_LABELS, True, subspace=ring_subspace)
    for geometry in ("linear", "spline", "density"):
        _, complement = ring_subspace.decompose(manifold.path(0, 5, geometry=geometry))
        assert np.ptp(complement, axis=0).max() < 1e-12
    diameter = project_to_planted_axes(manifold.path(0, 6, 21, "linear"))
    assert np.linalg.norm(diameter[10]) < 0.02


def test_stage_one_detects_a_curved_concept(ring_subspace):
    assert ring_subspace.diagnostics.curvature == pytest.approx(0.5, abs=0.03)
    assert ring_subspace.verdict == "clean"
    one_axis_subspace = fit_planted_subspace(k=1)
    assert "curved, not linear" in " ".join(one_axis_subspace.reasons)
    assert one_axis_subspace.verdict != "clean"
    line = np.outer(np.arange(12) / 4, [1, 0, 0])
    activations, labels = sample_activations(line, noise_sd=0.5)
    assert fit_planted_subspace(activations, labels, k=1).diagnostics.curvature < 0.05


@pytest.mark.parametrize(
    ("activations", "labels", "options", "message"),
    [
        (RING_ACTIVATIONS[:60], RING_LABELS[:60], {}, "there are 2"),
        (RING_ACTIVATIONS, RING_LABELS, {"order": range(13)}, "needs texts.*'12'"),
        (RING_ACTIVATIONS, RING_LABELS, {"order": range(11)}, "lacks.*'11'"),
        (RING_ACTIVATIONS, RING_LABELS, {"order": [*range(12), 3]}, "repeats.*'3'"),
        (
            np.vstack([RING_ACTIVATIONS, RING_ACTIVATIONS[:30]]),
            np.r_[RING_LABELS, [12] * 30],
            {},
            "0 and 12 coincide",
        ),
        (RING_ACTIVATIONS, RING_LABELS[1:], {}, "for each of 360"),
        (RING_ACTIVATIONS, RING_LABELS, {"periodic": 5}, "period of 5"),
    ],
)
def test_invalid_input_is_refused(activations, labels, options, message):
    with pytest.raises(cc.InputError, match=message):
        cc.fit_manifold(activations, labels, **options)
