"""Effects that vary with moderators, with uncertainty from both the clusters and the pairs.

An effect is linear in the (n, j) moderators. It is parameterised by its value at 1 + j vertices:
where all the moderators are 0, then where each in turn is 1. For indicators of groups, the vertices
are the groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from causalab_concepts.core.chunking import iter_row_chunks
from causalab_concepts.effects.algebra import compute_barycentric_coordinates
from causalab_concepts.effects.edit_effect.influence import InfluenceEstimate
from causalab_concepts.effects.edit_effect.label_correction import (
    MIN_LABELS_PER_CLASS,
    correct_with_labels,
)
from causalab_concepts.effects.edit_effect.result import EditEffects
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.effects.partially_linear.half_samples import HalfSampleFits
from causalab_concepts.effects.partially_linear.score import LinearFunctional, ResidualRegression
from causalab_concepts.effects.result import Effect


@dataclass(frozen=True)
class HeterogeneousEffect:
    """One concept's estimate for each contrast, and p-value for each hypothesis."""

    estimates: list[Estimate]
    p_values: list[float]


def estimate_heterogeneous_effects(
    effect: Effect,
    moderators: np.ndarray,
    contrast_matrix: np.ndarray,
    hypotheses: Sequence[np.ndarray],
) -> dict[str, HeterogeneousEffect]:
    """Return each concept's contrasts of its effects at the vertices, and joint tests of them.

    Args:
        moderators: (n, j) values.
        contrast_matrix: (q, 1 + j) combinations of the vertices to estimate.
        hypotheses: Each is (r, 1 + j) combinations that are all zero under its null hypothesis.
    """
    results: dict[str, HeterogeneousEffect] = {}
    if effect.edit_effects:
        results |= _estimate_edit_contrasts(
            effect.edit_effects, moderators, contrast_matrix, hypotheses
        )
    other_concepts = [concept for concept in effect.concepts if concept not in results]
    if other_concepts:
        results |= _estimate_theta_contrasts(
            effect, other_concepts, moderators, contrast_matrix, hypotheses
        )
    return {concept: results[concept] for concept in effect.concepts}


def partial_out_moderators(effect: Effect, moderators: np.ndarray) -> np.ndarray:
    """Return the effect's (repeats, n, 1 + K) residuals, minus their fit on (n, j) `moderators`."""
    vertex_weights = compute_barycentric_coordinates(moderators)
    weighted = vertex_weights.T * effect.design.weights
    coefficients = np.linalg.solve(weighted @ vertex_weights, weighted @ effect.residuals)
    return effect.residuals - vertex_weights @ coefficients


def _build_interactions(residuals: np.ndarray, vertex_weights: np.ndarray) -> np.ndarray:
    """Return (n, ..., 1 + vertices × K) from (n, ..., 1 + K): Ỹ, then Z̃ times each weight."""
    interactions = np.einsum("n...k,ng->n...gk", residuals[..., 1:], vertex_weights)
    flat_interactions = interactions.reshape(*interactions.shape[:-2], -1)
    return np.concatenate([residuals[..., :1], flat_interactions], axis=-1)


def _interact_half_sample_fits(effect: Effect, vertex_weights: np.ndarray) -> HalfSampleFits | None:
    """Return the effect's half-sample fits with Z̃ interacted, or None if it has none."""
    pooled_fits = effect.fit.halves
    if pooled_fits is None or pooled_fits.compute_residuals is None:
        return None
    row_count, vertex_count = vertex_weights.shape
    split_count, column_count, _ = pooled_fits.gram_matrices.shape
    weights = effect.design.weights
    gram_matrices = np.zeros(1)
    for chunk in iter_row_chunks(row_count, split_count * column_count * vertex_count):
        rows = np.arange(row_count)[chunk]
        residuals = pooled_fits.compute_residuals(rows).reshape(len(rows), split_count, 2, -1)
        columns = _build_interactions(residuals, vertex_weights[rows])
        columns = columns.reshape(len(rows), split_count, -1)
        weighted_columns = (columns.T * weights[rows]).swapaxes(0, 1)
        gram_matrices = gram_matrices + weighted_columns @ columns.swapaxes(0, 1)
    z_interactions = _build_interactions(effect.residuals[-1], vertex_weights)[:, 1:]
    full_sample_gram = (z_interactions.T * weights) @ z_interactions
    return HalfSampleFits(gram_matrices, full_sample_gram, pooled_fits.pair_unit_count)


def _estimate_theta_contrasts(
    effect: Effect,
    concepts: Sequence[str],
    moderators: np.ndarray,
    contrast_matrix: np.ndarray,
    hypotheses: Sequence[np.ndarray],
) -> dict[str, HeterogeneousEffect]:
    """Return the contrasts from the regression of Ỹ on Z̃ interacted with the moderators."""
    vertex_weights = compute_barycentric_coordinates(moderators)
    vertex_count = vertex_weights.shape[1]
    residuals = partial_out_moderators(effect, moderators)
    interactions = np.array([_build_interactions(split, vertex_weights) for split in residuals])
    halves = _interact_half_sample_fits(effect, vertex_weights)
    regression = ResidualRegression.fit(interactions, effect.design, halves, effect.fit.inflation)
    results = {}
    for concept in concepts:
        estimand = effect.scale(concept)
        vertex_effects = LinearFunctional(
            weights=block_diag(*[estimand.weights] * vertex_count),
            half_weights=np.kron(np.eye(vertex_count), estimand.half_weights),
        )
        estimates = regression.estimate_functional(vertex_effects.apply_contrasts(contrast_matrix))
        p_values = [
            regression.compute_joint_p_value(vertex_effects.apply_contrasts(hypothesis))
            for hypothesis in hypotheses
        ]
        results[concept] = HeterogeneousEffect(estimates, p_values)
    return results


def _has_labels_at_every_vertex(edits: EditEffects, concept: str, moderators: np.ndarray) -> bool:
    if concept not in edits.labels.sides:
        return False
    class_indicators = (edits.labels.sides[concept][:, None] == [0, 1]).astype(int)
    label_counts = (compute_barycentric_coordinates(moderators) != 0).T @ class_indicators
    return label_counts.min() >= MIN_LABELS_PER_CLASS


def _combine_vertex_effects(
    contrast_matrix: np.ndarray, vertex_effects: Sequence[InfluenceEstimate]
) -> list[InfluenceEstimate]:
    return [
        InfluenceEstimate.combine_linearly(zip(row, vertex_effects, strict=True))
        for row in contrast_matrix
    ]


def _estimate_edit_contrasts(
    edits: EditEffects,
    moderators: np.ndarray,
    contrast_matrix: np.ndarray,
    hypotheses: Sequence[np.ndarray],
) -> dict[str, HeterogeneousEffect]:
    """Return the contrasts from a new fit, since the main one may have absorbed the heterogeneity.

    Gold-standard labels correct the attenuation if every vertex has enough of them.
    """
    estimator = edits.estimator
    variance_estimator = estimator.variance_estimator
    results = {}
    for concept, edit_fit in estimator.fit_concepts(moderators).items():
        if _has_labels_at_every_vertex(edits, concept, moderators):
            corrected_fit = correct_with_labels(
                edit_fit, edits.labels, concept, estimator.design, moderators
            )
            vertex_effects = corrected_fit.vertex_effects
            contrasts = _combine_vertex_effects(contrast_matrix, vertex_effects)
            estimates = [variance_estimator.build_interval(contrast) for contrast in contrasts]
        else:
            vertex_effects = edit_fit.vertex_effects
            contrasts = _combine_vertex_effects(contrast_matrix, vertex_effects)
            estimates = [edits.estimate_per_edit(concept, contrast) for contrast in contrasts]
        p_values = []
        for hypothesis in hypotheses:
            tested_contrasts = _combine_vertex_effects(hypothesis, vertex_effects)
            p_values.append(variance_estimator.compute_joint_p_value(tested_contrasts))
        results[concept] = HeterogeneousEffect(estimates, p_values)
    return results
