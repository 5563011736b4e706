"""The entry points of Stage 1: fit subspaces, test them, and give each its verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from numpy.typing import ArrayLike

from causalab_concepts.core.model_identity import ModelIdentity, require_same_source
from causalab_concepts.core.progress import create_progress_bar
from causalab_concepts.core.sites import Layer
from causalab_concepts.errors import InputError, prefix_input_errors, require_choice
from causalab_concepts.subspace.diagnostics.alignment import compute_direction_p_value
from causalab_concepts.subspace.diagnostics.entanglement import compute_concept_interference
from causalab_concepts.subspace.diagnostics.findings import assess_entanglement
from causalab_concepts.subspace.diagnostics.scores import compute_scores, list_interference_measures
from causalab_concepts.subspace.fit_settings import (
    FitSettings,
    build_fit_settings,
    reject_supplied_basis_options,
)
from causalab_concepts.subspace.layer_selection import (
    compute_layer_separations,
    select_best_layer_indices,
)
from causalab_concepts.subspace.method_selection import fit_concept
from causalab_concepts.subspace.pair_activations import PairActivations
from causalab_concepts.subspace.pair_sample import split_by_layer
from causalab_concepts.subspace.preparation import PreparedConcept, prepare_concept
from causalab_concepts.subspace.registry import AUTO_METHOD, validate_method_options
from causalab_concepts.subspace.result import Subspace

LAYER_MODES = ("concatenate", "each", "best")


@dataclass(frozen=True)
class Subspaces(Mapping[str, Subspace]):
    """Subspaces by concept.

    Attributes:
        separation: After a layer search, `separation[concept][layer]` is the held-out separation
            by which the layers were ranked. Otherwise it is empty.
    """

    by_name: dict[str, Subspace]
    separation: dict[str, dict[Layer, float]]

    def __getitem__(self, name: str) -> Subspace:
        return self.by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)


def fit_subspace(
    negative: ArrayLike,
    positive: ArrayLike,
    k: int | Literal["auto"] | None = None,
    method: str | ArrayLike = AUTO_METHOD,
    *,
    groups: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    scores: ArrayLike | None = None,
    nuisances: Mapping[str, ArrayLike] | None = None,
    labels: tuple[ArrayLike, ArrayLike] | None = None,
    texts: tuple[Sequence[str], Sequence[str]] | None = None,
    **settings: Any,
) -> Subspace:
    """Fit and test one concept's subspace from the (m, d) activations of its pairs.

    See `PairActivations` for the metadata of the pairs, and `fit_subspaces` for the settings.

    Args:
        negative, positive: (m, d), where row j of each is one pair, and m is at least 10.
        k: The dimension of the subspace; by default, 1.
        method: A name from `available_methods`, or a (d, k) basis to test without refitting.

    Returns:
        The subspace with its `verdict`: "clean", "noisy", or "none" if there is no shared
        direction.

    Examples:
        >>> subspace = cc.fit_subspace(negative, positive)
        >>> subspace.basis.shape, subspace.verdict != "none"
        ((768, 1), True)
        >>> cc.fit_subspace(states[:60], states[60:120]).verdict  # unrelated texts
        'none'
    """
    activations = PairActivations(
        negative,
        positive,
        groups=groups,
        cluster=cluster,
        scores=scores,
        nuisances=nuisances or {},
        labels=labels,
        texts=texts,
    )
    # An empty name adds no prefix to error messages.
    return fit_subspaces({"": activations}, k, method, **settings)[""]


def fit_subspaces(
    concepts: Mapping[str, PairActivations | tuple[ArrayLike, ArrayLike]],
    k: int | Literal["auto"] | None = None,
    method: str | ArrayLike = AUTO_METHOD,
    *,
    layers: Literal["concatenate", "each", "best"] = "concatenate",
    best_layers: int = 1,
    layer: Layer | None = None,
    options: Mapping[str, Any] | None = None,
    splits: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Subspaces:
    """Fit the subspaces of several concepts, and also test them for entanglement with each other.

    Args:
        k: The dimension of each subspace; by default, 1.
        method: A registered name, or a (d, k) basis to test without refitting. "auto" uses
            "minimal_pair_pca" unless "mean_difference" is better on held-out pairs.
        layers: For activations of several layers: one subspace in their concatenation, one in
            each, or one in the `best_layers` with the largest mean held-out separation.
        layer: With "best", the layer to use, where another score on these pairs has selected it.
        splits: The number of split-half refits, for the stability score and for intervals.

    Returns:
        The subspaces by concept. After a search, `separation[concept][layer]` is the held-out
        separation by which the layers were ranked.

    Examples:
        >>> two_layer_encoder = cc.Encoder(lm, layers=[0, 1])
        >>> sides = tuple(map(two_layer_encoder.encode, (pairs["negative"], pairs["positive"])))
        >>> cc.fit_subspaces({"praise": sides}, layers="best")["praise"].basis.shape
        (768, 1)
    """
    _validate_search_arguments(layers, best_layers, layer)
    settings = build_fit_settings(method, k, options or {}, splits, seed)
    prepared_concepts = _prepare_concepts(concepts, settings)
    source = _validate_common_source(prepared_concepts)
    _validate_layer_mode(layers, source)

    separations: dict[str, dict[Layer, float]] = {}
    if layers == "best":
        assert source is not None
        layer_count = len(source.layers)
        _validate_search_range(source.layers, best_layers, layer)
        direction_p_values = _compute_direction_p_values(prepared_concepts, layer_count, seed)
        separation_rows = {}
        for name, concept in prepared_concepts.items():
            row = compute_layer_separations(concept.independent_pairs, settings, layer_count)
            separation_rows[name] = row
            separations[name] = dict(zip(source.layers, row, strict=True))
        if layer is None:
            indices = select_best_layer_indices(separation_rows, direction_p_values, best_layers)
        else:
            indices = [source.layers.index(layer)]
        prepared_concepts = {
            name: concept.select_layers(indices) for name, concept in prepared_concepts.items()
        }
    else:
        direction_p_values = _compute_direction_p_values(prepared_concepts, 1, seed)

    subspaces = {}
    with create_progress_bar("Testing subspaces", len(concepts), "concept", progress) as bar:
        for name, concept in prepared_concepts.items():
            with prefix_input_errors(name):
                subspaces[name] = fit_concept(
                    concept, settings, direction_p_values[name], per_layer=layers == "each"
                )
            bar.update()
    final_subspaces = {
        name: _add_interference_diagnostics(name, subspaces, prepared_concepts)
        for name in subspaces
    }
    return Subspaces(final_subspaces, separations)


def _validate_search_arguments(layers: str, best_layers: int, layer: Layer | None) -> None:
    if layer is not None and layers != "best":
        raise InputError(f'`layer` needs layers="best", got layers={layers!r}.')
    if layer is not None and best_layers != 1:
        raise InputError(f"`best_layers` must be 1 when `layer` is given, got {best_layers}.")
    if best_layers != 1 and layers != "best":
        raise InputError(
            f'`best_layers` needs a search, got layers={layers!r}. Set layers="best", or remove it.'
        )


def _validate_layer_mode(layers: str, source: ModelIdentity | None) -> None:
    if layers not in LAYER_MODES:
        raise InputError(f"`layers` must be one of {LAYER_MODES}, got {layers!r}.")
    if source is None and layers != "concatenate":
        raise InputError(
            f'`layers` must be "concatenate" for plain arrays, got {layers!r}. Pass the output of '
            "an Encoder, which records its layers."
        )


def _validate_search_range(
    available_layers: Sequence[Layer], best_layers: int, layer: Layer | None
) -> None:
    if not 1 <= best_layers <= len(available_layers):
        raise InputError(
            f"`best_layers` must be from 1 to {len(available_layers)}, got {best_layers}."
        )
    require_choice("layer", layer, [None, *available_layers])


def _prepare_concepts(
    concepts: Mapping[str, PairActivations | tuple[ArrayLike, ArrayLike]], settings: FitSettings
) -> dict[str, PreparedConcept]:
    prepared_concepts = {}
    for name, activations in concepts.items():
        with prefix_input_errors(name):
            if not isinstance(activations, PairActivations):
                activations = PairActivations(*activations)
            prepared_concepts[name] = prepare_concept(activations, settings.seed)
            _validate_method_for_concept(settings, prepared_concepts[name])
    return prepared_concepts


def _validate_method_for_concept(settings: FitSettings, concept: PreparedConcept) -> None:
    if settings.supplied_basis is None:
        validate_method_options(settings.method_name, {**settings.options, **concept.options})
        return
    reject_supplied_basis_options(concept.options)
    if len(settings.supplied_basis) != concept.pairs.width:
        raise InputError(
            f"The supplied basis must have a row for each of the pairs' {concept.pairs.width} "
            f"dimensions, got {len(settings.supplied_basis)}."
        )


def _validate_common_source(concepts: Mapping[str, PreparedConcept]) -> ModelIdentity | None:
    """Return the first concept's source, if every concept matches it in source and width."""
    first_concept, *other_concepts = concepts.values()
    for concept in other_concepts:
        require_same_source(first_concept.source, concept.source, "The concepts' activations")
        if concept.pairs.width != first_concept.pairs.width:
            raise InputError(
                "The concepts' activations must all have the same width, got "
                f"{first_concept.pairs.width} and {concept.pairs.width}. Use one Encoder for all."
            )
    return first_concept.source


def _compute_direction_p_values(
    concepts: Mapping[str, PreparedConcept], searched_layer_count: int, seed: int
) -> dict[str, float]:
    """Return each concept's p-value for a shared direction, adjusted for the layer search."""
    p_values = {}
    for name, concept in concepts.items():
        independent_pairs = concept.independent_pairs
        layer_samples = split_by_layer(independent_pairs.pairs, searched_layer_count)
        p_values[name] = compute_direction_p_value(independent_pairs, layer_samples, seed)
    return p_values


def _add_interference_diagnostics(
    name: str, subspaces: Mapping[str, Subspace], concepts: Mapping[str, PreparedConcept]
) -> Subspace:
    """Return the subspace of `name`, also tested for entanglement with the other usable ones."""
    subspace = subspaces[name]
    interferences = {}
    for other_name, other_subspace in subspaces.items():
        if other_name != name and other_subspace.verdict != "none":
            interferences[other_name] = compute_concept_interference(
                subspace.basis, other_subspace.basis, concepts[other_name].pairs
            )
    diagnostics = subspace.diagnostics.model_copy(update={"other_concepts": interferences})
    findings = assess_entanglement(list_interference_measures(diagnostics))
    return replace(
        subspace.with_findings(*findings),
        diagnostics=diagnostics,
        scores=compute_scores(diagnostics),
    )
