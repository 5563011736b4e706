"""Difference-in-differences, on a plain table or on a panel of texts."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalab_concepts.data.panels import Panel, read_panel
from causalab_concepts.data.tables import Table
from causalab_concepts.effects.analysis import tabulate_estimates
from causalab_concepts.effects.design.columns import TableLike
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.effects.inference.significance import compute_satterthwaite_df
from causalab_concepts.effects.quasi_experimental.panel_effect import (
    MIN_CONCEPT_GAP,
    PanelEffect,
    describe_verdict,
    tabulate_gaps,
)
from causalab_concepts.effects.quasi_experimental.panel_grids import (
    build_concept_grids,
    build_outcome_grid,
)
from causalab_concepts.subspace.result import Subspace

MIN_CONCEPT_GAP_T = 3  # in standard errors; with a weaker first stage, no ratio is reported


def difference_in_differences(
    frame: pd.DataFrame | Table | str | Path,
    unit: str,
    time: str,
    outcome: str,
    treated: Any,
    start: Any,
    *,
    aggregate: str | None = None,
    covariates: TableLike | None = None,
    cluster: TableLike | None = None,
    weights: ArrayLike | None = None,
    activations: ArrayLike | None = None,
    subspace: Subspace | None = None,
    allow_rejected: bool = False,
) -> PanelEffect:
    """Estimate the change in units treated from `start` on, minus the change in the others.

    With `activations` of the rows' texts, also that in Z, and the effect of one edit.

    Args:
        frame: A table with a row for each unit and period.
        unit, time, outcome: The names of those columns.
        treated: The treated unit, or a list of them.
        start: Their first treated period.
        aggregate: "mean" or "sum", where a unit has several rows in a period.
        covariates, cluster, weights: With a value for each row.
        activations: (rows, d) of the rows' texts, to read with `subspace`.

    Returns:
        An analysis with `att`, in the outcome's units, and its `p_value`. With texts it also has
        `concept_gap`, in typical edits, and `per_edit`.

    Examples:
        >>> panel = pd.DataFrame({"town": np.arange(400) // 10, "year": np.arange(400) % 10})
        >>> panel["y"] = panel["year"] + 3 * ((panel["town"] < 20) & (panel["year"] >= 5)) + noise
        >>> round(cc.difference_in_differences(panel, "town", "year", "y", [*range(20)], 5).att)
        3
    """
    panel = read_panel(frame, unit, time, [outcome], treated, start, aggregate)
    panel, y = build_outcome_grid(panel, outcome, covariates, cluster, weights)
    concept_grids = build_concept_grids(panel, activations, subspace, allow_rejected)
    outcome_changes = _compute_pre_post_changes(y, panel)
    att = _estimate_mean_difference(outcome_changes, panel.treated)
    rows = [({"change in": outcome}, att)]
    concept_gap = None
    per_edit = None
    if concept_grids:
        dose_changes = _compute_pre_post_changes(concept_grids.dose, panel)
        first_stage = _estimate_mean_difference(dose_changes, panel.treated)
        rows.append(({"change in": "concept, in edits"}, first_stage))
        concept_gap = first_stage.estimate
        if abs(concept_gap) > max(MIN_CONCEPT_GAP, MIN_CONCEPT_GAP_T * first_stage.se):
            per_edit = att.estimate / concept_gap
            # Shifting the treated units by the ratio gives its delta-method interval.
            influence = (outcome_changes - per_edit * dose_changes) / concept_gap
            ratio = _estimate_mean_difference(influence + per_edit * panel.treated, panel.treated)
            rows.append(({"change in": f"{outcome} per edit"}, ratio))

    control_trend = y[~panel.treated].mean(axis=0)
    pre_treatment_gap = (y[panel.treated].mean(axis=0) - control_trend)[~panel.post].mean()
    explanation = (
        "The treated units' change, minus the other units' change. It is causal under the parallel "
        "trends assumption, so the gap should be flat in the pre-treatment periods."
    )
    return PanelEffect(
        title="Difference in differences",
        explanation=explanation + describe_verdict(subspace),
        rows=tabulate_estimates(rows),
        plot="gap",
        details={"gaps": tabulate_gaps(panel, y, control_trend + pre_treatment_gap)},
        att=att.estimate,
        p_value=att.p_value,
        concept_gap=concept_gap,
        per_edit=per_edit,
    )


def _compute_pre_post_changes(grid: np.ndarray, panel: Panel) -> np.ndarray:
    """Return each unit's post-treatment mean minus its pre-treatment mean in (units, periods)."""
    return grid[:, panel.post].mean(axis=1) - grid[:, ~panel.post].mean(axis=1)


def _estimate_mean_difference(values: np.ndarray, is_treated: np.ndarray) -> Estimate:
    """Return Welch's difference in means. A single treated unit takes the controls' variance."""
    treated = values[is_treated]
    controls = values[~is_treated]
    difference = treated.mean() - controls.mean()
    control_df = len(controls) - 1
    if len(treated) == 1:
        variance = controls.var(ddof=1) * (1 + 1 / len(controls))
        return Estimate.from_variance(difference, variance, control_df)
    treated_variance = treated.var(ddof=1) / len(treated)
    control_variance = controls.var(ddof=1) / len(controls)
    df = compute_satterthwaite_df(
        (treated_variance, len(treated) - 1), (control_variance, control_df)
    )
    return Estimate.from_variance(difference, treated_variance + control_variance, df)
