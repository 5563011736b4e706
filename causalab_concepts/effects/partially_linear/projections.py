"""Gram matrices of the outcome and the projections HU, under the full and half-sample bases."""

from collections.abc import Mapping

import numpy as np

from causalab_concepts.core.chunking import stream_row_chunks
from causalab_concepts.effects.algebra import estimate_centroid, multiply_matrices
from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.design.fixed_effects import FixedEffects
from causalab_concepts.subspace.result import Subspace

MAX_CHUNK_ELEMENTS = 2**24


def stack_joint_bases(subspaces: Mapping[str, Subspace]) -> np.ndarray:
    """Return (1 + 2 splits, d, K) joint bases: from all the pairs, then from each half of them."""
    split_count = min(len(subspace.half_bases) for subspace in subspaces.values())
    concept_bases = []
    for subspace in subspaces.values():
        half_bases = subspace.half_bases[:split_count].reshape(-1, *subspace.basis.shape)
        concept_bases.append(np.concatenate([subspace.basis[None], half_bases]))
    return np.concatenate(concept_bases, axis=2)


def flatten_bases(bases: np.ndarray) -> np.ndarray:
    """Return (count, d, K) `bases` side by side, as one (d, count × K) matrix."""
    basis_count, width, k = bases.shape
    return bases.transpose(1, 0, 2).reshape(width, basis_count * k)


def compute_projection_grams(
    activations: np.ndarray, bases: np.ndarray, design: Design
) -> np.ndarray:
    """Return (1 + splits, 2 + 2K, 2 + 2K) centred, weighted Gram matrices of (y, HU₁, y, HU₂).

    U₁ and U₂ are a split's two bases in `bases`, which comes from `stack_joint_bases`. In the
    first matrix, both are the basis from all the pairs.
    """
    paired_bases = np.concatenate([bases[:1], bases])
    basis_count, _, k = paired_bases.shape
    gram_count = basis_count // 2
    gram_size = 2 + 2 * k
    axes = flatten_bases(paired_bases)
    origin = estimate_centroid(activations)
    y = design.center_columns(design.outcome)
    grams = np.zeros((gram_count, gram_size, gram_size))
    sums = np.zeros((gram_count, gram_size))
    for rows in stream_row_chunks(activations, basis_count * (k + 1)):
        columns = np.empty((basis_count, 1 + k, len(y[rows])))
        columns[:, 0] = y[rows]
        columns[:, 1:] = multiply_matrices(axes.T, (activations[rows] - origin).T).reshape(
            basis_count, k, -1
        )
        columns = columns.reshape(gram_count, gram_size, -1)
        weighted_columns = columns * design.weights[rows]
        grams += weighted_columns @ columns.transpose(0, 2, 1)
        sums += weighted_columns.sum(axis=2)
    return grams - sums[:, :, None] * sums[:, None] / len(design)


def compute_within_projection_grams(
    activations: np.ndarray, bases: np.ndarray, fixed_effects: FixedEffects, y: np.ndarray
) -> np.ndarray:
    """Return `compute_projection_grams` of the residuals on `fixed_effects`.

    Absorbing fixed effects needs all the rows at once, so the chunks are of bases.
    """
    paired_bases = np.concatenate([bases[:1], bases])
    basis_count, _, k = paired_bases.shape
    row_count = len(y)
    origin = estimate_centroid(activations)
    sqrt_weights = np.sqrt(fixed_effects.weights)[:, None]
    bases_per_chunk = 2 * max(MAX_CHUNK_ELEMENTS // (2 * row_count * (1 + k)), 1)
    grams = []
    for start in range(0, basis_count, bases_per_chunk):
        chunk_bases = paired_bases[start : start + bases_per_chunk]
        axes = flatten_bases(chunk_bases)
        columns = np.empty((row_count, len(chunk_bases), 1 + k))
        columns[:, :, 0] = y[:, None]
        for rows in stream_row_chunks(activations):
            projections = multiply_matrices(activations[rows] - origin, axes)
            columns[rows, :, 1:] = projections.reshape(len(projections), -1, k)
        residuals = fixed_effects.residualize(columns.reshape(row_count, -1)) * sqrt_weights
        residuals_by_split = residuals.reshape(row_count, -1, 2 + 2 * k).transpose(1, 0, 2)
        grams.append(residuals_by_split.transpose(0, 2, 1) @ residuals_by_split)
    return np.concatenate(grams)
