"""Figures of interchange sweeps and of steering."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from causalab_concepts.interchange.results import Cell
from causalab_concepts.report.figures.colours import BLUE, ORANGE
from causalab_concepts.report.figures.gallery import define_plot, set_figure_height
from causalab_concepts.steering.results import DoseResponse

MAX_ANNOTATED_LAYERS = 16


def _label_sweep_cells(cells: Sequence[Cell]) -> list[str]:
    """Return each cell's row label, from the fields other than the layer that the sweep varies."""
    varied_fields = []
    for name in ("head", "position", "k"):
        values = {getattr(cell, name) for cell in cells}
        if len(values) > 1:
            varied_fields.append(name)
    fields = varied_fields or ["position"]
    return [", ".join(f"{name} {getattr(cell, name)}" for name in fields) for cell in cells]


def _annotate_heatmap(axes: Axes, scores: np.ndarray, colour_limit: float) -> None:
    for (row, column), score in np.ndenumerate(scores):
        if abs(score) >= 0.02 * colour_limit:
            colour = "white" if abs(score) > 0.6 * colour_limit else "black"
            axes.text(column, row, f"{score:.2f}", ha="center", va="center", color=colour, size=7)


@define_plot(6.5, 2)
def draw_sweep_heatmap(axes: Axes, cells: Sequence[Cell]) -> None:
    """Draw the gap recovered at each site or, where the model has no gap, the log odds-ratio."""
    layers = list(dict.fromkeys(cell.layer for cell in cells))
    cell_labels = _label_sweep_cells(cells)
    row_labels = list(dict.fromkeys(cell_labels))
    has_gap = all(cell.recovered is not None for cell in cells)
    scores = np.full((len(row_labels), len(layers)), np.nan)
    for cell, label in zip(cells, cell_labels, strict=True):
        score = cell.recovered if has_gap else cell.log_odds_ratio
        scores[row_labels.index(label), layers.index(cell.layer)] = score
    limit = np.nanmax(np.abs(scores)) or 1
    if len(layers) <= MAX_ANNOTATED_LAYERS:
        _annotate_heatmap(axes, scores, limit)
    set_figure_height(axes, 1 + 0.24 * len(row_labels))
    axes.imshow(scores, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
    axes.set_xticks(range(len(layers)), map(str, layers))
    tick_labels = [label.removeprefix("position ")[:40] for label in row_labels]
    axes.set_yticks(range(len(row_labels)), tick_labels)
    score_name = "fraction of the gap recovered" if has_gap else "log odds-ratio"
    component = cells[0].site.whole.part or "residual stream"
    axes.set(xlabel="Layer", title=f"{cells[0].method}, {component}: {score_name}")


@define_plot(3.25, 2.2)
def draw_steering_response(axes: Axes, response: DoseResponse, measure: str) -> None:
    """Draw the mean of `measure` at each dose, with its 95% interval."""
    table = response.table()
    margin = 1.96 * table[f"{measure}_se"].fillna(0)
    axes.errorbar(table["dose"], table[measure], margin, marker="o", markersize=4, color=BLUE)
    if measure == "perplexity_ratio":
        axes.axhline(response.fluency_budget, color=ORANGE, linestyle="--", linewidth=1)
    axes.set(xlabel="Dose", ylabel=measure.replace("_", " ")[:28])
