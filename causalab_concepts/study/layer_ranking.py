"""Ranks the layers by a concept's causal effect, for `subspace.layers: auto`."""

from collections.abc import Mapping

from causalab_concepts.effects.analysis import Analysis, build_layer_ranking
from causalab_concepts.interchange.ranking import rank_sites
from causalab_concepts.interchange.task import InterchangeTask
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.pipeline.corpus import Corpus
from causalab_concepts.pipeline.stage_one import EncodedPairs
from causalab_concepts.steering.ranking import rank_steering_layers
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.subspace.pair_activations import PairActivations
from causalab_concepts.subspace.registry import AUTO_CANDIDATES


def _rank_layers_by_steering(
    config: StudyConfig, encoder: Encoder, encoded_pairs: EncodedPairs
) -> Analysis:
    # The ranking needs unnormalized means over the bare texts, and otherwise encodes them itself.
    has_prompt = encoder.chat_template or encoder.tokenizer.chosen_prompt is not None
    can_reuse_activations = encoder.pooling == "mean" and not encoder.normalize and not has_prompt
    return rank_steering_layers(
        encoder.network,
        encoded_pairs.pairs.negative,
        encoded_pairs.pairs.positive,
        seed=config.seed,
        component=config.subspace.component,
        head=config.subspace.head,
        activations=encoded_pairs.activations if can_reuse_activations else None,
    )


def _rank_layers_by_interchange(
    config: StudyConfig, task: InterchangeTask, activations: PairActivations
) -> Analysis:
    settings = config.subspace
    k = 1 if settings.k_features == "auto" else settings.k_features
    # As in Stage 1's layer search, the first candidate stands in for a method that takes options.
    method = settings.method if settings.method in AUTO_CANDIDATES else AUTO_CANDIDATES[0]
    ranking = rank_sites(
        task,
        None,
        method,
        k,
        seed=config.seed,
        activations=activations,
        component=settings.component,
        head=settings.head,
    )
    estimates = ranking.estimates
    estimated_effects = dict(zip(estimates["layer"], estimates["estimate"], strict=True))
    exact_effects = {cell.layer: cell.log_odds_ratio for cell in ranking}
    return build_layer_ranking(
        "Where the model uses the concept",
        "The log odds-ratio of swapping each layer's subspace between held-out pairs. One gradient "
        "pass gives the estimates, and the best were then run exactly. The test below uses the "
        "best layer on the same pairs, so it has a small optimistic bias.",
        estimated_effects,
        exact_effects,
    )


def rank_layers_by_causal_effect(
    config: StudyConfig, corpus: Corpus, encoded_pairs: Mapping[str, EncodedPairs]
) -> Analysis | None:
    """Return the layers ranked by steering or else by interchange, or None if neither applies."""
    encoder = corpus.source
    if config.subspace.layers != "auto":
        return None
    if not isinstance(encoder, Encoder) or not encoder.network.blocks:
        return None
    if config.steering:
        steered_pairs = encoded_pairs[str(config.steering.concept)]
        if steered_pairs.pairs.labels is None:  # the concept has two sides, not many values
            return _rank_layers_by_steering(config, encoder, steered_pairs)
    if config.interchange and config.has_interchange_layer_search and corpus.task:
        concept = str(config.interchange.concept)
        task = corpus.task(concept)
        return _rank_layers_by_interchange(config, task, encoded_pairs[concept].activations)
    return None
