"""A panel's outcome and activations, as grids of units by periods."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.grouping import find_connected_components, renumber_codes
from causalab_concepts.data.panels import Panel
from causalab_concepts.data.parsing.numeric_cells import read_numbers
from causalab_concepts.effects.design.columns import TableLike, encode_factors, read_weights
from causalab_concepts.effects.design.covariates import encode_covariates
from causalab_concepts.effects.design.fixed_effects import FixedEffects
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.result import Subspace


@dataclass(frozen=True)
class ConceptGrids:
    """Each cell's mean activations, decomposed.

    Attributes:
        dose: (units, periods) position on the concept, in typical edits.
        remainder: (units, periods, d) R, the part outside the subspace.
    """

    dose: np.ndarray
    remainder: np.ndarray


def build_outcome_grid(
    panel: Panel,
    outcome: str,
    covariates: TableLike | None,
    cluster: TableLike | None,
    weights: ArrayLike | None,
) -> tuple[Panel, np.ndarray]:
    """Return the panel with its weights, and its (units, periods) covariate-adjusted outcome.

    The panel's tests rest on which units were treated, so they are valid under any dependence
    between rows, unless whole clusters of units were treated at once.
    """
    row_count = len(panel.cell_indices)
    unit_codes = panel.cell_indices // len(panel.periods)
    for name, codes in encode_factors(cluster, row_count, "cluster").items():
        has_fewer_levels = codes.max() < unit_codes.max()
        if has_fewer_levels and find_connected_components(unit_codes, codes).max() == codes.max():
            raise InputError(
                f"A panel treats its units as independent, and {name} holds several whole units. "
                "Use whole clusters as the units."
            )
    if weights is not None:
        panel = replace(panel, weights=read_weights(weights, row_count))
    y = read_numbers(panel.table, outcome).to_numpy()
    covariate_matrix = encode_covariates(covariates, row_count).to_numpy()
    if covariate_matrix.size:
        y = _adjust_for_covariates(y, covariate_matrix, panel)
    return panel, panel.aggregate_to_grid(y[:, None], outcome)[..., 0]


def _adjust_for_covariates(y: np.ndarray, covariates: np.ndarray, panel: Panel) -> np.ndarray:
    """Return (rows,) `y` minus the covariates' linear term.

    The slopes come from a two-way fixed-effects regression on the untreated rows, so the treatment
    cannot affect them.
    """
    unit_codes, period_codes = np.divmod(panel.cell_indices, len(panel.periods))
    is_treated = panel.treated[unit_codes] & panel.post[period_codes]
    fit_mask = ~is_treated & ~np.isnan(y)
    weights = panel.weights[fit_mask]
    factors = [renumber_codes(unit_codes[fit_mask]), renumber_codes(period_codes[fit_mask])]
    fit_columns = np.column_stack([y, covariates])[fit_mask]
    residuals = FixedEffects(factors, weights).residualize(fit_columns)
    residuals *= np.sqrt(weights / weights.mean())[:, None]
    y_residuals = residuals[:, 0]
    covariate_residuals = residuals[:, 1:]
    is_varying = covariate_residuals.std(axis=0) > 1e-6
    slopes = np.linalg.lstsq(covariate_residuals[:, is_varying], y_residuals, rcond=1e-8)[0]
    return y - covariates[:, is_varying] @ slopes


def build_concept_grids(
    panel: Panel, activations: ArrayLike | None, subspace: Subspace | None, allow_rejected: bool
) -> ConceptGrids | None:
    """Return the decomposed cell means of (rows, d) `activations`, or None if there are none."""
    if activations is None and subspace is None:
        return None
    if subspace is None:
        raise InputError("`subspace` is required with `activations`, got None.")
    if activations is None:
        raise InputError("`activations` is required with `subspace`, got None.")
    matrix = subspace.check(activations)
    if len(matrix) != len(panel.cell_indices):
        raise InputError(
            f"`activations` must have the panel's {len(panel.cell_indices)} rows, "
            f"got {len(matrix)}."
        )
    subspace.admitted(allow_rejected)
    cell_means = panel.aggregate_to_grid(matrix, "The text", mean=True)
    step = subspace.typical_step()
    z = cell_means @ subspace.basis
    return ConceptGrids(dose=z @ step / (step @ step), remainder=cell_means - z @ subspace.basis.T)
