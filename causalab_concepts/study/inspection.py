"""Illustrates each subspace for the report: on example pairs' tokens, and on the vocabulary."""

from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from causalab_concepts.data.pairs import Pairs
from causalab_concepts.pipeline.corpus import Corpus
from causalab_concepts.pipeline.results import Results
from causalab_concepts.steering.results import TokenCoordinates
from causalab_concepts.study.rerun_cache import CachedSource
from causalab_concepts.subspace.result import Subspace

if TYPE_CHECKING:
    from causalab_concepts.models.encoding.encoder import Encoder

MAX_EXAMPLE_PAIRS = 2
MAX_EXAMPLE_CHARACTERS = 400


def _select_example_texts(subspace: Subspace, pairs: Pairs) -> list[str]:
    """Return the beginnings of both texts of the pairs that move furthest along `subspace`."""
    pair_indices = np.argsort(-subspace.movement, kind="stable")[:MAX_EXAMPLE_PAIRS]
    texts = []
    for index in pair_indices:
        texts.append(pairs.negative[index][:MAX_EXAMPLE_CHARACTERS])
        texts.append(pairs.positive[index][:MAX_EXAMPLE_CHARACTERS])
    return texts


def _compute_token_coordinates(
    subspace: Subspace, texts: list[str], encoder: Encoder
) -> TokenCoordinates:
    from causalab_concepts.steering.token_projection import token_coordinates  # imports torch

    return token_coordinates(encoder.network, subspace, texts)


def add_token_inspections(
    results: Results, corpus: Corpus, intervened_concept: str | None
) -> Results:
    """Return `results` with token coordinates, and the tokens that `intervened_concept` promotes.

    The source of `corpus` must be a local model. Nothing is added for images or sounds, or if the
    pooled activations are normalized or projected.
    """
    identity = corpus.source.identity
    if identity.normalize or identity.projected or corpus.media_directories:
        return results
    source = cast("Encoder | CachedSource", corpus.source)
    coordinates = {}
    for concept, subspace in results.subspaces.items():
        texts = _select_example_texts(subspace, results.stage_one.pairs[concept])
        compute = partial(_compute_token_coordinates, subspace, texts)
        if isinstance(source, CachedSource):
            coordinates[concept] = source.get_token_coordinates(subspace, texts, compute)
        else:
            coordinates[concept] = compute(source)
    results = results.with_experiments(token_coordinates=coordinates)

    has_single_layer = results.source and len(results.source.layers) == 1
    if not (intervened_concept and has_single_layer):
        return results
    assert not isinstance(source, CachedSource)  # a study with interventions loads its model
    if source.network.head_type != "CausalLM":
        return results
    from causalab_concepts.steering.logit_lens import promoted_tokens  # imports torch

    vocabulary = promoted_tokens(source.network, results.subspaces[intervened_concept])
    return results.with_experiments(vocabulary=vocabulary)
