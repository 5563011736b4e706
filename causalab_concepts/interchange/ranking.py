"""Ranks sites by attribution patching, and confirms the best with exact interchange."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from causalab_concepts.core.sites import RESIDUAL_STREAM, Component, Layer
from causalab_concepts.errors import InputError
from causalab_concepts.interchange.grid import HeadSelection, MethodSpec, SiteGrid, list_sites
from causalab_concepts.interchange.results import Cells
from causalab_concepts.interchange.swaps import Swap
from causalab_concepts.interchange.task import InterchangeTask
from causalab_concepts.models.intervention.batch import InterventionBatch
from causalab_concepts.subspace.pair_activations import PairActivations
from causalab_concepts.subspace.registry import AUTO_CANDIDATES

DEFAULT_CONFIRMED_SITE_COUNT = 4


def _estimate_log_odds_ratios(
    task: InterchangeTask, swaps: Sequence[Swap], pair_indices: np.ndarray
) -> np.ndarray:
    """Return each swap's log odds-ratio to first order in its delta (attribution patching)."""

    def sum_batch_attributions(batch: InterventionBatch) -> list[float]:
        gradients = batch.compute_gradients([swap.site for swap in swaps])
        alignment = task.align_batch(batch)
        is_negative_text = [row.text_index < len(task) for row in batch.rows]
        source_answer_signs = np.where(is_negative_text, 1, -1)
        totals = []
        for swap in swaps:
            gradient = batch.select_site_columns(swap.site, gradients[swap.site.whole])
            activations = batch.get_clean_activations(swap.site)
            patch = swap.build_patch(alignment)
            delta = patch.compute_delta(activations, batch.patchable_positions)
            row_attributions = (gradient * delta).sum(dim=(1, 2)).cpu().numpy()
            totals.append(row_attributions @ source_answer_signs)
        return totals

    experiment = task.build_experiment(pair_indices)
    totals_by_batch = list(experiment.map_batches(sum_batch_attributions))
    return np.sum(totals_by_batch, axis=0) / (2 * len(pair_indices))


def rank_sites(
    task: InterchangeTask,
    layers: Sequence[Layer] | None = None,
    method: str = AUTO_CANDIDATES[0],
    k: int = 1,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    *,
    component: Component | Sequence[Component] = RESIDUAL_STREAM,
    head: HeadSelection = None,
    confirm: int = DEFAULT_CONFIRMED_SITE_COUNT,
    activations: PairActivations | None = None,
) -> Cells:
    """Rank all sites by one gradient pass, and score the best by exact held-out interchange.

    See `interchange_sweep` for the other arguments.

    Args:
        component: One component, or a list.
        head: One head, or "each".
        confirm: How many sites are scored exactly.
        activations: The pairs' activations at these layers, if the bases should not be fitted at
            the position where they are swapped.

    Returns:
        The `confirm` cells, the best first, each with its `site` and its `log_odds_ratio`. The
        list's `estimates` is a table that ranks all the sites.

    Examples:
        >>> best = cc.rank_sites(task, layers=[0, 4], confirm=1)
        >>> best[0].layer, len(best.estimates)
        (4, 2)
    """
    components = [component] if isinstance(component, str) else list(component)
    if confirm < 1:
        raise InputError(f"`confirm` must be at least 1, got {confirm}.")
    if not components:
        raise InputError("`component` must name at least one component, got an empty list.")
    if activations is not None and len(components) > 1:
        raise InputError(f"With `activations`, `component` must name only one, got {components}.")
    spec = MethodSpec(method, k, options or {})
    spec.check_options(task)

    grids = []
    for component_name in components:
        # If no component has heads, `head` is passed on so that `Site` refuses it.
        takes_head = component_name == "attention_heads" or "attention_heads" not in components
        sites = list_sites(task, layers, component_name, head if takes_head else None)
        grids.append(SiteGrid(task, sites, seed, activations=activations))
    fitted_swaps = []
    for grid in grids:
        fitted_swaps.extend(grid.fit_swaps(spec))

    swaps = [fitted.swap for fitted in fitted_swaps]
    pair_indices = grids[0].select_evaluation_pairs([spec]).indices
    estimates = _estimate_log_odds_ratios(task, swaps, pair_indices)
    ranking = np.argsort(-estimates, kind="stable")
    confirmed_cells = grids[0].score_swaps([fitted_swaps[index] for index in ranking[:confirm]])
    cells = Cells(sorted(confirmed_cells, key=lambda cell: -cell.log_odds_ratio))
    cells.estimates = pd.DataFrame(
        [asdict(swaps[index].site) | {"estimate": estimates[index]} for index in ranking]
    )
    return cells
