"""The default learner for θ: splines, interactions, kernels and projection pursuit, debiased."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalab_concepts.core.chunking import release_mapped_pages
from causalab_concepts.effects.algebra import multiply_matrices
from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.nuisance.interface import Controls, Halves, Residuals
from causalab_concepts.effects.partially_linear.half_samples import HalfSampleFits
from causalab_concepts.effects.partially_linear.score import build_pseudo_residuals
from causalab_concepts.effects.riesz.batch import Batch, iterate_batches
from causalab_concepts.effects.riesz.feature_block import FeatureBlock
from causalab_concepts.effects.riesz.feature_space import build_feature_space
from causalab_concepts.effects.riesz.solution import (
    BatchSolution,
    RieszSolution,
    average_solutions,
)
from causalab_concepts.effects.riesz.solver import RieszSolver
from causalab_concepts.subspace.geometry import compute_dual_basis


def _compute_half_residuals(
    residuals: np.ndarray, residual_maps: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the (rows, splits, 2 + 2K) residuals under each half-sample's basis."""
    return np.tensordot(residuals[rows], residual_maps, 1)


def _build_half_fits(
    solution: RieszSolution,
    residuals: np.ndarray,
    design: Design,
    basis: np.ndarray,
    halves: Halves,
) -> HalfSampleFits:
    """Return the half-samples' fits. Each one's θ is the fitted outcome's slope along its axes."""
    split_count, _, _, axis_count = halves.bases.shape
    theta = solution.weights.T @ design.outcome
    remainder_slopes = solution.estimate_pair_effect_deviations()
    remainder_slopes = remainder_slopes.reshape(split_count, 2, axis_count)
    theta_changes = theta @ compute_dual_basis(basis).T @ halves.bases + remainder_slopes - theta

    # Each map adds Z̃ times the change in θ to Ỹ, and leaves Z̃ as it is.
    residual_maps = np.tile(np.eye(1 + axis_count)[:, None, None], (1, split_count, 2, 1))
    residual_maps[1:, :, :, 0] = theta_changes.transpose(2, 0, 1)
    residual_maps = residual_maps.reshape(1 + axis_count, split_count, -1)
    gram = design.compute_gram(residuals)
    half_grams = np.einsum("isa,ij,jsb->sab", residual_maps, gram, residual_maps)
    return HalfSampleFits(
        half_grams,
        design.compute_gram(residuals[:, 1:]),
        halves.units,
        partial(_compute_half_residuals, residuals, residual_maps),
    )


@dataclass(frozen=True)
class _SlopeProblem:
    """The regression of the outcome on (n, K) `treatments`, adjusting for the remainder R.

    R is the part of the (n, d) `activations` outside the (d, K) `basis`. A step from the mean along
    each of the (h, d) `half_axes` enters as a pair, so that the solver gives the slope along it.
    """

    outcome: np.ndarray
    treatments: np.ndarray
    treatment_sds: np.ndarray
    activations: np.ndarray
    basis: np.ndarray
    half_axes: np.ndarray

    def solve_batch(self, batch: Batch, folds: np.ndarray) -> BatchSolution:
        observed = self.activations[batch.row_indices]
        release_mapped_pages(self.activations)
        step_origins = np.tile(observed.mean(axis=0, dtype=np.float64), (len(self.half_axes), 1))
        remainder = np.vstack([observed, step_origins, step_origins + self.half_axes])
        coordinates = multiply_matrices(remainder, compute_dual_basis(self.basis))
        remainder -= multiply_matrices(coordinates, self.basis.T)
        solver = RieszSolver(batch, build_feature_space(batch, remainder), self.outcome, folds)

        treatments = batch.residualize(self.treatments[batch.row_indices] / self.treatment_sds)
        unpenalized = FeatureBlock.unchanged_by_edits(treatments, len(self.half_axes))
        pair_weights = np.zeros_like(unpenalized.pair_differences).T
        return solver.solve_contrasts(unpenalized, pair_weights, np.diag(1 / self.treatment_sds))


@dataclass(frozen=True)
class AutoLearner:
    """Estimates each treatment's coefficient as a contrast of `riesz.solver`."""

    def check(self, design: Design) -> None:
        """Accept every design."""

    def residuals(
        self,
        design: Design,
        treatments: np.ndarray,
        controls: Controls,
        splits: Iterable[np.ndarray],
        halves: Halves | None = None,
    ) -> Residuals:
        """Return, for each split, a Ỹ and a Z̃ whose regression gives the debiased θ."""
        activations = controls.states
        basis = controls.basis
        if not controls.fixed:
            activations = np.zeros((len(design), 1))
            basis = np.empty((1, 0))
            halves = None
        batch_design = design
        max_unpenalized_width = len(design) / CONSTANTS.min_rows_per_unpenalized_control
        if basis.size == 0 and activations.shape[1] < max_unpenalized_width:
            batch_design = replace(design, covariates=np.hstack([design.covariates, activations]))
        half_axes = halves.bases.swapaxes(2, 3) if halves else np.empty(0)
        problem = _SlopeProblem(
            outcome=design.outcome,
            treatments=treatments,
            treatment_sds=design.compute_sd(treatments),
            activations=activations,
            basis=basis,
            half_axes=half_axes.reshape(-1, len(basis)),
        )

        split_residuals = []
        calibration_factors = []
        for folds in splits:
            batches = [problem.solve_batch(batch, folds) for batch in iterate_batches(batch_design)]
            solution = average_solutions(batches, len(design))
            # The jitter of the unpenalized features must not shrink θ where overlap is weak.
            shrinkage = design.center_columns(treatments).T @ solution.weights
            solution = replace(solution, weights=solution.weights @ np.linalg.inv(shrinkage))
            split_residuals.append(
                build_pseudo_residuals(solution.weights, solution.out_of_fold_residuals, design)
            )
            calibration_factors.append(solution.compute_calibration_factor(design))

        half_fits = None
        if halves:
            half_fits = _build_half_fits(solution, split_residuals[-1], design, basis, halves)
        calibration_factor = float(np.mean(calibration_factors))
        return Residuals(np.array(split_residuals), half_fits, inflation=calibration_factor)
