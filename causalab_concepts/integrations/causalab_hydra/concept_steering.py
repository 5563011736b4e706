"""causalab's `concept_steering` analysis: the task's prompts, continued at several doses."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field, FiniteFloat, PositiveInt

from causalab_concepts.core.sites import Scope
from causalab_concepts.errors import InputError
from causalab_concepts.integrations.causalab_hydra.analysis import (
    AnalysisSettings,
    ModelLoader,
    analyse_saved_subspaces,
)
from causalab_concepts.integrations.causalab_hydra.artifacts import SavedCell
from causalab_concepts.manifolds.experiment import PathExperiment
from causalab_concepts.manifolds.manifold import Manifold, Route
from causalab_concepts.manifolds.scores import PathScores
from causalab_concepts.models.scoring import Scorer
from causalab_concepts.pipeline.results import Results
from causalab_concepts.steering.closed_form import shift
from causalab_concepts.steering.map_names import MapName
from causalab_concepts.steering.treatments import steer_texts
from causalab_concepts.study.sections.model import ScorerConfigs
from causalab_concepts.study.sections.steering import PathConfig

ANALYSIS_NAME = "concept_steering"
GENERATION_SETTINGS = (
    "doses",
    "map",
    "scope",
    "n_prompts",
    "max_new_tokens",
    "fluency_budget",
    "classifiers",
)


class SteeringSettings(AnalysisSettings):
    doses: Literal["auto"] | list[FiniteFloat] = "auto"
    map: MapName = "anchored"
    scope: Scope = "generated"
    path: PathConfig | None = None
    answers: list[str] | None = None
    n_prompts: PositiveInt = 32
    max_new_tokens: PositiveInt = 16
    fluency_budget: float = Field(1.5, gt=1)
    classifiers: ScorerConfigs = Field(default_factory=dict)


def _find_route(
    manifold: Manifold,
    cell: SavedCell,
    settings: SteeringSettings,
    load_model: ModelLoader,
    seed: int,
) -> tuple[Route, PathScores | None]:
    """Return a route along `manifold` and, given `answers`, its scores.

    By default it runs from the first value to the one that lies furthest from it.
    """
    texts = cell.texts
    values = texts.values
    furthest = values[len(values) // 2 if texts.periodic else -1]
    path = settings.path or PathConfig(start=values[0], end=furthest)
    if settings.answers is None:
        return manifold.route(path.start, path.end, geometry=path.geometry), None
    experiment = PathExperiment(
        load_model(), manifold, texts.prompts, settings.answers, spans=texts.prompt_spans, seed=seed
    )
    geometries = list(dict.fromkeys(["linear", path.geometry]))
    scores = experiment.evaluate([(path.start, path.end)], geometries)
    return Route(manifold, scores.paths[path.start, path.end, path.geometry][0]), scores


def _steer_cell_prompts(
    results: Results,
    cell: SavedCell,
    settings: SteeringSettings,
    load_model: ModelLoader,
    seed: int,
) -> Iterator[Results]:
    ((name, subspace),) = results.subspaces.items()
    route = None
    paths = None
    if cell.texts.prompt_spans:
        if settings.answers is None:
            raise InputError("New text has no task positions. Use last_token, or give `answers`.")
        settings.reject_keys(
            GENERATION_SETTINGS, "is for new text, which needs a subspace at last_token"
        )
    if subspace.directed:
        settings.reject_keys(["path", "answers"], "needs a variable with more than two values")
    else:
        manifold = cell.fit_prompt_manifold(subspace, cell.texts.periodic)
        route, paths = _find_route(manifold, cell, settings, load_model, seed)
    if route:
        settings.reject_keys(["map"], "is for a variable with two values")
    unit_map = route.at(1) if route else shift(subspace)
    results = results.with_experiments(paths=paths, steering_map=unit_map)
    yield results
    if cell.texts.prompt_spans:
        return
    response = steer_texts(
        load_model(),
        subspace,
        cell.texts.prompts[: settings.n_prompts],
        settings.doses,
        mode="continue",
        steering_map=route or settings.map,
        scope=settings.scope,
        classifiers={
            label: Scorer(scorer.name, scorer.label, **scorer.hub_options)
            for label, scorer in settings.classifiers.items()
        },
        fluency_budget=settings.fluency_budget,
        max_new_tokens=settings.max_new_tokens,
    )
    yield results.with_experiments(steering={name: response}, steering_map=response.steering_map)


def main(cfg: Any) -> dict[str, Results]:
    return analyse_saved_subspaces(cfg, ANALYSIS_NAME, SteeringSettings, _steer_cell_prompts)
