"""Fits and scores the swaps of several methods at several sites of one component."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from typing import Any, Literal, NamedTuple

import numpy as np

from causalab_concepts.core.activations import get_activation_source
from causalab_concepts.core.sites import Component, Layer, Site
from causalab_concepts.errors import InputError
from causalab_concepts.interchange.fitting import (
    add_task_option,
    fit_cross_validated_swaps,
    fit_site_bases,
)
from causalab_concepts.interchange.results import Cell
from causalab_concepts.interchange.scoring import SwapScorer
from causalab_concepts.interchange.swaps import Swap
from causalab_concepts.interchange.task import InterchangeTask
from causalab_concepts.models.architecture import (
    count_attention_heads,
    validate_head_index,
    validate_layers,
)
from causalab_concepts.subspace.fitter import BasisFitter
from causalab_concepts.subspace.independent_pairs import FOLD_COUNT
from causalab_concepts.subspace.pair_activations import PairActivations
from causalab_concepts.subspace.pair_sample import PairSample
from causalab_concepts.subspace.preparation import PreparedConcept, prepare_concept
from causalab_concepts.subspace.registry import (
    FULL_VECTOR_METHOD,
    get_method,
    needs_interchange_task,
    validate_method_options,
)

HeadSelection = int | Literal["each"] | None


@dataclass(frozen=True)
class MethodSpec:
    """A subspace method by name, with its rank and its options."""

    name: str
    k: int
    options: Mapping[str, Any]

    @property
    def is_full_state(self) -> bool:
        """Whether it swaps a site's whole state, and so fits nothing."""
        return self.name == FULL_VECTOR_METHOD

    @property
    def is_trained_on_task(self) -> bool:
        return not self.is_full_state and needs_interchange_task(self.name)

    def check_options(self, task: InterchangeTask) -> None:
        """Raise `InputError` unless the method accepts `k` and `options`."""
        if not self.is_full_state:
            validate_method_options(self.name, add_task_option(self.name, self.options, task))
        elif self.options:
            raise InputError(
                f"Method {FULL_VECTOR_METHOD} swaps a site's whole state and takes no `options`, "
                f"got {list(self.options)}."
            )
        elif self.k != 1:
            raise InputError(
                f"Method {FULL_VECTOR_METHOD} swaps a site's whole state and takes no `k`, "
                f"got {self.k}."
            )


class FittedSwap(NamedTuple):
    """The swap that a method gives at one site, and the mean duration of one fit."""

    method: MethodSpec
    swap: Swap
    fit_seconds: float


class EvaluationPairs(NamedTuple):
    """The pairs that are scored, and the independent unit of each."""

    indices: np.ndarray
    unit_codes: np.ndarray


def list_sites(
    task: InterchangeTask, layers: Sequence[Layer] | None, component: Component, head: HeadSelection
) -> list[Site]:
    """Return the sites of `component` at `layers` (by default every block), heads varying first."""
    depth = task.network.depth
    config = task.network.config
    heads: Sequence[int | None] = range(count_attention_heads(config)) if head == "each" else [head]
    checked_layers = validate_layers(range(depth) if layers is None else layers, depth)
    sites = [
        Site(layer, component, head_index) for layer, head_index in product(checked_layers, heads)
    ]
    validate_head_index(sites[-1].head, config)
    return sites


class SiteGrid:
    """Sites of one component, at which methods are fitted and their swaps are scored.

    Args:
        test_task: Other pairs to score on, with bases fitted on all of `task`'s pairs. Without it,
            bases are cross-validated on `task`'s pairs.
        activations: The pairs' activations at the sites' layers. By default, they are read at the
            task's position.
    """

    def __init__(
        self,
        task: InterchangeTask,
        sites: Sequence[Site],
        seed: int,
        test_task: InterchangeTask | None = None,
        activations: PairActivations | None = None,
    ) -> None:
        self.task = task
        self.sites = sites
        self.seed = seed
        self.test_task = test_task
        self._supplied_activations = activations

    @property
    def _evaluation_task(self) -> InterchangeTask:
        return self.task if self.test_task is None else self.test_task

    @cached_property
    def _pair_activations(self) -> PairActivations:
        if self._supplied_activations is not None:
            return self._supplied_activations
        layers = list(dict.fromkeys(site.layer for site in self.sites))
        negative, positive = self.task.activations(layers, component=self.sites[0].component)
        return PairActivations(negative, positive, cluster=self.task.cluster)

    @cached_property
    def _concept(self) -> PreparedConcept:
        return prepare_concept(self._pair_activations, self.seed)

    @cached_property
    def _site_samples(self) -> list[PairSample]:
        """The training pairs' activations at each of `sites`."""
        pairs = self._build_training_pairs()
        assert pairs.source
        layers = pairs.source.layers
        heads_per_layer = count_attention_heads(self.task.network.config)
        samples = []
        for site in self.sites:
            sample = pairs.layers([layers.index(site.layer)], len(layers))
            if site.head != pairs.source.head:
                sample = sample.head(site.head or 0, heads_per_layer)
            samples.append(sample)
        return samples

    def _build_training_pairs(self) -> PairSample:
        if self.test_task is None:
            return self._concept.independent_pairs.pairs
        # There are no folds, so the pairs need not be independent.
        negative = self._pair_activations.negative
        positive = self._pair_activations.positive
        return PairSample.from_arrays(
            np.asarray(negative),
            np.asarray(positive),
            None,
            self.seed,
            get_activation_source(negative),
        )

    def fit_swaps(
        self, method: MethodSpec, training_task: InterchangeTask | None = None
    ) -> list[FittedSwap]:
        """Return the method's swap at each site. `training_task` defaults to the grid's task."""
        if method.is_full_state:
            return [FittedSwap(method, Swap(site), 0) for site in self.sites]
        samples = self._site_samples
        training_pair_count = len(samples[0]) * (FOLD_COUNT - 1) // FOLD_COUNT
        max_rank = min(samples[0].width, training_pair_count)
        if not 1 <= method.k <= max_rank:
            raise InputError(
                f"`k` must be from 1 to {max_rank}, the rank of these pairs, got {method.k}."
            )
        options = add_task_option(method.name, method.options, training_task or self.task)
        fitter = BasisFitter(get_method(method.name), method.k, options)

        start_time = time.perf_counter()
        if self.test_task is None:
            swaps = fit_cross_validated_swaps(self._concept, samples, fitter)
            fit_count = len(swaps) * FOLD_COUNT
        else:
            bases = fit_site_bases(samples, fitter)
            swaps = [Swap(site, basis[None]) for site, basis in zip(self.sites, bases, strict=True)]
            fit_count = len(swaps)
        fit_seconds = (time.perf_counter() - start_time) / fit_count
        return [FittedSwap(method, swap, fit_seconds) for swap in swaps]

    def select_evaluation_pairs(self, methods: Iterable[MethodSpec]) -> EvaluationPairs:
        """Return the pairs in the folds if any method is cross-validated, and otherwise all."""
        has_fitted_method = any(not method.is_full_state for method in methods)
        if self.test_task is None and has_fitted_method:
            evidence = self._concept.independent_pairs
            return EvaluationPairs(evidence.pairs.rows, evidence.units)
        task = self._evaluation_task
        return EvaluationPairs(np.arange(len(task)), task.units)

    def score_swaps(
        self, fitted_swaps: Sequence[FittedSwap], use_control_task: bool = False
    ) -> list[Cell]:
        """Run the swaps on the evaluation pairs, and return a cell for each."""
        pairs = self.select_evaluation_pairs(fitted.method for fitted in fitted_swaps)
        task = self._evaluation_task
        if use_control_task:
            task = task.control()
        swaps = [fitted.swap for fitted in fitted_swaps]
        clean_values, *values_by_swap = task.run(swaps, pairs=pairs.indices)
        scorer = SwapScorer(clean_values, pairs.unit_codes, self.seed)
        cells = []
        for fitted, patched_values in zip(fitted_swaps, values_by_swap, strict=True):
            site = fitted.swap.site
            cell = Cell(
                **dict(scorer.score_run(patched_values)),
                method=fitted.method.name,
                layer=site.layer,
                component=site.component,
                head=site.head,
                position=task.position,
                k=0 if fitted.method.is_full_state else fitted.method.k,
                seconds=fitted.fit_seconds,
            )
            cells.append(cell)
        return cells

    def evaluate_methods(
        self, methods: Sequence[MethodSpec], with_selectivity: bool = False
    ) -> list[Cell]:
        """Return a cell for each site and method, methods varying first."""
        swaps_by_method = [self.fit_swaps(method) for method in methods]
        cells = self.score_swaps(_order_swaps_by_site(swaps_by_method))
        if not with_selectivity:
            return cells
        for index, method in enumerate(methods):
            if method.is_trained_on_task:  # The other methods never see the answers.
                swaps_by_method[index] = self.fit_swaps(method, self.task.control())
        control_swaps = _order_swaps_by_site(swaps_by_method)
        control_cells = self.score_swaps(control_swaps, use_control_task=True)
        for cell, control_cell in zip(cells, control_cells, strict=True):
            cell.selectivity = cell.log_odds_ratio - control_cell.log_odds_ratio
        return cells


def _order_swaps_by_site(swaps_by_method: Sequence[Sequence[FittedSwap]]) -> list[FittedSwap]:
    """Return every method's swap at the first site, then at the second, and so on."""
    swaps_by_site = zip(*swaps_by_method, strict=True)
    return list(chain.from_iterable(swaps_by_site))
