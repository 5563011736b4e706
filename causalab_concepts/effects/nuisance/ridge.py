"""The ridge nuisance learner. `gram_ridge` has its equations."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import qr

from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.nuisance.fold_grams import LazyDataMatrix
from causalab_concepts.effects.nuisance.gram_ridge import CrossFittedRidge
from causalab_concepts.effects.nuisance.interface import Controls, Halves, Residuals
from causalab_concepts.effects.partially_linear.score import compute_variance_inflation
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.geometry import compute_coordinates

MAX_SPAN_FRACTION = 0.7  # of the dimensions; a larger span does not repay its QR decomposition


@dataclass(frozen=True)
class Ridge:
    """The paper's learner. `penalty` is scikit-learn's `alpha`; by default it is tuned."""

    penalty: float | None = None

    def __post_init__(self) -> None:
        if self.penalty is not None and not self.penalty > 0:
            raise InputError(f"`penalty` must be positive, got {self.penalty}.")

    def check(self, design: Design) -> None:
        """Refuse covariates with rare levels."""
        design.require_common_levels()

    def residuals(
        self,
        design: Design,
        treatments: np.ndarray,
        controls: Controls,
        splits: Iterable[np.ndarray],
        halves: Halves | None = None,
    ) -> Residuals:
        """Return the out-of-fold ridge residuals, with their variance inflation and penalty."""
        design = design.apply_within_transform()
        targets = np.column_stack([design.outcome, design.absorb_fixed_effects(treatments)])
        activations, basis, halves = _reduce_to_row_span(
            design.absorb_fixed_effects(controls.states), controls.basis, halves
        )
        width, k = controls.basis.shape
        full_width = width - k + treatments.shape[1]
        penalty = self.penalty if controls.fixed else np.inf

        split_residuals = []
        split_instruments = []
        for folds in splits:
            ridge = None  # frees the previous split's Gram matrices first
            matrix = LazyDataMatrix(activations, targets, design, folds)
            ridge = CrossFittedRidge(matrix, basis, full_width, penalty)
            residuals, instruments = ridge.compute_residuals_and_instruments()
            split_residuals.append(residuals)
            split_instruments.append(instruments)
        assert ridge is not None
        values = np.array(split_residuals)

        half_sample_fits = None
        if halves:
            full_sample_gram = design.compute_gram(values[-1, :, 1:])
            half_sample_fits = ridge.fit_half_samples(halves, full_sample_gram)
        return Residuals(
            values=values,
            halves=half_sample_fits,
            inflation=compute_variance_inflation(values, np.array(split_instruments), design),
            penalty=ridge.penalty if controls.fixed else None,
        )

    def compute_prognostic_score(
        self, design: Design, controls: Controls, folds: np.ndarray
    ) -> np.ndarray:
        """Return (n,) R's term in an out-of-fold prediction of Y from (Z, X, R).

        It serves as a control of one dimension. Z is not penalised, so the variation that it shares
        with R is attributed to Z.
        """
        design = design.apply_within_transform()
        activations = design.absorb_fixed_effects(controls.states)
        z = design.center_columns(compute_coordinates(activations, controls.basis))
        covariates_and_z = np.hstack([design.covariates, z / design.compute_sd(z)])
        design = replace(design, covariates=covariates_and_z)
        matrix = LazyDataMatrix(activations, design.outcome[:, None], design, folds)
        ridge = CrossFittedRidge(matrix, controls.basis, len(controls.basis), self.penalty)
        # A residual map holds the negated coefficients of the prediction.
        activation_selector = np.zeros((matrix.column_count, 1))
        activation_selector[matrix.penalized_columns] = -1
        score_maps = [maps[:, :1] * activation_selector for maps in ridge.residual_maps]
        return matrix.apply_fold_maps(score_maps)[:, 0]


def _reduce_to_row_span(
    activations: np.ndarray, basis: np.ndarray, halves: Halves | None
) -> tuple[np.ndarray, np.ndarray, Halves | None]:
    """Return the arguments in coordinates of their joint span, if it has far fewer dimensions."""
    row_count = len(activations)
    width, k = basis.shape
    bases = [basis]
    if halves is not None:
        bases.extend(halves.bases.reshape(-1, width, k))
    if row_count + len(bases) * k > MAX_SPAN_FRACTION * width:
        return activations, basis, halves
    # With [Hᵀ, axes] = Q T, the columns of T are their coordinates, and Q is never needed.
    vectors = np.hstack([activations.T, *bases])
    _, triangular_factor = qr(vectors, overwrite_a=True, mode="raw", check_finite=False)
    span_coordinates = triangular_factor.T
    span_width = len(span_coordinates)
    reduced_bases = span_coordinates[row_count:].reshape(len(bases), k, span_width).swapaxes(1, 2)
    if halves is not None:
        halves = replace(halves, bases=reduced_bases[1:].reshape(-1, 2, span_width, k))
    return span_coordinates[:row_count], reduced_bases[0], halves
