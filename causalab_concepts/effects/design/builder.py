"""Construction of a `Design` from the user's columns, with the checks that can refuse one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalab_concepts.core.grouping import find_connected_components
from causalab_concepts.effects.design.columns import (
    TableLike,
    encode_factors,
    get_column_name,
    read_weights,
    require_aligned_indexes,
    to_finite_vector,
)
from causalab_concepts.effects.design.covariates import MAX_COVARIATE_COLUMNS, encode_covariates
from causalab_concepts.effects.design.design import (
    MAX_GROUP_WEIGHT_FRACTION,
    MIN_RELIABLE_CLUSTERS,
    MIN_ROWS,
    Design,
    Note,
    NoteKind,
    VariableRoles,
)
from causalab_concepts.effects.design.fixed_effects import FixedEffects
from causalab_concepts.effects.design.folds import check_group_counts, choose_fold_units
from causalab_concepts.errors import InputError

MAX_CLUSTER_DIMENSIONS = 3
MIN_NONMODAL_ROWS = 20
MAX_COLLINEARITY_CHECK_ROWS = 5000


def build_design(
    outcome: ArrayLike,
    text_codes: np.ndarray,
    covariates: TableLike | None = None,
    cluster: TableLike | None = None,
    weights: ArrayLike | None = None,
    folds: int = 5,
    fixed_effects: TableLike | None = None,
    trials: ArrayLike | None = None,
    fixed_texts: bool = False,
) -> Design:
    """Return the validated design of n rows. Arguments not listed are those of `estimate_effect`.

    Args:
        text_codes: (n,) codes that are equal for rows whose texts are identical.
        folds: The number of cross-fitting folds that the design must support.
        trials: (n,) counts. The outcome becomes a proportion, and each row's weight is multiplied
            by its number of trials.
        fixed_texts: Whether the texts are fixed stimuli, of which one may have most of the weight.
    """
    row_count = len(text_codes)
    require_aligned_indexes(
        y=outcome,
        covariates=covariates,
        cluster=cluster,
        weights=weights,
        fixed_effects=fixed_effects,
        trials=trials,
    )
    y, row_weights = _read_outcome_and_weights(outcome, weights, trials, row_count)
    cluster_factors = encode_factors(cluster, row_count, "cluster")
    fixed_effect_factors = encode_factors(fixed_effects, row_count, "fixed_effects")
    if len(cluster_factors) > MAX_CLUSTER_DIMENSIONS:
        raise InputError(
            f"`cluster` may have at most {MAX_CLUSTER_DIMENSIONS} columns, got "
            f"{len(cluster_factors)}."
        )

    covariate_notes: list[Note] = []
    covariate_table = encode_covariates(covariates, row_count, covariate_notes)
    design = Design(
        outcome=y,
        covariates=covariate_table.to_numpy(),
        weights=row_weights / row_weights.mean(),
        is_weighted=weights is not None or trials is not None,
        clusters=tuple(sorted(cluster_factors.values(), key=np.max)),
        text_codes=text_codes,
        fold_units=text_codes,
        note_records=tuple(covariate_notes),
    )
    if fixed_effect_factors:
        design = _add_fixed_effects(design, list(fixed_effect_factors.values()))
    if design.covariates.shape[1] > MAX_COVARIATE_COLUMNS:
        raise InputError(
            f"`covariates` must not expand to more than {MAX_COVARIATE_COLUMNS} columns, got "
            f"{design.covariates.shape[1]}. Use fewer."
        )
    _require_nonmodal_outcomes(y)
    _require_residual_variance(y, design.covariates)

    count_notes = check_group_counts(text_codes, design.clusters, folds)
    fold_units, fold_notes = choose_fold_units(text_codes, design.clusters, folds)
    for cluster_codes in design.clusters:
        _require_no_dominant_group(design, cluster_codes, "cluster")
    if not fixed_texts:
        _require_no_dominant_group(design, text_codes, "text")

    roles = VariableRoles(
        outcome=_classify_outcome(y, has_trials=trials is not None),
        covariates=_list_covariate_names(covariates),
        fixed_effects=list(fixed_effect_factors),
        cluster=_list_cluster_names(design, cluster_factors, fixed_effect_factors),
        weights=_list_weight_names(trials, weights),
    )
    note_records = (*design.note_records, *count_notes, *fold_notes)
    return replace(design, fold_units=fold_units, note_records=note_records, roles=roles)


def _read_outcome_and_weights(
    outcome: ArrayLike, weights: ArrayLike | None, trials: ArrayLike | None, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) outcome, as a proportion of any `trials`, and (n,) unnormalised weights."""
    y = to_finite_vector(outcome, "The outcome", row_count)
    if row_count < MIN_ROWS:
        raise InputError(
            f"There are {row_count} usable rows, and an effect needs at least {MIN_ROWS}."
        )
    row_weights = read_weights(weights, row_count)
    if trials is not None:
        trial_counts = to_finite_vector(trials, "`trials`", row_count)
        y = _compute_proportions(y, trial_counts)
        row_weights = row_weights * trial_counts
    if np.ptp(y) == 0:
        raise InputError(
            f"The outcome has one value in every row, {y[0]:g}. Check that it is the right column."
        )
    return y, row_weights


def _compute_proportions(success_counts: np.ndarray, trial_counts: np.ndarray) -> np.ndarray:
    is_out_of_range = (success_counts < 0) | (success_counts > trial_counts)
    is_fractional = success_counts % 1 > 0
    is_invalid = (trial_counts <= 0) | is_out_of_range | is_fractional
    if is_invalid.any():
        row = is_invalid.argmax()
        raise InputError(
            f"Row {row} has {success_counts[row]:g} out of {trial_counts[row]:g} trials. The "
            "outcome must be an integer from 0 to `trials`, and `trials` must be positive."
        )
    return success_counts / trial_counts


def _add_fixed_effects(design: Design, factors: Sequence[np.ndarray]) -> Design:
    """Return `design` with factors of few levels as covariates, and the other factors absorbed."""
    row_count = len(design)
    fixed_effects = FixedEffects(factors, design.weights)
    notes = _check_fixed_effects(design, fixed_effects)

    min_absorbed_levels = min(MIN_RELIABLE_CLUSTERS, row_count / 3)
    absorbed_factors = []
    indicator_blocks = []
    for codes in fixed_effects.codes:
        if codes.max() + 1 >= min_absorbed_levels:
            absorbed_factors.append(codes)
        else:
            indicator_blocks.append(encode_covariates(codes.astype(str), row_count).to_numpy())

    if not absorbed_factors:
        absorbed_effects = None
    elif indicator_blocks:
        absorbed_effects = FixedEffects(absorbed_factors, design.weights)
    else:
        absorbed_effects = fixed_effects  # shares the cached factorisation
    clusters, absorbed_df = _merge_clusters_with_factors(design.clusters, absorbed_factors)
    return replace(
        design,
        covariates=np.hstack([design.covariates, *indicator_blocks]),
        clusters=clusters,
        note_records=(*design.note_records, *notes),
        fixed_effects=fixed_effects,
        absorbed_effects=absorbed_effects,
        absorbed_df=min(absorbed_df, fixed_effects.rank),
    )


def _check_fixed_effects(design: Design, fixed_effects: FixedEffects) -> list[Note]:
    """Return a note on any singleton groups, and refuse if too little variation remains."""
    row_count = len(design)
    is_singleton = [np.bincount(codes)[codes] == 1 for codes in fixed_effects.codes]
    singleton_count = np.any(is_singleton, axis=0).sum()
    if row_count - singleton_count < MIN_ROWS:
        raise InputError(
            f"`fixed_effects` must leave at least {MIN_ROWS} rows outside singleton groups, got "
            f"{row_count - singleton_count}. Use broader groups."
        )
    residual_df = row_count - fixed_effects.rank
    if residual_df < MIN_ROWS / 2:
        raise InputError(
            f"`fixed_effects` must leave at least {MIN_ROWS / 2:g} residual degrees of freedom, "
            f"got {residual_df}. Use broader groups."
        )
    within_sd = design.compute_sd(fixed_effects.residualize(design.outcome[:, None]))
    if within_sd < 1e-6 * design.compute_sd(design.outcome):
        raise InputError(
            "The outcome does not vary within the groups of `fixed_effects`. Use broader groups."
        )
    if not singleton_count:
        return []
    message = (
        f"Rows in singleton fixed-effect groups do not contribute to the estimate "
        f"({singleton_count:,} here)."
    )
    return [Note(NoteKind.SINGLETON_GROUPS, message)]


def _merge_clusters_with_factors(
    clusters: Sequence[np.ndarray], absorbed_factors: Sequence[np.ndarray]
) -> tuple[tuple[np.ndarray, ...], int]:
    """Return the clusters to use with absorbed factors, and the degrees of freedom those cost.

    Demeaning correlates the errors within a group. A factor that is nested in the clusters needs
    no correction. One whose groups contain whole clusters widens the clusters, and one that
    crosses them costs degrees of freedom instead. The default clusters are the largest factor.
    """
    merged_clusters = list(clusters or absorbed_factors[:1])
    absorbed_df = 0
    for factor_codes in absorbed_factors:
        components = [find_connected_components(factor_codes, codes) for codes in merged_clusters]
        component_max_codes = np.array([codes.max() for codes in components])
        cluster_max_codes = np.array([codes.max() for codes in merged_clusters])
        is_nested = (component_max_codes == cluster_max_codes).any()
        if is_nested:
            continue
        finest_index = int(component_max_codes.argmax())
        if component_max_codes[finest_index] >= factor_codes.max() / 2:
            merged_clusters[finest_index] = components[finest_index]
        else:
            absorbed_df += int(factor_codes.max())
    return tuple(merged_clusters), absorbed_df


def _require_nonmodal_outcomes(y: np.ndarray) -> None:
    """Refuse an outcome that so rarely differs from its mode that no interval would be valid."""
    _, value_counts = np.unique(y, return_counts=True)
    nonmodal_count = len(y) - value_counts.max()
    if nonmodal_count < min(MIN_NONMODAL_ROWS, len(y) / 10):
        raise InputError(
            f"The outcome has one value in all but {nonmodal_count} rows, and an interval needs "
            f"{MIN_NONMODAL_ROWS} such rows. Add data, or use a more frequent outcome."
        )


def _require_residual_variance(y: np.ndarray, covariates: np.ndarray) -> None:
    """Refuse covariates whose R² for the outcome is above 0.9999, in a subsample of the rows."""
    stride = len(y) // MAX_COLLINEARITY_CHECK_ROWS + 1
    centered_y = y[::stride] - y[::stride].mean()
    regressors = covariates[::stride] - covariates[::stride].mean(axis=0)
    if not 0 < regressors.shape[1] < len(centered_y) / 2:
        return
    coefficients = np.linalg.lstsq(regressors.T @ regressors, regressors.T @ centered_y)[0]
    residuals = centered_y - regressors @ coefficients
    if residuals @ residuals < 1e-4 * (centered_y @ centered_y):
        raise InputError(
            "`covariates` give the outcome exactly (R² is above 0.9999). Remove any that were "
            "derived from it."
        )


def _require_no_dominant_group(design: Design, codes: np.ndarray, group_noun: str) -> None:
    weight_fraction = design.compute_dominant_weight_fraction(codes)
    if weight_fraction:
        raise InputError(
            f"One {group_noun} holds {weight_fraction:.0%} of the rows' weight, and a reliable "
            f"interval needs at most {MAX_GROUP_WEIGHT_FRACTION:.0%}. Leave it out, sample from "
            "it, or cap `weights`."
        )


def _classify_outcome(y: np.ndarray, has_trials: bool) -> Literal["amount", "chance", "share"]:
    if has_trials:
        return "share"
    if np.isin(y, (0, 1)).all():
        return "chance"
    return "amount"


def _list_covariate_names(covariates: TableLike | None) -> list[str]:
    labels = pd.DataFrame(covariates).columns
    return [str(label) if isinstance(label, str) else f"covariate {label}" for label in labels]


def _list_cluster_names(
    design: Design,
    cluster_factors: Mapping[str, np.ndarray],
    fixed_effect_factors: Mapping[str, np.ndarray],
) -> list[str]:
    """Return the names of the clustering dimensions, in the order of `design.clusters`."""
    if not design.clusters:
        return []
    if cluster_factors:
        return sorted(cluster_factors, key=lambda name: cluster_factors[name].max())
    return [max(fixed_effect_factors, key=lambda name: fixed_effect_factors[name].max())]


def _list_weight_names(trials: ArrayLike | None, weights: ArrayLike | None) -> list[str]:
    names = []
    if trials is not None:
        names.append(get_column_name(trials, "trials"))
    if weights is not None:
        names.append(get_column_name(weights, "weights"))
    return names
