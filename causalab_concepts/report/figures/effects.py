"""Figures of effects, and of the analyses that follow them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.effects.result import Effect
from causalab_concepts.report.figures.colours import BLUE, GREY, ORANGE
from causalab_concepts.report.figures.gallery import define_plot, set_figure_height
from causalab_concepts.report.figures.paths import draw_paths
from causalab_concepts.report.phrases import describe_outcome

SERIES_MARKERS = "os^"
SERIES_COLOURS = (BLUE, GREY, ORANGE)
MAX_BALANCE_ROWS = 15
MAX_PLACEBO_LINES = 100


def _draw_forest_plot(axes: Axes, series: Mapping[str, Mapping[str, Any]]) -> None:
    """Draw a row for each name, with a point and an interval for each series.

    `series` maps a label to estimates by name, each with `estimate`, `ci_low` and `ci_high`.
    """
    names = list(next(iter(series.values())))
    set_figure_height(axes, 1.1 + 0.22 * len(names) * len(series))
    for index, (label, estimates) in enumerate(series.items()):
        points = np.array([estimate.estimate for estimate in estimates.values()])
        bounds = np.array([(estimate.ci_low, estimate.ci_high) for estimate in estimates.values()])
        offset = 0.6 / len(series) * (index - (len(series) - 1) / 2)
        axes.errorbar(
            points,
            np.arange(len(names)) + offset,
            xerr=np.abs(bounds.T - points),
            fmt=SERIES_MARKERS[index],
            color=SERIES_COLOURS[index],
            label=label,
        )
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(range(len(names)), [name[:55] for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    if len(series) > 1:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)


@define_plot(6.5, 2)
def draw_effects(axes: Axes, effect: Effect, outcome: str) -> None:
    """Draw each concept's adjusted and unadjusted effects, per edit if all have one."""
    concepts = effect.concepts
    is_per_edit = all(concept.per_edit for concept in concepts.values())
    scale = "per_edit" if is_per_edit else "per_sd"
    series = {
        "Adjusted (DML)": {name: getattr(concepts[name], scale) for name in concepts},
        "Unadjusted": {name: getattr(concepts[name].unadjusted, scale) for name in concepts},
    }
    if effect.design.fixed_effects:
        series["Within groups"] = {name: getattr(concepts[name].within, scale) for name in concepts}
    _draw_forest_plot(axes, series)
    unit = "typical edit" if is_per_edit else "SD"
    axes.set_xlabel(f"Change in {describe_outcome(effect, outcome)} for one {unit}")


def _draw_analysis_intervals(axes: Axes, analysis: Analysis) -> None:
    rows = analysis.rows
    label_columns = [
        name for name in ("concept", "specification", "group", "value") if name in rows
    ]
    varying_columns = [name for name in label_columns if rows[name].nunique() > 1]
    names = rows[varying_columns or label_columns].astype(str).agg(": ".join, axis=1)
    _draw_forest_plot(axes, {"": dict(zip(names, rows.itertuples(), strict=True))})
    axes.set_xlabel("Change in the outcome" if "value" in rows else "Effect of one typical edit")


def _draw_dose_response_curve(axes: Axes, analysis: Analysis) -> None:
    rows = analysis.rows
    axes.fill_between(rows["edits"], rows["ci_low"], rows["ci_high"], color=BLUE, alpha=0.2, lw=0)
    axes.plot(rows["edits"], rows["estimate"], color=BLUE)
    axes.set(xlabel="Typical edits from the median text", ylabel="Change in the outcome")


def _draw_moderator_effects(axes: Axes, analysis: Analysis) -> None:
    lines = []
    labels = []
    for concept, rows in analysis.rows.groupby("concept", sort=False):
        (line,) = axes.plot(rows["at"], rows["estimate"], marker="o", markersize=3)
        colour = line.get_color()
        axes.fill_between(
            rows["at"], rows["ci_low"], rows["ci_high"], color=colour, alpha=0.15, lw=0
        )
        lines.append(line)
        labels.append(concept[:30])
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set(xlabel=analysis.figures["moderator"], ylabel="Effect of one typical edit")
    axes.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_covariate_balance(axes: Axes, analysis: Analysis) -> None:
    rows = analysis.details["balance"][:MAX_BALANCE_ROWS][::-1]
    for column, colour in (("before", GREY), ("after", BLUE)):
        axes.plot(rows[column], range(len(rows)), "o", color=colour, label=column)
    axes.axvspan(-0.1, 0.1, color=GREY, alpha=0.15, lw=0)
    axes.set_yticks(range(len(rows)), rows["covariate"].str[:40])
    set_figure_height(axes, 1.3 + 0.22 * len(rows))
    axes.set(xlabel="Standardised difference, treated minus control", ylim=(-0.5, len(rows) - 0.5))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _draw_panel_gaps(axes: Axes, analysis: Analysis) -> None:
    gaps = analysis.details["gaps"]
    if "placebos" in analysis.details:
        placebo_gaps = analysis.details["placebos"]["gap"].to_numpy().reshape(-1, len(gaps))
        shown_gaps = placebo_gaps[:MAX_PLACEBO_LINES]
        axes.plot(gaps["period"], shown_gaps.T, color=GREY, alpha=0.3, linewidth=0.7)
    axes.plot(gaps["period"], gaps["gap"], color=BLUE, linewidth=2)
    first_treated_period = gaps["period"][gaps["post"]].iloc[0]
    axes.axvline(first_treated_period, color=ORANGE, linestyle="--", linewidth=1)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set(xlabel="Period", ylabel="Treated minus counterfactual")


ANALYSIS_PLOTS = {
    "intervals": _draw_analysis_intervals,
    "curve": _draw_dose_response_curve,
    "balance": _draw_covariate_balance,
    "gap": _draw_panel_gaps,
    "moderator": _draw_moderator_effects,
    "paths": draw_paths,
}


@define_plot(6.5, 2.8)
def draw_analysis(axes: Axes, analysis: Analysis) -> None:
    """Draw the kind of figure that `analysis.plot` names."""
    ANALYSIS_PLOTS[str(analysis.plot)](axes, analysis)
