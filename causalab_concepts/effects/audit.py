"""What an effect per edit was computed from, so that a reader can recompute it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import stdtridf

from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.edit_effect.concept_fit import SplitRecord
from causalab_concepts.effects.edit_effect.result import EditEffects
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.inference.estimate import Estimate

SELECTED_FEATURE_COLUMNS = ["batch", "split", "fold", "kind", "name"]

type EstimatorName = Literal["edit_effect", "fixed_texts", "partially_linear"]


@dataclass(frozen=True)
class VarianceComponents:
    """The variance of the audited estimate, in the outcome's squared units.

    Attributes:
        observations: From sampling the observations. For ψ, it is `calibration_factor` times the
            cluster-robust variance of the sum of `weights * out_of_fold_residuals`.
        pairs: From sampling the pairs. For ψ, it is the cluster-robust variance of the sum of
            `pair_influence`.
        calibration_factor: It is already included in `observations`, and may be below 1.
        degrees_of_freedom: Those of the t interval.
    """

    observations: float
    pairs: float
    calibration_factor: float
    degrees_of_freedom: float

    @property
    def standard_error(self) -> float:
        return float(np.sqrt(self.observations + self.pairs))


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The inputs and the intermediate results of one concept's estimate. Arrays are read-only.

    With the default estimator, the audited estimate is ψ, which is `measurement.graded`. That is
    `per_edit` too, unless `scale="binary"` divides it by `attenuation_factor` or labels correct it.
    With any other estimator it is `per_edit`, and the attributes after `variance` are None.

    Attributes:
        concept: The concept's name.
        estimator: "edit_effect" (the default), "fixed_texts" or "partially_linear" (θ).
        estimate: `weights @ outcome`, in the outcome's units.
        weights: (n,) the Riesz representer, which includes any sampling weights and sums to 0.
        outcome: (n,) as it was analysed: with `trials`, the proportion.
        variance: The components of the standard error.
        in_sample_residuals: (n,) the outcome less its fit to all the rows.
        out_of_fold_residuals: (n,) the outcome less its fit to the rows outside the row's fold.
        leverage: (n,) on the covariates and their splines.
        extrapolation_bias: The allowance, in `calibration_factor`, for confounding outside the span
            of the observed activations. It is 0 with more distinct texts than dimensions.
        pair_influence: (m,) each pair's term in the error. None with `pair_uncertainty="none"`.
        attenuation_factor: ρ, which is `measurement.share`.
        min_attenuation_factor: The partial R², which bounds ρ from below in the default interval.
        batches: (n,) each row's batch.
        folds: (repeats, n) each row's fold within its batch.
        penalties: A row for each `batch` and `split`, with its `prediction_penalty`,
            `lower_penalty`, `undersmoothed_penalty` and `out_of_span_fraction`.
        selected_features: A row for each feature that the outcome selected in a `batch`, `split`
            and `fold`, with its `name` and its `kind`: word, product, step or spline.
    """

    concept: str
    estimator: EstimatorName
    estimate: float
    weights: np.ndarray
    outcome: np.ndarray
    variance: VarianceComponents
    in_sample_residuals: np.ndarray | None = None
    out_of_fold_residuals: np.ndarray | None = None
    leverage: np.ndarray | None = None
    extrapolation_bias: float | None = None
    pair_influence: np.ndarray | None = None
    attenuation_factor: float | None = None
    min_attenuation_factor: float | None = None
    batches: np.ndarray | None = None
    folds: np.ndarray | None = None
    penalties: pd.DataFrame | None = None
    selected_features: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return (
            f"Audit({self.concept!r}, {self.estimator}, estimate={self.estimate:.4g}, "
            f"se={self.variance.standard_error:.4g}, rows={len(self.weights)})"
        )


def _view_read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _tabulate_penalties(records: Sequence[SplitRecord]) -> pd.DataFrame:
    rows = [
        {
            "batch": record.batch_index,
            "split": record.split_index,
            "prediction_penalty": record.solver.prediction_penalty,
            "lower_penalty": record.solver.lower_penalty,
            "undersmoothed_penalty": record.solver.undersmoothed_penalty,
            "out_of_span_fraction": record.solver.out_of_span_fraction,
        }
        for record in records
    ]
    return pd.DataFrame(rows)


def _tabulate_selected_features(records: Sequence[SplitRecord]) -> pd.DataFrame:
    rows = []
    for record in records:
        for fold, features in enumerate(record.solver.selected_features):
            for feature in features:
                rows.append(
                    (record.batch_index, record.split_index, fold, feature.kind, feature.name)
                )
    return pd.DataFrame(rows, columns=SELECTED_FEATURE_COLUMNS)


def build_edit_effect_audit(concept: str, edit_effects: EditEffects) -> Audit:
    """Return the audit of ψ, from what its fit kept."""
    estimator = edit_effects.estimator
    fit = edit_effects.concept_fits[concept]
    solution = fit.solution
    covariances = estimator.variance_estimator.compute_observation_and_pair_covariances(
        [fit.graded_effect]
    )
    variance = VarianceComponents(
        observations=covariances.observations.item(),
        pairs=covariances.pairs.item(),
        calibration_factor=fit.calibration_factor,
        degrees_of_freedom=float(covariances.degrees_of_freedom),
    )
    pair_influence = fit.graded_effect.pair_influence.get(concept)

    batches = np.empty(len(estimator.design), int)
    folds = np.empty(estimator.folds.shape, int)
    for record in fit.records:
        batches[record.solver.row_indices] = record.batch_index
        folds[record.split_index, record.solver.row_indices] = record.solver.folds
    return Audit(
        concept=concept,
        estimator="edit_effect",
        estimate=float(fit.graded_effect.value),
        weights=_view_read_only(solution.weights[:, 0]),
        outcome=_view_read_only(estimator.design.outcome),
        variance=variance,
        in_sample_residuals=_view_read_only(solution.in_sample_residuals),
        out_of_fold_residuals=_view_read_only(solution.out_of_fold_residuals),
        leverage=_view_read_only(solution.leverage),
        extrapolation_bias=solution.extrapolation_bias.item(),
        pair_influence=None if pair_influence is None else _view_read_only(pair_influence),
        attenuation_factor=float(fit.attenuation_factor.value),
        min_attenuation_factor=float(fit.min_attenuation_factor),
        batches=_view_read_only(batches),
        folds=_view_read_only(folds),
        penalties=_tabulate_penalties(fit.records),
        selected_features=_tabulate_selected_features(fit.records),
    )


def _recover_degrees_of_freedom(estimate: Estimate) -> float:
    """Return the degrees of freedom of the t interval of `estimate`."""
    if estimate.se == 0:
        return np.inf
    critical_value = (estimate.ci_high - estimate.estimate) / estimate.se
    return float(stdtridf((1 + CONSTANTS.confidence_level) / 2, critical_value))


def build_theta_audit(
    concept: str,
    estimator: EstimatorName,
    per_edit: Estimate,
    weights: np.ndarray,
    calibration_factor: float,
    design: Design,
) -> Audit:
    """Return the audit of a `per_edit` that is a linear function of θ, with its (n,) `weights`."""
    variance = VarianceComponents(
        observations=per_edit.se_observations**2,
        pairs=per_edit.se_pairs**2,
        calibration_factor=calibration_factor,
        degrees_of_freedom=_recover_degrees_of_freedom(per_edit),
    )
    return Audit(
        concept=concept,
        estimator=estimator,
        estimate=per_edit.estimate,
        weights=_view_read_only(weights),
        outcome=_view_read_only(design.outcome),
        variance=variance,
    )
