"""The order in which a study's sections run.

A section that intervenes on the model imports its runner when it starts, because those import
torch, which a study on stored embeddings or a cached rerun never needs.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from causalab_concepts.data.multi_valued import ValuedTexts
from causalab_concepts.manifolds.manifold import Manifold
from causalab_concepts.pipeline.corpus import Corpus
from causalab_concepts.pipeline.execution import iterate_stage_two_results
from causalab_concepts.pipeline.manifold_fitting import fit_concept_manifold, get_pooling_spans
from causalab_concepts.pipeline.results import Results
from causalab_concepts.pipeline.run_metadata import RunMetadata
from causalab_concepts.pipeline.sensitivity import SubspaceRefitter
from causalab_concepts.pipeline.settings import SubspaceConfig
from causalab_concepts.pipeline.stage_one import StageOne, run_stage_one
from causalab_concepts.pipeline.stage_two import StageTwo
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.inspection import add_token_inspections
from causalab_concepts.subspace.pair_activations import PairActivations

if TYPE_CHECKING:
    from causalab_concepts.manifolds.experiment import PathExperiment
    from causalab_concepts.models.encoding.encoder import Encoder


def iterate_study_results(
    config: StudyConfig,
    corpus: Corpus,
    run_metadata: RunMetadata,
    steering_texts: list[str],
    progress: bool,
) -> Iterator[Results]:
    """Yield the results so far after Stage 1, interchange, manifold, Stage 2 and steering."""
    settings = config.subspace
    if config.uses_stored_embeddings:
        settings = settings.model_copy(update={"layers": list(corpus.source.identity.layers)})
    stage_one, interchange_activations = _fit_study_subspaces(config, corpus, settings, progress)
    results = Results(run_metadata, stage_one, StageTwo(observations=corpus.observations))
    if not (config.uses_stored_embeddings or config.model.remote):
        intervention = config.steering or config.interchange
        intervened_concept = intervention.concept if intervention else None
        results = add_token_inspections(results, corpus, intervened_concept)
    yield results

    if config.interchange:
        results = _add_interchange_results(results, config, corpus, interchange_activations)
        yield results

    manifolds = {}
    route_finder: Manifold | PathExperiment | None = None
    section = config.manifold
    valued_texts = corpus.pairs[str(section.concept)].valued_texts if section else None
    if section and valued_texts:
        concept = str(section.concept)
        subspace = results.subspaces[concept].admitted(config.effect.allow_rejected, concept)
        manifold = fit_concept_manifold(valued_texts, corpus.source, subspace, section)
        manifolds[concept] = manifold
        route_finder = manifold
        if section.answers:
            experiment = _build_path_experiment(config, corpus, manifold, valued_texts, progress)
            route_finder = experiment  # it also finds pullback paths, which need the model
            path_scores = experiment.evaluate(
                section.endpoints, section.geometries, section.steps, config.seed
            )
            results = results.with_experiments(paths=path_scores)
            yield results

    if corpus.observations:
        refitter = SubspaceRefitter(corpus, settings)
        results = yield from iterate_stage_two_results(
            results, refitter, config.with_concept_scales(), config.seed, manifolds, progress
        )

    if config.steering:
        yield _add_steering_results(results, config, corpus, steering_texts, route_finder)


def _get_encoder(corpus: Corpus) -> Encoder:
    """Return the source of `corpus`. Validation allows interventions only if it is an encoder."""
    return cast("Encoder", corpus.source)


def _fit_study_subspaces(
    config: StudyConfig, corpus: Corpus, settings: SubspaceConfig, progress: bool
) -> tuple[StageOne, PairActivations | None]:
    """Return Stage 1's results, and the activations that interchange can reuse, if any.

    The pairs' other activations, which may span every layer, are released on return.
    """
    encoded_pairs = corpus.encode_pairs(config.concepts, settings)
    layer_ranking = None
    if config.steering or config.interchange:
        from causalab_concepts.study.layer_ranking import rank_layers_by_causal_effect

        layer_ranking = rank_layers_by_causal_effect(config, corpus, encoded_pairs)
    stage_one = run_stage_one(
        encoded_pairs, settings, config.seed, progress, layer_ranking=layer_ranking
    )
    if config.interchange is None:
        return stage_one, None
    from causalab_concepts.study.interchange_runner import select_fitted_activations

    concept = str(config.interchange.concept)
    activations = encoded_pairs[concept].activations
    return stage_one, select_fitted_activations(stage_one.subspaces[concept], activations)


def _add_interchange_results(
    results: Results,
    config: StudyConfig,
    corpus: Corpus,
    fitted_activations: PairActivations | None,
) -> Results:
    from causalab_concepts.study.interchange_runner import run_interchange_section

    assert config.interchange
    assert corpus.task
    concept = str(config.interchange.concept)
    task = corpus.task(concept)
    interchange = run_interchange_section(
        config, task, results.subspaces[concept], fitted_activations, corpus.observations
    )
    return results.with_interchange(concept, interchange)


def _build_path_experiment(
    config: StudyConfig,
    corpus: Corpus,
    manifold: Manifold,
    valued_texts: ValuedTexts,
    progress: bool,
) -> PathExperiment:
    from causalab_concepts.manifolds.experiment import PathExperiment

    assert config.manifold
    assert config.manifold.answers
    return PathExperiment(
        _get_encoder(corpus).network,
        manifold,
        valued_texts.texts,
        config.manifold.answers,
        prompts=config.manifold.prompts,
        spans=get_pooling_spans(valued_texts, corpus.source),
        max_length=config.model.max_length,
        seed=config.seed,
        progress=progress,
    )


def _add_steering_results(
    results: Results,
    config: StudyConfig,
    corpus: Corpus,
    texts: list[str],
    route_finder: Manifold | PathExperiment | None,
) -> Results:
    from causalab_concepts.study.steering_runner import run_steering_section

    assert config.steering
    path = config.steering.path
    route = None
    if path and route_finder and config.manifold:
        route = route_finder.route(path.start, path.end, config.manifold.steps, path.geometry)
    return run_steering_section(config, _get_encoder(corpus), results, texts, route)
