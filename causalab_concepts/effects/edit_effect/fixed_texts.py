"""Experiments that show a few fixed texts to many people, such as vignettes or two arms.

So few texts cannot identify a model of the confounders. But where two of them differ by an edit
like the pairs', the effect of that edit is the difference of their mean outcomes.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from causalab_concepts.core.text_diff import describe_edit
from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.design.fixed_effects import FixedEffects
from causalab_concepts.effects.edit_effect.text_matching import find_matched_text_pairs
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.nuisance.interface import Controls, Halves, Residuals
from causalab_concepts.effects.partially_linear.score import build_pseudo_residuals
from causalab_concepts.errors import InputError, OverlapError
from causalab_concepts.subspace.result import Subspace


def has_few_repeated_texts(text_codes: np.ndarray) -> bool:
    """Return whether the (n,) `text_codes` could be those of a fixed design."""
    text_count = text_codes.max() + 1
    max_count = min(CONSTANTS.max_fixed_texts, len(text_codes) / CONSTANTS.min_rows_per_fixed_text)
    return 2 <= text_count <= max_count


@dataclass(frozen=True)
class FixedTextLearner:
    """The learner for one fixed design.

    Attributes:
        weights: (n, K); times the outcome, they give each concept's mean matched difference.
        outcome_residuals: (n,) from the regression on the texts and the controls.
        calibration_factor: The rows over the residual degrees of freedom.
        notes: Which texts are compared, for each concept.
    """

    weights: np.ndarray
    outcome_residuals: np.ndarray
    calibration_factor: float
    notes: list[str]

    def check(self, design: Design) -> None:
        """Accept the design that this learner was built for."""

    def residuals(
        self,
        design: Design,
        treatments: np.ndarray,
        controls: Controls,
        splits: Iterable[np.ndarray],
        halves: Halves | None = None,
    ) -> Residuals:
        """Return residuals whose θ is the matched difference in the outcome over that in Z."""
        theta_weights = self.weights @ np.linalg.inv(treatments.T @ self.weights)
        residuals = build_pseudo_residuals(theta_weights, self.outcome_residuals, design)
        return Residuals(np.array([residuals for _ in splits]), inflation=self.calibration_factor)


def _solve_sparse_least_squares(matrix: sparse.sparray, target: np.ndarray) -> np.ndarray:
    tolerance = CONSTANTS.lsqr_tolerance
    max_iterations = CONSTANTS.max_lsqr_iterations
    return lsqr(matrix, target, atol=tolerance, btol=tolerance, iter_lim=max_iterations)[0]


def _build_regressors(design: Design, sqrt_weights: np.ndarray) -> sparse.csr_array:
    """Return the weighted indicators of the texts, then the fixed effects and the covariates."""
    indicators = FixedEffects([design.text_codes], design.weights).build_indicators(sqrt_weights)
    if design.absorbed_effects:
        indicators += design.absorbed_effects.build_indicators(sqrt_weights)
    return sparse.hstack([*indicators, design.covariates * sqrt_weights[:, None]], "csr")


def _compute_contrast_weights(
    regressors: sparse.csr_array, matched_pairs: np.ndarray
) -> np.ndarray | None:
    """Return the (n,) weights of the mean matched difference, or None if it is not identified."""
    if len(matched_pairs) == 0:
        return None
    contrast = np.zeros(regressors.shape[1])
    contrast[matched_pairs] = np.array([-1, 1]) / len(matched_pairs)
    weights = _solve_sparse_least_squares(regressors.T, contrast)
    if np.abs(regressors.T @ weights - contrast).max() > CONSTANTS.max_contrast_error:
        return None
    return weights


def _require_one_directed_axis(concept: str, subspace: Subspace) -> None:
    if not subspace.directed:
        raise InputError(
            f"With a few fixed texts, a concept must have two sides, but {concept} has more values."
        )
    if subspace.k > 1:
        raise InputError(
            f"With a few fixed texts, `k_features` must be 1, got {subspace.k} for {concept}."
        )


def _describe_comparison(
    concept: str, text_count: int, matched_pairs: np.ndarray, texts: np.ndarray | None
) -> str:
    edit = None if texts is None else describe_edit(*texts[matched_pairs[0]])
    example = f", as in {edit}" if edit else ""
    return (
        f"The {text_count} texts are taken as a fixed design. The effect of {concept} compares "
        f"{2 * len(matched_pairs)} of them, which differ two by two in that concept{example}. "
        "It is the effect of these very texts."
    )


def build_fixed_text_learner(
    design: Design,
    activations: np.ndarray,
    texts: np.ndarray | None,
    subspaces: Mapping[str, Subspace],
) -> FixedTextLearner:
    """Return the learner that compares each concept's matched texts.

    Raises:
        OverlapError: If no two texts differ in one of the concepts alone.
    """
    _, distinct_rows = np.unique(design.text_codes, return_index=True)
    text_count = len(distinct_rows)
    distinct_activations = activations[distinct_rows].astype(float)
    distinct_texts = None if texts is None else texts[distinct_rows]
    sqrt_weights = np.sqrt(design.weights)
    regressors = _build_regressors(design, sqrt_weights)

    concept_weights = []
    notes = []
    for concept, subspace in subspaces.items():
        _require_one_directed_axis(concept, subspace)
        matched_pairs = find_matched_text_pairs(subspace, distinct_activations, distinct_texts)
        weights = _compute_contrast_weights(regressors, matched_pairs)
        if weights is None:
            raise OverlapError(
                f"Poor overlap: of the {text_count} different texts, no two differ in {concept} "
                "alone, at equal covariates. Add texts that are one of the others with an "
                "edit like those of the pairs."
            )
        concept_weights.append(weights)
        notes.append(_describe_comparison(concept, text_count, matched_pairs, distinct_texts))

    outcome = design.center_columns(design.outcome) * sqrt_weights
    residuals = outcome - regressors @ _solve_sparse_least_squares(regressors, outcome)
    residual_df = len(design) - text_count - design.covariates.shape[1]
    return FixedTextLearner(
        weights=np.transpose(concept_weights) * sqrt_weights[:, None],
        outcome_residuals=residuals / sqrt_weights,
        calibration_factor=len(design) / max(residual_df, 1),
        notes=notes,
    )
