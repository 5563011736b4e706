"""The grid of layers, positions and heads that a subspace analysis searches, and its results."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

from causalab.io.pipelines import load_locate_result
from causalab.io.plots.figure_format import resolve_figure_format_from_analysis
from causalab.io.plots.score_heatmap import plot_residual_stream_heatmap

from causalab_concepts.core.file_io import write_json_atomically
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.integrations.causalab_hydra.collection import GridPoint
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.subspace.diagnostics.record import Finding
from causalab_concepts.subspace.diagnostics.thresholds import MAX_DIRECTION_P_VALUE
from causalab_concepts.subspace.result import Subspace

MIN_CORRECTED_LEVEL = 0.001


def list_grid_cells(
    cfg: Any, analysis: Any, component: str, network: ModelWrapper, known_positions: list[str]
) -> list[GridPoint]:
    layers = analysis.get("layers")
    positions = analysis.get("token_positions") or known_positions
    heads: Any = [None]
    if component == "attention_head":
        all_heads = range(network.config.num_attention_heads)
        heads = analysis.get("heads") or all_heads
        positions = [analysis.get("token_position") or positions[0]]
        for head in heads:
            require_choice("head", head, all_heads)
    if layers is None and component == "residual_stream":
        best_cell = load_locate_result(cfg.experiment_root).get("best_cell")
        if not best_cell:
            raise InputError("Run the locate analysis first, or set subspace.layers.")
        layers = [best_cell["layer"]]
        positions = [best_cell["token_position"]]
    for position in positions:
        require_choice("token position", position, known_positions)
    if layers is None:
        layers = range(network.depth)
    combinations = product(layers, positions, heads)
    return [GridPoint(int(layer), position, head) for layer, position, head in combinations]


def correct_for_grid_search(subspace: Subspace, cell_count: int) -> Subspace:
    """Return `subspace`, marked noisy if its direction test fails a Bonferroni correction."""
    corrected_level = max(MAX_DIRECTION_P_VALUE / cell_count, MIN_CORRECTED_LEVEL)
    if cell_count == 1 or subspace.diagnostics.alignment.direction_p <= corrected_level:
        return subspace
    reason = f"Among {cell_count} cells, one could share this much direction by chance."
    return subspace.with_findings(Finding(verdict="noisy", reason=reason, advice="Add pairs."))


def _write_heatmap(directory: Path, scores: Mapping[tuple[int, str], float], analysis: Any) -> None:
    figure_format = resolve_figure_format_from_analysis(analysis)
    path = directory / "heatmaps" / f"test.{figure_format}"
    path.parent.mkdir(exist_ok=True)
    layers = list(dict.fromkeys(layer for layer, _ in scores))
    columns = list(dict.fromkeys(column for _, column in scores))
    title = f"{analysis.method}: held-out separation / 2"
    # The host's plot for attention heads raises an AttributeError, so this one serves for all.
    plot_residual_stream_heatmap(scores, layers, columns, title, str(path), figure_format)


def write_grid_results(
    directory: Path,
    subspaces: Mapping[GridPoint, Subspace],
    skipped: Mapping[GridPoint, str],
    best: GridPoint,
    analysis: Any,
) -> dict[str, Any]:
    """Write the host's heatmap and grid_results.json, and return the latter's content.

    A cell's score is half its held-out separation.
    """
    scores = {}
    for cell, subspace in subspaces.items():
        column = cell.position if cell.head is None else f"H{cell.head}"
        scores[cell.layer, column] = max(subspace.diagnostics.alignment.separation / 2, 0)
    best_cell = None
    if analysis.get("component_type", "residual_stream") == "residual_stream":
        best_cell = {"layer": best.layer, "token_position": best.position}
    results = {
        "best_cell": best_cell,
        "best_layer": best.layer,
        "scores_per_cell": {f"{layer}|{column}": scores[layer, column] for layer, column in scores},
        "verdicts": {cell.name: subspace.verdict for cell, subspace in subspaces.items()},
        "skipped": {cell.name: reason for cell, reason in skipped.items()},
    }
    write_json_atomically(directory / "grid_results.json", results)
    _write_heatmap(directory, scores, analysis)
    return results
