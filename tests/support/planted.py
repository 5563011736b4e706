"""Simulated activations with a known concept direction and a known effect."""

import numpy as np

import causalab_concepts as cc


def draw_orthonormal_axes(width, count, seed=0):
    """Return (count, width) random orthonormal rows."""
    gaussian = np.random.default_rng(seed).normal(size=(width, count))
    return np.linalg.qr(gaussian).Q.T


def simulate_pairs(direction, count=100, noise=0.1, seed=0):
    """Return (count, d) negative and positive activations that differ by `direction` plus noise."""
    rng = np.random.default_rng([seed, 7])
    negative = rng.normal(size=(count, len(direction)))
    positive = negative + direction + noise * rng.normal(size=negative.shape)
    return negative, positive


def fit_planted_subspace(direction, **pair_options):
    """Return the subspace that is fitted to `simulate_pairs`."""
    return cc.fit_subspace(*simulate_pairs(direction, **pair_options))


def simulate_confounded_data(rows=2000, width=24, effect=1.0, seed=0):
    """Return y, H and the concept's axis. Another direction drives both the concept and y."""
    rng = np.random.default_rng([seed, 8])
    concept_axis, confounder_axis = draw_orthonormal_axes(width, 2)
    activations = rng.normal(size=(rows, width))
    activations += np.outer(activations @ confounder_axis, concept_axis)
    coefficients = effect * concept_axis + 2 * confounder_axis
    y = activations @ coefficients + rng.normal(size=rows)
    return y, activations, concept_axis


def simulate_binary_concept(rows=1000, width=24, step=2.0, seed=0):
    """Return H, a binary treatment, its confounder, and a subspace.

    H determines the confounder, but measures the treatment with error.
    """
    rng = np.random.default_rng([seed, 9])
    concept_axis, confounder_axis = draw_orthonormal_axes(width, 2)
    untreated_activations = rng.normal(size=(rows, width))
    confounder = untreated_activations @ confounder_axis
    propensity = 1 / (1 + np.exp(-confounder))
    is_treated = rng.random(rows) < propensity
    activations = untreated_activations + step * np.outer(is_treated, concept_axis)
    subspace = fit_planted_subspace(step * concept_axis, count=150, seed=seed)
    return activations, is_treated.astype(float), confounder, subspace
