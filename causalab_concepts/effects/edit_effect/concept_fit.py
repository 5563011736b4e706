"""The fit of ψ for one concept."""

from dataclasses import dataclass

import numpy as np

from causalab_concepts.effects.edit_effect.influence import InfluenceEstimate
from causalab_concepts.effects.riesz.solution import RieszSolution, SolverRecord


@dataclass(frozen=True)
class LabelPredictors:
    """Four (n,) predictors of whether a row has the concept.

    Attributes:
        probability: The probe's. For a subspace that has no pairs, it equals `position`.
        position: The activation's projection on the mean edit, in typical edits.
        residualized_probability: `probability`, less its fit on the covariates and fixed effects.
        predicted_outcome: The out-of-fold prediction of the outcome, less the same fit.
    """

    probability: np.ndarray
    position: np.ndarray
    residualized_probability: np.ndarray
    predicted_outcome: np.ndarray


@dataclass(frozen=True)
class SplitRecord:
    """The solver's choices, with the indices of their batch and their split."""

    batch_index: int
    split_index: int
    solver: SolverRecord


@dataclass(frozen=True)
class ConceptFit:
    """ψ and ρ, with all that they were computed from.

    Attributes:
        vertex_effects: ψ where every moderator is 0, then where each in turn is 1. Without
            moderators it holds ψ alone.
        attenuation_factor: ρ.
        min_attenuation_factor: The smallest ρ that the outcome's noise allows. A noisy measure of
            the concept leaves variance unexplained, so ψ is at least the partial R² times the
            effect, as in the bounds from a reverse regression.
        calibration_factor: See `RieszSolution.compute_calibration_factor`.
        residuals: (n, 2) a Ỹ and a Z̃ whose regression gives ψ.
        solution: The weights and the outcome's residuals.
    """

    vertex_effects: list[InfluenceEstimate]
    attenuation_factor: InfluenceEstimate
    min_attenuation_factor: float
    calibration_factor: float
    residuals: np.ndarray
    solution: RieszSolution
    label_predictors: LabelPredictors
    records: list[SplitRecord]

    @property
    def graded_effect(self) -> InfluenceEstimate:
        """ψ, for a fit without moderators."""
        return self.vertex_effects[0]
