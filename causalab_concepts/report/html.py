"""The report page and the notebook displays, from one set of templates."""

import json
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from causalab_concepts.interchange.results import Cells
from causalab_concepts.pipeline.results import Results
from causalab_concepts.report import excerpts, phrases
from causalab_concepts.report.conversion import convert_to_results
from causalab_concepts.report.figures import effects, interventions, subspaces
from causalab_concepts.report.figures.gallery import Gallery
from causalab_concepts.report.tables import format_cell
from causalab_concepts.steering.results import TokenCoordinates

MISSING_VALUE = "–"


def _format_decimal(value: float | None) -> str:
    return MISSING_VALUE if value is None else f"{value:.2f}"


def _format_percent(value: float | None) -> str:
    return MISSING_VALUE if value is None else f"{value:.0%}"


def _format_with_interval(value: float | None, interval: tuple[float, float]) -> str:
    if value is None:
        return MISSING_VALUE
    low, high = interval
    return f"{value:.2f} [{low:.2f}, {high:.2f}]"


@cache
def _build_template_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("causalab_concepts.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        decimal=_format_decimal,
        percent=_format_percent,
        with_interval=_format_with_interval,
        cell=format_cell,
        thousands=lambda value: f"{value:,}",
        indented_json=lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    )
    environment.globals.update(
        effect_figures=effects,
        intervention_figures=interventions,
        subspace_figures=subspaces,
        excerpts=excerpts,
        phrases=phrases,
    )
    return environment


def _render_template(template_name: str, gallery: Gallery | None, **variables: Any) -> str:
    template = _build_template_environment().get_template(template_name)
    return template.render(variables, gallery=gallery or Gallery())


def render_report_page(results: Results, gallery: Gallery | None = None) -> str:
    """Return a whole HTML page that loads nothing else. `gallery` keeps its figures."""
    return _render_template("page.html", gallery, results=results)


def render_notebook_html(result: Any, gallery: Gallery | None = None) -> str:
    """Return an HTML fragment that displays any result. `gallery` keeps its figures."""
    if isinstance(result, TokenCoordinates):
        return _render_template("tokens.html", gallery, tokens=result, standalone=True)
    if isinstance(result, Cells):
        return _render_template(
            "cells.html", gallery, cells=result, standalone=True, name="concept"
        )
    return _render_template("body.html", gallery, results=convert_to_results(result))
