"""Synthetic control (§8.2), on a plain table or on a panel of texts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from causalab_concepts.data.panels import Panel, read_panel
from causalab_concepts.data.tables import Table
from causalab_concepts.effects.design.columns import TableLike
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
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.result import Subspace

MIN_PRE_PERIODS = 2
TIE_BREAKING_PENALTY = 1e-5


def synthetic_control(
    frame: pd.DataFrame | Table | str | Path,
    unit: str,
    time: str,
    outcome: str,
    treated: Any,
    start: Any,
    *,
    predictors: Sequence[str] = (),
    aggregate: str | None = None,
    covariates: TableLike | None = None,
    cluster: TableLike | None = None,
    weights: ArrayLike | None = None,
    activations: ArrayLike | None = None,
    subspace: Subspace | None = None,
    allow_rejected: bool = False,
) -> PanelEffect:
    """Compare one treated unit with the weighted donors that best match it before `start`.

    The trajectories of the outcome, of each predictor, and of Z and R if `activations` of the
    rows' texts are given, count equally. The p-value is the unit's rank, among placebo fits for
    every donor, by its squared gap after `start` over that before. `covariates`, `cluster` and
    `weights` have a value for each row; the outcome is adjusted for the first.

    Args:
        predictors: Further columns whose earlier values the donors should match. The other
            arguments are those of `difference_in_differences`.

    Returns:
        An analysis with `att`, in the outcome's units, its `p_value`, the donors' `weights` and
        each period's `gaps`.

    Examples:
        >>> panel = pd.DataFrame({"town": np.arange(400) // 20, "year": np.arange(400) % 20})
        >>> panel["y"] = panel["year"] + 3 * ((panel["town"] == 0) & (panel["year"] >= 12)) + noise
        >>> round(cc.synthetic_control(panel, "town", "year", "y", 0, 12).att)
        3
    """
    panel = read_panel(frame, unit, time, [outcome, *predictors], treated, start, aggregate)
    _validate_panel(panel)
    panel, y = build_outcome_grid(panel, outcome, covariates, cluster, weights)
    concept_grids = build_concept_grids(panel, activations, subspace, allow_rejected)
    grids = [y, *map(panel.read_column_grid, predictors)]
    if concept_grids:
        grids += [concept_grids.dose, concept_grids.remainder]
    donor_weights = _fit_all_donor_weights(_build_matching_features(grids, panel), panel)

    (treated_index,) = np.flatnonzero(panel.treated)
    treated_weights = donor_weights[treated_index]
    gaps = y - donor_weights @ y
    pre_mse = (gaps[:, ~panel.post] ** 2).mean(axis=1)
    post_mse = (gaps[:, panel.post] ** 2).mean(axis=1)
    mse_ratios = post_mse / np.maximum(pre_mse, 1e-12 * y.var() or 1)
    att = float(gaps[treated_index, panel.post].mean())
    p_value = float((mse_ratios >= mse_ratios[treated_index]).mean())
    concept_gap = None
    per_edit = None
    if concept_grids:
        post_doses = concept_grids.dose[:, panel.post].mean(axis=1)
        concept_gap = float(post_doses[treated_index] - treated_weights @ post_doses)
        if abs(concept_gap) > MIN_CONCEPT_GAP:
            per_edit = att / concept_gap

    explanation = (
        "The gap between the unit and its synthetic control, a weighted average of the donors that "
        "matches it in the pre-treatment periods. Grey lines are the placebo gaps of the untreated "
        "units, and the p-value is the unit's rank among them."
    )
    has_poor_overlap = _is_outside_donor_range(y, panel)
    if has_poor_overlap:
        explanation += (
            " Poor overlap: the unit mostly lies outside the donors' range before treatment, so no "
            "weighted average matches it and the gap is biased."
        )
    summary_row = {
        "att": att,
        "p_value": p_value,
        "concept_gap": concept_gap,
        "per_edit": per_edit,
        "rmse_before": np.sqrt(pre_mse[treated_index]),
    }
    treated_name = panel.units[treated_index]
    weight_table = pd.DataFrame({"unit": panel.units, "weight": treated_weights})[~panel.treated]
    return PanelEffect(
        title=f"Synthetic control for {treated_name}",
        explanation=explanation + describe_verdict(subspace),
        rows=pd.DataFrame([summary_row]).dropna(axis=1),
        plot="gap",
        figures={"poor_overlap": has_poor_overlap},
        details={
            "weights": weight_table.sort_values("weight", ascending=False, ignore_index=True),
            "gaps": tabulate_gaps(panel, y, treated_weights @ y),
            "placebos": _tabulate_placebo_gaps(gaps, panel, treated_name),
        },
        att=att,
        p_value=p_value,
        concept_gap=concept_gap,
        per_edit=per_edit,
    )


def fit_simplex_weights(donors: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return non-negative weights with sum 1 whose average of the `donors` is nearest `target`.

    For differences D, min ‖Dw‖² + (Σw − 1)² over w ≥ 0 is solved by a multiple of them, exactly.
    Where several solutions fit equally well, a small ridge penalty selects the most uniform one.
    """
    differences = (donors - target).T
    system = np.vstack(
        [
            differences / (np.linalg.norm(differences) or 1),
            TIE_BREAKING_PENALTY * np.eye(len(donors)),
            np.ones(len(donors)),
        ]
    )
    right_hand_side = np.r_[np.zeros(len(system) - 1), 1]
    weights, _ = nnls(system, right_hand_side, maxiter=100 * len(donors))
    return weights / weights.sum()


def _validate_panel(panel: Panel) -> None:
    treated_count = panel.treated.sum()
    if treated_count > 1:
        raise InputError(
            f"Synthetic control takes one treated unit, and `treated` has {treated_count}. Use "
            "difference_in_differences."
        )
    pre_period_count = (~panel.post).sum()
    if pre_period_count < MIN_PRE_PERIODS:
        raise InputError(
            f"Synthetic control needs {MIN_PRE_PERIODS} periods before `start`, got "
            f"{pre_period_count}. Use difference_in_differences."
        )


def _build_matching_features(grids: Sequence[np.ndarray], panel: Panel) -> np.ndarray:
    """Return each unit's pre-treatment values in (units, periods, ...) grids of equal variance."""
    blocks = []
    for grid in grids:
        block = grid[:, ~panel.post].reshape(len(grid), -1)
        total_sd = np.sqrt(block.var(axis=0).sum())
        blocks.append(block / (total_sd or 1))
    features = np.hstack(blocks)
    if features.shape[1] > len(features):  # the same distances, in as many columns as units
        features = np.linalg.qr(features.T).R.T
    return features


def _fit_all_donor_weights(features: np.ndarray, panel: Panel) -> np.ndarray:
    """Return (units, units) each unit's weights on the other untreated units."""
    unit_count = len(features)
    donor_weights = np.zeros((unit_count, unit_count))
    for index in range(unit_count):
        is_donor = ~panel.treated & (np.arange(unit_count) != index)
        donor_weights[index, is_donor] = fit_simplex_weights(features[is_donor], features[index])
    return donor_weights


def _is_outside_donor_range(y: np.ndarray, panel: Panel) -> bool:
    """Return whether the treated unit is beyond every donor in most pre-treatment periods."""
    pre_outcomes = y[:, ~panel.post]
    (treated_outcomes,) = pre_outcomes[panel.treated]
    donor_outcomes = pre_outcomes[~panel.treated]
    is_above = treated_outcomes > donor_outcomes.max(axis=0)
    is_below = treated_outcomes < donor_outcomes.min(axis=0)
    return bool((is_above | is_below).mean() > 0.5)


def _tabulate_placebo_gaps(gaps: np.ndarray, panel: Panel, treated_name: str) -> pd.DataFrame:
    """Return a row for each untreated unit and period, from (units, periods) `gaps`."""
    wide_table = pd.DataFrame(gaps.T, columns=panel.units).drop(columns=treated_name)
    long_table = wide_table.melt(var_name="unit", value_name="gap")
    return long_table.assign(period=np.tile(panel.periods, wide_table.shape[1]))
