"""Figures of a subspace's diagnostics."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from causalab_concepts.core.sites import Layer
from causalab_concepts.report.figures.colours import BLUE, GREY, ORANGE
from causalab_concepts.report.figures.gallery import define_plot
from causalab_concepts.subspace.result import Subspace

MAX_SPECTRUM_BARS = 12
HISTOGRAM_BIN_COUNT = 24
MAX_LAYER_TICKS = 20


@define_plot(3.25, 2.3)
def draw_spectrum(axes: Axes, subspace: Subspace) -> None:
    """Draw the fraction of the pairs' squared differences on each principal axis."""
    fractions = subspace.diagnostics.low_rank.spectrum[:MAX_SPECTRUM_BARS]
    axes.bar(range(1, len(fractions) + 1), fractions, color=BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.set(xlabel="Principal axis of the edits", ylabel="Fraction explained")


@define_plot(3.25, 2.3)
def draw_movement_histogram(axes: Axes, subspace: Subspace) -> None:
    """Draw the pairs' held-out movement, in bins that have an edge at zero."""
    movement = np.delete(subspace.movement, subspace.diagnostics.identical)
    bin_width = max(np.ptp(np.r_[movement, 0]) / HISTOGRAM_BIN_COUNT, 1e-6)
    first_bin = np.floor(movement.min() / bin_width)
    last_bin = np.floor(movement.max() / bin_width)
    edges = bin_width * np.arange(first_bin, last_bin + 2)
    for mask, colour in ((movement > 0, BLUE), (movement <= 0, ORANGE)):
        counts, _ = np.histogram(movement[mask], edges)
        axes.stairs(counts, edges, fill=True, color=colour)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set(xlabel="Held-out movement, in typical edits", ylabel="Pairs")


@define_plot(6.5, 2.5)
def draw_layer_separation(
    axes: Axes, separations: Mapping[str, Mapping[Layer, float]], selected_layers: Sequence[Layer]
) -> None:
    """Draw a line for each concept over the layers, and mark the selected ones."""
    layers = list(next(iter(separations.values())))
    lines = []
    for separation_by_layer in separations.values():
        lines += axes.plot(list(separation_by_layer.values()), marker="o", markersize=3)
    for layer in selected_layers:
        axes.axvline(layers.index(layer), color=GREY, linestyle="--", linewidth=1)
    tick_step = len(layers) // MAX_LAYER_TICKS + 1
    axes.set_xticks(range(0, len(layers), tick_step), map(str, layers[::tick_step]))
    axes.set(xlabel="Layer", ylabel="Held-out separation")
    labels = [concept[:30] for concept in separations]
    axes.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5))
