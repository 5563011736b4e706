"""Runs the `interchange` section of a study."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from causalab_concepts.core.activations import Activations, select_activation_layers
from causalab_concepts.data.observations import Observations
from causalab_concepts.data.pairs import Pairs, read_pairs
from causalab_concepts.interchange.dosing import randomised_dose
from causalab_concepts.interchange.results import Interchange
from causalab_concepts.interchange.sweeps import compare_methods, interchange_sweep
from causalab_concepts.interchange.task import InterchangeTask
from causalab_concepts.interchange.validation import cross_validate, isolation, swap_sites
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.inputs import get_region_phrases
from causalab_concepts.study.sections.interchange import (
    InterchangeConfig,
    SharedInterchangeConfig,
)
from causalab_concepts.subspace.pair_activations import PairActivations
from causalab_concepts.subspace.result import Subspace


def _resolve_answers(
    interchange: InterchangeConfig, pairs: Pairs, uses_chat_template: bool
) -> list[str | list[str]]:
    """Return the negative and the positive answer, each as one string or one for each pair."""
    # Cells are stripped when they are read, but an answer that continues a text needs its space.
    prefix = "" if uses_chat_template else " "
    answers: list[str | list[str]] = []
    for side_index, answer in enumerate(interchange.answers):
        if isinstance(answer, str):
            answers.append(answer)
        else:
            cells = pairs.extra[answer.column][side_index]
            answers.append([prefix + cell for cell in cells])
    return answers


def build_interchange_task(
    encoder: Encoder, pairs: Pairs, interchange: InterchangeConfig | None
) -> InterchangeTask:
    """Return the task of `pairs` on the encoder's model.

    Without `interchange`, the task has no answers, and its position is the encoder's pooling.
    """
    negative_answer = None
    positive_answer = None
    task_options: dict[str, Any]
    if interchange is None:
        position = encoder.pooling if encoder.pooling in ("last", "span") else "all"
        task_options = {"position": position}
    else:
        if interchange.answers:
            answers = _resolve_answers(interchange, pairs, bool(encoder.chat_template))
            negative_answer, positive_answer = answers
        task_options = {
            "position": interchange.position,
            "label": interchange.label,
            "template": interchange.template,
            "whole_regions": interchange.whole_regions,
            "regions": get_region_phrases(pairs, interchange),
        }
    task_options |= encoder.tokenizer.text_settings
    return InterchangeTask(
        encoder.network,
        pairs.negative,
        pairs.positive,
        negative_answer,
        positive_answer,
        spans=pairs.named,
        cluster=pairs.cluster,
        max_length=encoder.max_length,
        progress=encoder.progress,
        **task_options,
    )


def _build_isolation_task(
    settings: SharedInterchangeConfig, main_task: InterchangeTask
) -> InterchangeTask:
    """Return the task of the second concept, `settings.isolate`, at the main task's position."""
    assert settings.isolate
    assert settings.isolate_answers
    pairs = read_pairs(settings.isolate)
    negative_answer, positive_answer = settings.isolate_answers
    is_at_region = main_task.position in main_task.regions.spans
    return InterchangeTask(
        main_task.network,
        pairs.negative,
        pairs.positive,
        negative_answer,
        positive_answer,
        position=main_task.position,
        spans=pairs.named,
        template=settings.template if is_at_region else None,
        whole_regions=main_task.whole_regions and is_at_region,
        cluster=pairs.cluster,
        max_length=main_task.tokenizer.token_limit,
        **main_task.tokenizer.text_settings,
    )


def run_additional_interchange_tests(
    settings: SharedInterchangeConfig,
    task: InterchangeTask,
    subspace: Subspace,
    result: Interchange,
    options_by_method: Mapping[str, Mapping[str, Any]],
    seed: int,
) -> Interchange:
    """Return `result` with the sweep, joint swap and isolation test that `settings` ask for."""
    updates: dict[str, Any] = {}
    sweep = settings.sweep
    if sweep:
        component = sweep.component or result.component
        head = sweep.head
        if head is None and component == result.component:
            head = result.head
        methods = sweep.methods or [subspace.method]
        sweep_options = {
            method: options_by_method[method] for method in methods if method in options_by_method
        }
        updates["sweep"] = interchange_sweep(
            task,
            sweep.layers,
            sweep.positions,
            sweep.k,
            methods,
            sweep_options,
            seed,
            control=sweep.control,
            component=component,
            head=head,
        )
    if settings.together:
        sites = [site_config.build_site() for site_config in settings.together]
        updates["together"] = swap_sites(task, sites, seed)
    if settings.isolate:
        updates["isolation"] = isolation(result, subspace, _build_isolation_task(settings, task))
    return result.model_copy(update=updates)


def select_fitted_activations(
    subspace: Subspace, activations: PairActivations
) -> PairActivations | None:
    """Return the pairs' `activations` at the layers of `subspace`, to be reused by interchange.

    Return None for span pooling, since the task must encode the spans that it swaps.
    """
    if not subspace.source or subspace.source.pooling == "span":
        return None
    assert isinstance(activations.negative, Activations)
    assert isinstance(activations.positive, Activations)
    layers = subspace.source.layers
    return replace(
        activations,
        negative=select_activation_layers(activations.negative, layers),
        positive=select_activation_layers(activations.positive, layers),
    )


def run_interchange_section(
    config: StudyConfig,
    task: InterchangeTask,
    subspace: Subspace,
    fitted_activations: PairActivations | None,
    observations: Observations | None,
) -> Interchange:
    """Return the cross-validated interchange of `subspace`, with every test that `config` adds."""
    interchange = config.interchange
    assert interchange
    seed = config.seed
    result = cross_validate(task, subspace, config.subspace.options, seed, fitted_activations)
    options_by_method = {subspace.method: config.subspace.options} | interchange.method_options
    updates: dict[str, Any] = {}
    if interchange.compare_methods:
        methods = None if interchange.compare_methods is True else interchange.compare_methods
        comparison_options = {
            method: options
            for method, options in options_by_method.items()
            if methods is None or method in methods
        }
        comparison = compare_methods(
            task,
            result.layer,
            subspace.k,
            methods,
            comparison_options,
            seed,
            component=config.subspace.component,
            head=config.subspace.head,
        )
        updates["methods"] = comparison
        updates["skipped_methods"] = comparison.skipped
    if interchange.randomised_dose and observations:
        answers = [str(answer) for answer in interchange.answers]  # none for a classifier
        updates["dose_check"] = randomised_dose(
            task.network,
            subspace,
            observations.texts,
            *answers,
            label=interchange.label,
            spans=observations.spans,
            max_length=config.model.max_length,
            allow_rejected=config.effect.allow_rejected,
            seed=seed,
        )
    result = result.model_copy(update=updates)
    return run_additional_interchange_tests(
        interchange, task, subspace, result, options_by_method, seed
    )
