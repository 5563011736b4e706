"""Activations with a known curve in three of their 30 dimensions, for the manifold tests."""

import numpy as np
import planted

import causalab_concepts as cc

WIDTH = 30
OFFSET = 3
AXES = planted.draw_orthonormal_axes(WIDTH, 3)
HOUR_ANGLES = np.arange(12) * np.pi / 6


def build_circle_points(angles):
    """Return (n, 3) points on the unit circle in the first two coordinates."""
    return np.c_[np.cos(angles), np.sin(angles), np.zeros_like(angles)]


def sample_activations(points, samples_per_point=30, noise_sd=0.02):
    """Return noisy activations around each of the (n, 3) `points`, and each row's point index."""
    labels = np.repeat(np.arange(len(points)), samples_per_point)
    noise = noise_sd * np.random.default_rng(0).normal(size=(len(labels), WIDTH))
    return points[labels] @ AXES + OFFSET + noise, labels


def project_to_planted_axes(activations):
    """Return the (n, 3) coordinates of `activations`, as `sample_activations` took them."""
    return (activations - OFFSET) @ AXES.T


RING_ACTIVATIONS, RING_LABELS = sample_activations(build_circle_points(HOUR_ANGLES))


def fit_planted_subspace(activations=RING_ACTIVATIONS, labels=RING_LABELS, k=2):
    """Return the subspace of pairs that share one of 30 contexts, which vary on the third axis."""
    contexts = np.arange(len(labels)) % 30
    first_rows, second_rows = cc.pair_values(labels, contexts)
    activations = activations + np.outer(np.sin(contexts), AXES[2])
    pair_labels = (labels[first_rows], labels[second_rows])
    return cc.fit_subspace(activations[first_rows], activations[second_rows], k, labels=pair_labels)


def compute_hour_distributions(angles, concentration=6):
    """Return (n, 12) von Mises distributions over the hours, centred at `angles`."""
    weights = np.exp(concentration * np.cos(angles[:, None] - HOUR_ANGLES))
    return weights / weights.sum(axis=1, keepdims=True)
