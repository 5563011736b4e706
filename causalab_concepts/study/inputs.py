"""Reads and checks a study's input files, before any model weights load."""

from dataclasses import dataclass, replace

import numpy as np

from causalab_concepts.data.observations import Observations
from causalab_concepts.data.pairs import Pairs, read_pairs
from causalab_concepts.data.pairs_spec import PairsSpec
from causalab_concepts.data.parsing import text_cells
from causalab_concepts.data.tables import describe_dropped_rows, read_table
from causalab_concepts.effects.design.design import MIN_ROWS
from causalab_concepts.errors import InputError, prefix_input_errors, require_choice
from causalab_concepts.interchange.regions import BUILTIN_POSITIONS, RegionLocations, Regions
from causalab_concepts.pipeline.observation_checks import read_validated_observations
from causalab_concepts.sources.embeddings import read_embeddings
from causalab_concepts.sources.precomputed import PrecomputedSource
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.sections.interchange import InterchangeConfig
from causalab_concepts.study.sections.steering import SteeringConfig
from causalab_concepts.subspace.independent_pairs import require_min_pairs
from causalab_concepts.subspace.registry import (
    FULL_VECTOR_METHOD,
    available_methods,
    needs_interchange_task,
    validate_method_options,
)


@dataclass(frozen=True)
class Inputs:
    """The content of a study's files. `pairs` has the concepts and the negative controls."""

    pairs: dict[str, Pairs]
    observations: Observations | None
    steering_texts: list[str]
    embeddings: PrecomputedSource | None


def get_region_phrases(pairs: Pairs, interchange: InterchangeConfig) -> RegionLocations:
    """Return each region's phrases in the negative texts and in the positive texts."""
    phrases = {}
    for region, (negative_column, positive_column) in interchange.region_columns.items():
        negative_phrases, _ = pairs.extra[negative_column]
        _, positive_phrases = pairs.extra[positive_column]
        phrases[region] = (negative_phrases, positive_phrases)
    return phrases


def _check_position_names(interchange: InterchangeConfig, regions: Regions) -> None:
    positions = [interchange.position]
    if interchange.sweep and isinstance(interchange.sweep.positions, list):
        positions += interchange.sweep.positions
    for position in positions:
        if isinstance(position, str):
            require_choice("position", position, [*BUILTIN_POSITIONS, *regions.spans])


def _read_interchange_pairs(spec: PairsSpec, interchange: InterchangeConfig) -> Pairs:
    """Return the pairs of the interchanged concept, with its answer and region columns.

    If the interchange is at a region and the pairs name no spans, that region becomes their span.
    """
    pairs = read_pairs(spec, interchange.required_columns)
    phrases = get_region_phrases(pairs, interchange)
    regions = Regions.from_texts(pairs.negative + pairs.positive, interchange.template, phrases)
    _check_position_names(interchange, regions)
    if interchange.isolate:
        read_pairs(interchange.isolate)  # so that a bad file fails before the model loads
    if pairs.named or interchange.position not in regions.spans:
        return pairs
    spans = regions.get_swap_spans(str(interchange.position), interchange.whole_regions)
    negative_spans = spans[: len(pairs)]
    positive_spans = spans[len(pairs) :]
    return replace(pairs, named=(negative_spans, positive_spans))


def _check_pair_count(pairs: Pairs, k_features: int | str) -> None:
    distinct_count = len(set(zip(pairs.negative, pairs.positive, strict=True)))
    require_min_pairs(
        distinct_count, f"are usable and different{describe_dropped_rows(pairs.dropped)}"
    )
    if isinstance(k_features, int) and k_features > distinct_count:
        raise InputError(
            f"`subspace.k_features` is {k_features}, but {distinct_count} pairs have rank "
            f"{distinct_count} at most. Lower k_features, or write more pairs."
        )
    if pairs.outcome is not None:
        rated_count = np.isfinite(pairs.outcome).sum()
        if rated_count < MIN_ROWS:
            raise InputError(
                f"`outcome` must have a value for at least {MIN_ROWS} pairs, got {rated_count}."
            )


def _read_concept_pairs(config: StudyConfig, concept: str, spec: PairsSpec) -> Pairs:
    with prefix_input_errors(f"Concept {concept}"):
        if config.interchange and config.interchange.concept == concept:
            pairs = _read_interchange_pairs(spec, config.interchange)
        else:
            pairs = read_pairs(spec, ())
        _check_pair_count(pairs, config.subspace.k_features)
    return pairs


def _read_steering_texts(steering: SteeringConfig) -> list[str]:
    table = read_table(steering.texts, [steering.text], steering)
    texts = text_cells.read_required_texts(table, steering.text)
    if not texts:
        raise InputError(f"{table.name} has 0 texts. `steering.texts` needs at least one.")
    # Each respondent sees one dose, and dose 0 is always the control arm.
    arm_count = 2 if steering.doses == "auto" else len({0, *steering.doses})
    if steering.respondents is None and len(texts) < arm_count:
        raise InputError(
            f"{table.name} has {len(texts)} texts, for {arm_count} doses including 0. "
            "Give more, or set `respondents`."
        )
    if steering.respondents is not None and steering.respondents < arm_count:
        raise InputError(
            f"`steering.respondents` must be at least {arm_count}, the number of doses "
            f"including 0, got {steering.respondents}."
        )
    return texts


def _check_subspace_method(config: StudyConfig) -> None:
    method = config.subspace.method
    validate_method_options(method, config.subspace.options)
    if config.uses_stored_embeddings and needs_interchange_task(method):
        raise InputError(
            f"`subspace.method` is {method!r}, which trains on a model, and this study has "
            "embeddings. Choose another method."
        )


def _check_interchange_methods(config: StudyConfig, interchange: InterchangeConfig) -> None:
    listed_methods = []
    if isinstance(interchange.compare_methods, list):
        listed_methods += interchange.compare_methods
    if interchange.sweep and interchange.sweep.methods:
        listed_methods += [
            method for method in interchange.sweep.methods if method != FULL_VECTOR_METHOD
        ]
    used_methods = available_methods() if interchange.compare_methods is True else listed_methods
    for method in interchange.method_options:
        require_choice("method in `method_options`", method, used_methods)
    options_by_method = {config.subspace.method: config.subspace.options}
    options_by_method |= interchange.method_options
    for method in [*listed_methods, *interchange.method_options]:
        validate_method_options(method, options_by_method.get(method, {}))


def _read_stored_embeddings(
    config: StudyConfig, pairs_by_concept: dict[str, Pairs], observations: Observations | None
) -> PrecomputedSource:
    vectors = []
    for concept, pairs in pairs_by_concept.items():
        paths = config.pair_specs[concept].embeddings
        vectors += read_embeddings(paths, pairs.row_texts, pairs.preview_indices)
    if config.data and observations:
        table = observations.table
        texts = text_cells.list_row_texts(table, config.data.text)
        vectors += read_embeddings(config.data.embeddings, [texts], table.preview_indices)
    return PrecomputedSource("Embeddings from files", vectors, config.subspace.normalize)


def read_inputs(config: StudyConfig) -> Inputs:
    """Return the content of the study's files. Raise `InputError` if any is unusable."""
    _check_subspace_method(config)
    if config.interchange:
        _check_interchange_methods(config, config.interchange)
    pairs_by_concept = {}
    for concept, spec in config.pair_specs.items():
        pairs_by_concept[concept] = _read_concept_pairs(config, concept, spec)
    observations = None
    if config.data:
        observations = read_validated_observations(config.with_concept_scales(), config.concepts)
    steering_texts = _read_steering_texts(config.steering) if config.steering else []
    embeddings = None
    if config.uses_stored_embeddings:
        embeddings = _read_stored_embeddings(config, pairs_by_concept, observations)
    return Inputs(pairs_by_concept, observations, steering_texts, embeddings)
