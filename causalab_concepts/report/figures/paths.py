"""The two manifolds with the paths between two distant values, and the probabilities on each.

The manifolds package imports model libraries, so its types are not named here.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from causalab_concepts.report.figures.colours import BLUE, GREEN, GREY, ORANGE, PURPLE
from causalab_concepts.subspace.geometry import compute_principal_axes

GEOMETRY_COLOURS = {"linear": ORANGE, "spline": BLUE, "density": GREEN, "pullback": PURPLE}
MAX_LABELLED_VALUES = 14


def _draw_manifold(
    axes: Axes, spline: Any, paths: Mapping[str, np.ndarray], value_names: Sequence[str]
) -> None:
    """Draw `spline` and the (steps, k) `paths`, on two principal components of the centroids."""
    centroids = spline(spline.knots)
    projection = compute_principal_axes(
        centroids - centroids.mean(axis=0), min(2, centroids.shape[1])
    )
    projection = np.pad(projection, ((0, 0), (0, 2 - projection.shape[1])))
    line_style = "-" if spline.knots.shape[1] == 1 else ","
    surface_points = spline(spline.grid) @ projection
    axes.plot(*surface_points.T, line_style, color=GREY, linewidth=4, alpha=0.3)
    for geometry, path in paths.items():
        path_points = path @ projection
        axes.plot(*path_points.T, color=GEOMETRY_COLOURS[geometry], linewidth=1.3, label=geometry)
    centroid_points = centroids @ projection
    axes.plot(*centroid_points.T, "o", color="black", markersize=3)
    step = len(value_names) // MAX_LABELLED_VALUES + 1
    for name, point in zip(value_names[::step], centroid_points[::step], strict=True):
        axes.annotate(name, point, (3, 3), textcoords="offset points", size=8)
    axes.set_axis_off()


def _draw_path_probabilities(
    axes: Axes, probabilities: np.ndarray, value_names: Sequence[str], max_probability: float
) -> None:
    """Draw a line for each value, from (steps, values + 1) `probabilities` that end in the rest."""
    colours = matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, len(value_names)))
    fractions = np.linspace(0, 1, len(probabilities))
    for name, colour, line in zip(value_names, colours, probabilities.T, strict=False):
        axes.plot(fractions, line, color=colour, linewidth=1.2)
        if line.max() > 0.4 * max_probability:
            axes.text(fractions[line.argmax()], line.max(), name, size=7, ha="center", va="bottom")
    axes.set(ylim=(0, 1.15 * max_probability), xlabel="Fraction of the path")


def draw_paths(axes: Axes, scores: Any) -> None:
    """Replace `axes` by panels for the two values of `scores` that lie farthest apart."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    axes.remove()
    figure.set_size_inches(8.5, 5.8)
    longest_path_index = scores.rows["values_between"].argmax()
    endpoints = list(scores.paths)[longest_path_index][:2]
    coordinates = {}
    probabilities = {}
    for (start, end, geometry), path in scores.paths.items():
        if (start, end) == endpoints:
            coordinates[geometry], probabilities[geometry] = path
    value_names = [str(name)[:16] for name in scores.manifold.values.names]

    path_count = len(coordinates)
    grid = figure.add_gridspec(2, 2 * path_count, height_ratios=[3, 2])
    activation_axes = figure.add_subplot(grid[0, :path_count], title="Activations")
    behaviour_axes = figure.add_subplot(grid[0, path_count:], title="Behaviour")
    hellinger_coordinates = {geometry: np.sqrt(path) for geometry, path in probabilities.items()}
    _draw_manifold(activation_axes, scores.manifold.spline, coordinates, value_names)
    _draw_manifold(behaviour_axes, scores.behaviour.spline, hellinger_coordinates, value_names)
    activation_axes.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4, fontsize=8, columnspacing=1
    )

    max_probability = max(path[:, :-1].max() for path in probabilities.values())
    for index, (geometry, path) in enumerate(probabilities.items()):
        panel = figure.add_subplot(grid[1, 2 * index : 2 * index + 2], title=geometry)
        _draw_path_probabilities(panel, path, value_names, max_probability)
        if index == 0:
            panel.set_ylabel("Probability")
