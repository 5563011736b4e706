"""What matching and transport share: treated and control rows, and the effect under a plan."""

from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from causalab_concepts.effects.analysis import Analysis, tabulate_estimates
from causalab_concepts.effects.design.builder import build_design
from causalab_concepts.effects.design.columns import (
    TableLike,
    require_aligned_indexes,
    to_finite_vector,
)
from causalab_concepts.effects.design.covariates import encode_covariates
from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.inference.covariance import compute_sampling_covariance
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError, OverlapError

MIN_ROWS_PER_ARM = 10
MIN_DOSE_CONTRAST = 0.1  # as a fraction of the difference in the dose before matching


@dataclass(frozen=True, repr=False, kw_only=True)
class MatchedEffect(Analysis):
    """The result of matching or of optimal transport.

    Attributes:
        effect: The average effect on the matched treated rows, in the outcome's units; for one
            edit, if the treatment is a concept.
        plan: (n, n) each treated row's weights on the control rows.
    """

    effect: Estimate
    plan: csr_array

    @property
    def att(self) -> float:
        """The point estimate of the average treatment effect on the treated."""
        return self.effect.estimate

    @property
    def balance(self) -> pd.DataFrame:
        """Each covariate's standardised mean difference, before and after matching."""
        return self.details["balance"]


@dataclass(frozen=True)
class Comparison:
    """Treated and control rows.

    Attributes:
        is_treated: (n,) mask.
        dose: (n,) amount of treatment, in `dose_unit`.
        covariates: (n, p) standardised columns to match on.
    """

    design: Design
    is_treated: np.ndarray
    dose: np.ndarray
    covariates: pd.DataFrame
    dose_unit: Literal["treatment", "edit"]

    def __post_init__(self) -> None:
        if self.design.is_weighted:
            raise InputError("Matching and transport take no weights or trials. Fit without them.")
        if self.design.absorbed_effects is not None:
            raise InputError(
                "Matching and transport take no absorbed fixed effects. Fit without "
                "`fixed_effects`, or with fewer groups."
            )
        treated_count = self.is_treated.sum()
        control_count = (~self.is_treated).sum()
        if min(treated_count, control_count) < MIN_ROWS_PER_ARM:
            raise InputError(
                f"`treated` must mark at least {MIN_ROWS_PER_ARM} treated and control rows each, "
                f"got {treated_count} and {control_count}."
            )
        if self.covariates.empty:
            raise InputError("`covariates` must have a column that varies, got none.")

    @property
    def treated_rows(self) -> np.ndarray:
        return np.flatnonzero(self.is_treated)

    @property
    def control_rows(self) -> np.ndarray:
        return np.flatnonzero(~self.is_treated)

    def estimate_att(self, title: str, plan: csr_array, correct_bias: bool) -> MatchedEffect:
        """Return the effect under a (treated, controls) `plan`, whose rows sum to 1, or to 0.

        A row that sums to 0 has no match. The effect is a weighted sum over the rows, whose terms
        give its variance (Otsu and Rai, 2017). It is divided by the same sum for the dose.
        """
        treated_rows = self.treated_rows
        control_rows = self.control_rows
        row_count = len(self.design)
        is_matched = plan.sum(axis=1) > 0.5
        matched_count = is_matched.sum()
        if matched_count < MIN_ROWS_PER_ARM:
            raise OverlapError(
                f"No overlap: {matched_count} of {len(treated_rows)} treated rows have a control "
                f"within the caliper, and {MIN_ROWS_PER_ARM} are needed. The groups differ most in "
                f"{self._tabulate_balance(None)['covariate'][0]}."
            )
        control_usage = plan.sum(axis=0)
        weights = np.zeros(row_count)
        weights[treated_rows] = is_matched / matched_count
        weights[control_rows] = -control_usage / matched_count

        targets = np.column_stack([self.design.outcome, self.dose])
        residuals = self._residualize_on_matched_controls(targets, control_usage)
        outcome_contrast, dose_contrast = weights @ (residuals if correct_bias else targets)
        unmatched_contrast = self.dose[treated_rows].mean() - self.dose[control_rows].mean()
        if dose_contrast < MIN_DOSE_CONTRAST * unmatched_contrast:
            raise OverlapError(
                f"No overlap: matched texts hardly differ in the concept, by {dose_contrast:.2g} "
                f"against {unmatched_contrast:.2g} before matching."
            )
        att = outcome_contrast / dose_contrast
        errors = residuals @ [1, -att]
        errors[treated_rows] -= errors[treated_rows][is_matched].mean()
        influence = weights * errors / dose_contrast
        variance, df = compute_sampling_covariance(influence[:, None], self.design)
        estimate = Estimate.from_variance(att, variance.item(), df)

        entries = plan.tocoo()
        entry_indices = (treated_rows[entries.row], control_rows[entries.col])
        keys = {"per": self.dose_unit, "treated": matched_count}
        return MatchedEffect(
            title=title,
            explanation=self._describe_matches(matched_count, len(treated_rows) - matched_count),
            rows=tabulate_estimates([(keys, estimate)]),
            plot="balance",
            figures={
                "unmatched_rows": treated_rows[~is_matched].tolist(),
                "controls_used": int((control_usage > 0).sum()),
            },
            details={"balance": self._tabulate_balance(weights)},
            effect=estimate,
            plan=csr_array((entries.data, entry_indices), shape=(row_count, row_count)),
        )

    def _residualize_on_matched_controls(
        self, targets: np.ndarray, control_usage: np.ndarray
    ) -> np.ndarray:
        """Return (n, q) residuals of a regression on the controls, weighted by their usage."""
        rows = self.control_rows
        regressors = np.column_stack([np.ones(len(targets)), self.covariates.to_numpy()])
        sqrt_usage = np.sqrt(control_usage)[:, None]
        coefficients = np.linalg.lstsq(regressors[rows] * sqrt_usage, targets[rows] * sqrt_usage)[0]
        return targets - regressors @ coefficients

    def _describe_matches(self, matched_count: int, unmatched_count: int) -> str:
        sentences = [
            f"The average effect of one {self.dose_unit} on {matched_count} treated rows (ATT), "
            "against matched control rows."
        ]
        if unmatched_count:
            sentences.append(f"{unmatched_count} had no match and were excluded.")
        sentences.append("Standardised mean differences should be near zero after matching.")
        if self.dose_unit == "edit":
            sentences.append("The interval treats the subspace as known.")
        return " ".join(sentences)

    def _tabulate_balance(self, weights: np.ndarray | None) -> pd.DataFrame:
        """Return differences in means over the pooled SD before matching, largest first."""
        treated = self.covariates[self.is_treated]
        controls = self.covariates[~self.is_treated]
        pooled_sd = np.sqrt((treated.var() + controls.var()) / 2).replace(0, 1)
        table = pd.DataFrame({"before": (treated.mean() - controls.mean()) / pooled_sd})
        if weights is not None:
            table["after"] = weights @ self.covariates / pooled_sd
        table = table.sort_values("before", key=np.abs, ascending=False)
        return table.reset_index(names="covariate")


def build_comparison(
    outcome: Effect | ArrayLike,
    treated: ArrayLike | str | None,
    covariates: TableLike | None,
    cluster: ArrayLike | None,
) -> Comparison:
    """Return the comparison for the leading arguments of `matching` and `transport`."""
    if isinstance(outcome, Effect):
        concept = outcome.resolve(cast("str | None", treated))
        return _build_concept_comparison(outcome, concept)
    require_aligned_indexes(y=outcome, treated=treated, covariates=covariates)
    if treated is None:
        raise InputError("`treated` must be 0 or 1 for each row, got None.")
    dose = to_finite_vector(treated, "`treated`")
    is_binary = np.isin(dose, (0, 1))
    if not is_binary.all():
        row = is_binary.argmin()
        raise InputError(f"`treated` must be 0 or 1, got {dose[row]:g} in row {row}.")
    if covariates is None:
        raise InputError("`covariates` must hold the columns to match on, got None.")
    design = build_design(outcome, np.arange(len(dose)), cluster=cluster)
    covariate_table = encode_covariates(covariates, len(dose))
    return Comparison(design, dose == 1, dose, covariate_table, "treatment")


def _build_concept_comparison(effect: Effect, concept: str) -> Comparison:
    """Return texts with more of the concept than the controls predict, against those with less.

    The controls have hundreds of dimensions, so they enter through their out-of-fold predictions
    of Y and Z.
    """
    dose_weights = effect.position(concept)
    predictions = effect.predictions
    z_predictions = predictions[:, 1:]
    dose = effect.z @ dose_weights
    predicted_dose = z_predictions @ dose_weights
    columns = {"expected outcome": predictions[:, 0], f"expected {concept}": predicted_dose}
    for axis in np.setdiff1d(np.arange(len(dose_weights)), effect.axes(concept)):
        columns[effect.names[axis]] = effect.z[:, axis] - z_predictions[:, axis]
    dose_residuals = dose - predicted_dose
    is_treated = dose_residuals > np.median(dose_residuals)
    return Comparison(
        effect.design, is_treated, dose, encode_covariates(columns, len(dose)), "edit"
    )
