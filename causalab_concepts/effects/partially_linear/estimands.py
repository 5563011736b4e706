"""θ in the units that are reported: per typical edit, per SD, and per unit of a coordinate."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.partially_linear.half_samples import (
    HalfSampleFits,
    extract_half_grams,
)
from causalab_concepts.effects.partially_linear.score import LinearFunctional, ResidualRegression
from causalab_concepts.subspace.geometry import compute_dual_basis
from causalab_concepts.subspace.result import Subspace


def _build_functional(stacked_weights: np.ndarray) -> LinearFunctional:
    """Return the functional of (1 + 2 splits, q, K) weights, ordered as in `stack_joint_bases`."""
    weights = stacked_weights[0]
    half_weights = stacked_weights[1:].reshape(-1, 2, *weights.shape)
    return LinearFunctional(weights, half_weights)


@dataclass(frozen=True)
class Estimands:
    """The reported effects, as linear functionals of θ.

    Attributes:
        per_edit: For each concept, the effect of the pairs' mean edit.
        per_sd: For each concept, the effect of one SD of its first coordinate.
        per_unit: For each of the K axes, the effect of one unit of its coordinate.
    """

    per_edit: LinearFunctional
    per_sd: LinearFunctional
    per_unit: LinearFunctional

    @classmethod
    def from_subspaces(
        cls,
        subspaces: Mapping[str, Subspace],
        bases: np.ndarray,
        projection_grams: np.ndarray,
        row_count: int,
    ) -> Estimands:
        """Return the estimands, given `stack_joint_bases` and `compute_projection_grams`."""
        basis_count, width, k = bases.shape
        concept_edits = []
        for subspace in subspaces.values():
            half_edits = subspace.half_edits.reshape(-1, width)[: basis_count - 1]
            concept_edits.append(np.vstack([subspace.edit, half_edits]))
        mean_edits = np.stack(concept_edits, axis=1)

        # The first Gram matrix holds the full-sample basis twice, so one copy is dropped.
        axis_grams = extract_half_grams(projection_grams)[:, :, 1:, 1:].reshape(-1, k, k)[1:]
        to_coordinates = np.linalg.inv(bases.transpose(0, 2, 1) @ bases)
        sums_of_squares = np.einsum("bij,bjl,bil->bi", to_coordinates, axis_grams, to_coordinates)
        coordinate_sds = np.sqrt(sums_of_squares / row_count)
        axis_counts = [subspace.k for subspace in subspaces.values()]
        first_axes = np.cumsum([0, *axis_counts[:-1]])
        return cls(
            per_edit=_build_functional(mean_edits @ compute_dual_basis(bases)),
            per_sd=_build_functional(coordinate_sds[:, None] * np.eye(k)[first_axes]),
            per_unit=_build_functional(np.tile(np.eye(k), (basis_count, 1, 1))),
        )


def fit_unadjusted_regression(
    subspace: Subspace,
    axis_indices: np.ndarray,
    z: np.ndarray,
    bases: np.ndarray,
    projection_grams: np.ndarray,
    design: Design,
    include_pair_uncertainty: bool,
    within_grams: np.ndarray | None = None,
) -> tuple[ResidualRegression, Estimands]:
    """Return the regression of Y on one concept's projections HU alone, and its estimands.

    Args:
        axis_indices: The concept's columns in the joint `bases`.
        z: (n, K) oblique coordinates in the joint basis.
        projection_grams: From `compute_projection_grams`.
        within_grams: From `compute_within_projection_grams`. With them, the regression adjusts for
            the fixed effects, and for nothing else.
    """
    k = bases.shape[2]
    gram_indices = np.r_[0, 1 + axis_indices, 1 + k, 2 + k + axis_indices]
    grams = projection_grams[:, gram_indices[:, None], gram_indices]
    projections = z @ (bases[0].T @ subspace.basis)
    columns = design.center_columns(np.column_stack([design.outcome, projections]))
    concept_bases = bases[:, :, axis_indices]
    estimands = Estimands.from_subspaces({"": subspace}, concept_bases, grams, len(design))
    if within_grams is not None and design.fixed_effects:
        grams = within_grams[:, gram_indices[:, None], gram_indices]
        columns = design.fixed_effects.residualize(columns)
    halves = None
    if include_pair_uncertainty:
        projection_columns = slice(1, 1 + len(axis_indices))
        full_sample_gram = grams[0, projection_columns, projection_columns]
        halves = HalfSampleFits(grams[1:], full_sample_gram, subspace.diagnostics.units)
    return ResidualRegression.fit(columns[None], design, halves), estimands
