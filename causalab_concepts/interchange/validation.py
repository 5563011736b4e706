"""Interchange on held-out pairs: a subspace with its controls, or whole sites."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from causalab_concepts.core.model_identity import ModelIdentity, require_same_source
from causalab_concepts.core.sites import Site
from causalab_concepts.errors import InputError
from causalab_concepts.interchange.fitting import add_task_option, fit_cross_validated_swaps
from causalab_concepts.interchange.results import Interchange, Isolation, SwapScore
from causalab_concepts.interchange.scoring import (
    SwapScorer,
    compute_base_answer_accuracy,
    compute_wilson_interval,
)
from causalab_concepts.interchange.swaps import Swap, combine_swaps
from causalab_concepts.interchange.task import InterchangeTask, get_position_pooling
from causalab_concepts.models.architecture import validate_head_index, validate_layers
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.fingerprints import require_same_model
from causalab_concepts.subspace.fitter import BasisFitter
from causalab_concepts.subspace.geometry import orthonormalize_columns
from causalab_concepts.subspace.pair_activations import PairActivations
from causalab_concepts.subspace.pair_sample import split_by_layer
from causalab_concepts.subspace.preparation import prepare_concept
from causalab_concepts.subspace.registry import SUPPLIED_METHOD, get_method, validate_method_options
from causalab_concepts.subspace.result import Subspace

RANDOM_SUBSPACE_COUNT = 5


def _get_compatible_site(task: InterchangeTask, subspace: Subspace) -> Site:
    """Return the subspace's site, after checking that the task has its model and text settings."""
    source = subspace.source
    if source is None:
        raise InputError("`subspace` does not record its layer. Fit it on an Encoder's output.")
    require_same_model(source, task.network.model)
    if source.chat_template != task.tokenizer.uses_chat_template:
        raise InputError(
            "The task and the subspace must have the same `chat_template` setting, got "
            f"{task.tokenizer.uses_chat_template} and {source.chat_template}."
        )
    task_fields = task.tokenizer.get_identity_fields(source.pooling)
    task_source = source.model_copy(update=task_fields)
    require_same_source(source, task_source, "The task and the subspace")
    return source.get_editable_site()


def _build_subspace_swaps(
    task: InterchangeTask, subspaces: Subspace | Iterable[Subspace]
) -> list[Swap]:
    """Return one swap for each subspace or, if it was fitted by layer, for each of its layers."""
    if isinstance(subspaces, Subspace):
        subspaces = [subspaces]
    swaps = []
    for subspace in subspaces:
        site_subspaces = list(subspace.layers.values()) or [subspace]
        for site_subspace in site_subspaces:
            site = _get_compatible_site(task, site_subspace)
            swaps.append(Swap(site, site_subspace.basis[None]))
    if not swaps:
        raise InputError("`subspace` must hold at least one subspace, got an empty list.")
    return swaps


def _draw_random_swap(swap: Swap, rng: np.random.Generator) -> Swap:
    """Return a swap of a random subspace with the site and the rank of `swap`."""
    assert swap.bases is not None
    basis = orthonormalize_columns(rng.normal(size=swap.bases.shape[1:]))
    return Swap(swap.site, basis[None])


def _run_with_controls(
    task: InterchangeTask,
    site_swaps: Sequence[Swap],
    pair_indices: np.ndarray,
    unit_codes: np.ndarray,
    seed: int,
) -> Interchange:
    """Score `site_swaps` in one run, beside their complements, full states and random subspaces."""
    subspace_swap = combine_swaps(site_swaps)
    complement_swap = combine_swaps(replace(swap, use_complement=True) for swap in site_swaps)
    full_swap = combine_swaps(Swap(swap.site) for swap in site_swaps)
    rng = np.random.default_rng(seed)
    random_swaps = [
        combine_swaps(_draw_random_swap(swap, rng) for swap in site_swaps)
        for _ in range(RANDOM_SUBSPACE_COUNT)
    ]
    values = task.run(
        [subspace_swap, complement_swap, full_swap, *random_swaps], pairs=pair_indices
    )
    clean_values, subspace_values, complement_values, full_values = values[:-RANDOM_SUBSPACE_COUNT]
    random_values = values[-RANDOM_SUBSPACE_COUNT:]
    scorer = SwapScorer(clean_values, unit_codes, seed)
    return Interchange(
        subspace=scorer.score_run(subspace_values),
        complement=scorer.score_run(complement_values),
        full=scorer.score_run(full_values),
        random=scorer.score_runs(random_values),
        baseline=compute_base_answer_accuracy(clean_values),
        pairs=len(pair_indices),
        layer=subspace_swap.site.layer,
        component=subspace_swap.site.component,
        head=subspace_swap.site.head,
        also=[swap.site for swap in subspace_swap.later_swaps],
        position=task.position,
    )


def run_interchange(
    task: InterchangeTask, subspace: Subspace | Iterable[Subspace], seed: int = 0
) -> Interchange:
    """Swap a fitted subspace between the task's pairs, which it must not have been fitted on.

    Subspaces at several sites, as a list or as one for each layer, are all swapped in one run.

    Returns:
        The scores of four swaps: the `subspace`, its `complement`, `random` subspaces and the
        `full` state. Each has `accuracy` and `recovered`, as fractions, and `log_odds_ratio`, in
        nats.

    Examples:
        >>> sides = [[f"The {x} seemed {w}, so I felt" for x in things] for w in ("poor", "fine")]
        >>> held_out = cc.InterchangeTask(lm, *sides, " sad", " happy")
        >>> result = cc.run_interchange(held_out, cc.fit_subspace(*task.activations([4])))
        >>> result.subspace.recovered > result.random.recovered + 0.3
        True
    """
    swaps = _build_subspace_swaps(task, subspace)
    return _run_with_controls(task, swaps, np.arange(len(task)), task.units, seed)


def swap_sites(task: InterchangeTask, sites: Iterable[Site], seed: int = 0) -> SwapScore:
    """Swap the whole states at all these `sites` in one run, such as a circuit's heads.

    Returns:
        `accuracy` and `recovered`, as fractions, and `log_odds_ratio`, in nats, with their
        intervals.

    Examples:
        >>> round(cc.swap_sites(task, [cc.Site(4, "mlp"), cc.Site(5)]).recovered, 2)
        1.0
    """
    site_list = list(sites)
    validate_layers(list({site.layer for site in site_list}), task.network.depth)
    for site in site_list:
        validate_head_index(site.head, task.network.config)
    swap = combine_swaps(Swap(site) for site in site_list)
    clean_values, patched_values = task.run([swap])
    return SwapScorer(clean_values, task.units, seed).score_run(patched_values)


def isolation(
    result: Interchange, subspace: Subspace | Iterable[Subspace], other: InterchangeTask
) -> Isolation:
    """Test whether swapping `subspace`, which gave `result`, preserves the `other` task's concept.

    Returns:
        RAVEL's `isolation` and `disentanglement`, and the `baseline` with no swap, all from 0 to 1.

    Examples:
        >>> mood = cc.fit_subspace(*task.activations([4]))
        >>> sides = ([f"The {thing}{s} here" for thing in things] for s in ("", "s"))
        >>> number = cc.InterchangeTask(lm, *sides, " is", " are")
        >>> scores = cc.isolation(cc.cross_validate(task, mood), mood, number)
        >>> scores.isolation == scores.baseline
        True
    """
    swap = combine_swaps(_build_subspace_swaps(other, subspace))
    clean_values, patched_values = other.run([swap])
    preserved_fraction = compute_base_answer_accuracy(patched_values)
    unit_count = len(np.unique(other.units))
    return Isolation(
        isolation=preserved_fraction,
        isolation_ci=compute_wilson_interval(preserved_fraction, unit_count),
        baseline=compute_base_answer_accuracy(clean_values),
        disentanglement=(preserved_fraction + result.subspace.accuracy) / 2,
    )


def _encode_task_pairs(task: InterchangeTask, source: ModelIdentity) -> PairActivations:
    """Return the task's activations at the layers, and with the pooling, that `source` records."""
    encoder = Encoder.like(
        source, task.network, max_length=task.tokenizer.token_limit, progress=task.progress
    )
    if encoder.pooling != "span":
        prompts = encoder.tokenize(task.texts)
    elif get_position_pooling(task.position) == "span":
        prompts = task.get_prompts(task.position)
    else:
        prompts = task.get_prompts("span")
    activations = encoder.encode_tokens(prompts)
    return PairActivations(activations[: len(task)], activations[len(task) :], cluster=task.cluster)


def _build_site_fitter(
    task: InterchangeTask, subspace: Subspace, options: Mapping[str, Any], site_count: int
) -> BasisFitter:
    """Return the fitter that refits `subspace` at each one of its `site_count` sites."""
    if (
        subspace.method == SUPPLIED_METHOD
    ):  # It cannot be refitted, and was not fitted on these pairs.
        if options:
            raise InputError(f"A supplied basis takes no `options`, got {list(options)}.")
        return BasisFitter(lambda *_: subspace.basis, subspace.k)
    method_options = add_task_option(subspace.method, options, task)
    validate_method_options(subspace.method, method_options)
    return BasisFitter(get_method(subspace.method), subspace.k // site_count, method_options)


def cross_validate(
    task: InterchangeTask,
    subspace: Subspace,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    activations: PairActivations | None = None,
) -> Interchange:
    """Run five-fold cross-validated interchange, for a subspace fitted on the task's own pairs.

    Args:
        task: The pairs and the behaviour.
        subspace: It gives the site, the method and k.
        options: The method's options.
        activations: Those that `subspace` was fitted on, if they are available or have labels.

    Returns:
        What `run_interchange` does, with each pair scored by a fit that did not see it.

    Examples:
        >>> result = cc.cross_validate(task, cc.fit_subspace(*task.activations([4])))
        >>> result.subspace.recovered > result.random.recovered + 0.3
        True
    """
    site_count = len(_build_subspace_swaps(task, subspace))  # This also checks each site.
    assert subspace.source
    if activations is None:
        activations = _encode_task_pairs(task, subspace.source)
    concept = prepare_concept(activations, seed)
    fitter = _build_site_fitter(task, subspace, options or {}, site_count)
    pairs = concept.independent_pairs.pairs
    swaps = fit_cross_validated_swaps(concept, split_by_layer(pairs, site_count), fitter)
    return _run_with_controls(task, swaps, pairs.rows, concept.independent_pairs.units, seed)
