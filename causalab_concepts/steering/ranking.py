"""Ranks layers by a shift's effect on the model's preference, relative to its disturbance."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from causalab_concepts.core.activations import get_activation_source, select_activation_layers
from causalab_concepts.core.model_identity import require_same_source
from causalab_concepts.core.sites import RESIDUAL_STREAM, Component, Layer, Site
from causalab_concepts.effects.analysis import Analysis, build_layer_ranking
from causalab_concepts.errors import InputError
from causalab_concepts.models.batching import run_with_memory_fallback
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.generation.scopes import get_first_editable_position
from causalab_concepts.models.hook_points import get_site_columns
from causalab_concepts.models.intervention.experiment import InterventionExperiment
from causalab_concepts.models.intervention.patches import Patch
from causalab_concepts.models.intervention.readouts import TokenLogProbabilities
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenization import TextTokenizer, validate_texts
from causalab_concepts.models.tokenized_input import TokenizedInput
from causalab_concepts.subspace.pair_activations import PairActivations

MIN_PAIRS = 4
MAX_HELD_OUT_PAIRS = 48
# The held-out pairs are the shortest of this many random candidates.
MAX_HELD_OUT_CANDIDATES = 4 * MAX_HELD_OUT_PAIRS
MAX_TRAINING_PAIRS = 256
MAX_TOKENS_PER_TEXT = 256
EXACTLY_SCORED_SITES = 3
MIN_DISTURBANCE = 1e-12  # Avoids a division by zero at a site with no effect.
# Newlines before each text, so that an edited token predicts the text's first token.
PREFIX_LENGTH = 2
FIRST_EDITED_POSITION = get_first_editable_position(is_causal=True)


def rank_steering_layers(
    model: Any,
    negative: Iterable[str],
    positive: Iterable[str],
    layers: Sequence[Layer] | None = None,
    *,
    component: Component = RESIDUAL_STREAM,
    head: int | None = None,
    tokenizer: Any = None,
    seed: int = 0,
    activations: PairActivations | None = None,
) -> Analysis:
    """Layers, the best first, by what a shift of one edit does to held-out pairs.

    The score is the rise in the model's preference for the positive text, over the norm of all the
    changes in its tokens' log-probabilities. One gradient pass estimates it for every layer, and
    the best three are then run exactly. `figures["layer"]` is the selected layer.

    Args:
        model: A causal language model.
        negative, positive: The pairs' texts.
        layers: By default, every block.
        component, head: The site within each layer, as for `Site`.
        activations: The pairs' mean-pooled activations at those sites, if already computed.

    Returns:
        A row for each `layer`, with the `estimate` of its score and, for the best, the `exact` one.

    Examples:
        >>> sides = pairs["negative"][::4], pairs["positive"][::4]
        >>> ranked = cc.rank_steering_layers(lm, *sides, [1, 3])
        >>> bool(ranked.figures["layer"] == ranked.table()["layer"][0])
        True
    """
    network = ModelWrapper.from_model(model, tokenizer, with_head=True)
    negative_texts = validate_texts(negative)
    positive_texts = validate_texts(positive)
    pair_count = len(negative_texts)
    if network.head_type != "CausalLM":
        raise InputError(f"`model` must be a causal language model, got {network.name}.")
    if len(positive_texts) != pair_count:
        raise InputError(
            f"`positive` must have as many texts as `negative`, {pair_count}, got "
            f"{len(positive_texts)}."
        )
    if pair_count < MIN_PAIRS:
        raise InputError(f"`negative` must have at least {MIN_PAIRS} texts, got {pair_count}.")
    pair_texts = np.array([negative_texts, positive_texts], object)
    training_indices, held_out_indices = _split_pairs(pair_texts, seed)

    encoder = Encoder(
        network,
        range(network.depth) if layers is None else layers,
        "mean",
        component=component,
        head=head,
        check_precision=False,
        progress=False,
    )
    if activations is None:
        side_means = _encode_side_means(encoder, pair_texts[:, training_indices])
    else:
        side_means = _select_side_means(encoder, activations, training_indices, pair_count)
    negative_mean, positive_mean = side_means
    shift_vectors = torch.tensor(positive_mean - negative_mean).chunk(len(encoder.sites))
    shifts_by_site = dict(zip(encoder.sites, shift_vectors, strict=True))

    experiment = _build_likelihood_experiment(network, pair_texts[:, held_out_indices])
    estimated_scores = _score_changes(_estimate_first_order_changes(experiment, shifts_by_site))
    best_indices = np.argsort(-estimated_scores, kind="stable")[:EXACTLY_SCORED_SITES]
    best_sites = [encoder.sites[index] for index in best_indices]
    edits = [_build_shift_edit(site, shifts_by_site[site]) for site in best_sites]
    log_probabilities = experiment.run(lambda _: list(edits), len(edits))
    exact_scores = _score_changes(log_probabilities[1:] - log_probabilities[0])
    return build_layer_ranking(
        "Where steering acts",
        "How much a shift of one edit makes the model prefer the positive texts of held-out pairs, "
        "for the disturbance that it causes. One gradient pass gives the estimates, and the best "
        "were then run exactly.",
        dict(zip(encoder.layers, estimated_scores, strict=True)),
        {site.layer: score for site, score in zip(best_sites, exact_scores, strict=True)},
    )


def _split_pairs(pair_texts: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the training pairs and of the held-out pairs in (2, n) `pair_texts`."""
    pair_count = pair_texts.shape[1]
    shuffled_indices = np.random.default_rng(seed).permutation(pair_count)
    candidates = pair_texts[:, shuffled_indices[:MAX_HELD_OUT_CANDIDATES]]
    character_counts = [len(negative) + len(positive) for negative, positive in candidates.T]
    held_out_count = min(MAX_HELD_OUT_PAIRS, pair_count // 2)
    shortest_positions = np.argsort(character_counts, kind="stable")[:held_out_count]
    training_indices = np.delete(shuffled_indices, shortest_positions)[:MAX_TRAINING_PAIRS]
    return training_indices, shuffled_indices[shortest_positions]


def _encode_side_means(encoder: Encoder, pair_texts: np.ndarray) -> np.ndarray:
    """Return the (2, sites × d) mean activations of each side of (2, n) `pair_texts`."""
    activations = np.asarray(encoder.read(pair_texts.ravel().tolist())[0])
    return activations.reshape(2, pair_texts.shape[1], -1).mean(axis=1)


def _select_side_means(
    encoder: Encoder, activations: PairActivations, pair_indices: np.ndarray, pair_count: int
) -> np.ndarray:
    """Return each side's (2, sites × d) mean of `activations`, at the encoder's layers."""
    sides: list[Any] = [activations.negative, activations.positive]
    for side in sides:
        if len(side) != pair_count:
            raise InputError(
                f"`activations` must have a row for each of the {pair_count} pairs, got "
                f"{len(side)}."
            )
        available_layers = side.source.layers if get_activation_source(side) else ()
        if not set(encoder.layers) <= set(available_layers):
            raise InputError(
                f"`activations` must be an Encoder's output at these layers: "
                f"{list(encoder.layers)}, got layers {list(available_layers)}."
            )
    selected_sides = [
        select_activation_layers(side[pair_indices], encoder.layers) for side in sides
    ]
    for side in selected_sides:
        require_same_source(encoder.identity, side.source, "`activations` and these sites")
    return np.mean(selected_sides, axis=1)


def _build_likelihood_experiment(
    network: ModelWrapper, pair_texts: np.ndarray
) -> InterventionExperiment:
    """Return an experiment that reads each token's log-probability, with negative texts first."""
    newline_ids = network.tokenizer.encode("\n", add_special_tokens=False)
    prefix_id = newline_ids[-1] if newline_ids else network.pad_id
    prefix = (prefix_id,) * PREFIX_LENGTH
    max_length = min(MAX_TOKENS_PER_TEXT, network.max_sequence_length - PREFIX_LENGTH)
    inputs = TextTokenizer(network, max_length=max_length)(pair_texts.ravel().tolist(), "last")
    sequences = [(*prefix, *tokens.ids) for tokens in inputs]
    prompts = [TokenizedInput(ids[:1], 0, 1, False) for ids in sequences]
    groups = np.arange(len(sequences))[:, None]
    return InterventionExperiment(
        network, TokenLogProbabilities(sequences), prompts, [0] * len(sequences), groups
    )


def _estimate_first_order_changes(
    experiment: InterventionExperiment, shifts_by_site: dict[Site, torch.Tensor]
) -> np.ndarray:
    """Return (sites, texts, tokens): each token's shift's effect on its text's log-probability."""
    changes = np.zeros((len(shifts_by_site), len(experiment.prompts), experiment.readout.width))

    def record_batch_changes(groups: np.ndarray) -> None:
        batch = experiment.build_batch(groups)
        gradients_by_site = batch.compute_gradients(list(shifts_by_site))
        text_indices = [row.text_index for row in batch.rows]
        for site_index, (site, shift_vector) in enumerate(shifts_by_site.items()):
            gradients = gradients_by_site[site.whole].float().cpu()
            _, token_count, dimension = gradients.shape
            positions = slice(FIRST_EDITED_POSITION, token_count)
            columns = get_site_columns(site, experiment.network.config, dimension)
            token_changes = gradients[:, positions, columns] @ shift_vector
            changes[site_index, text_indices, positions] = token_changes.numpy()

    for groups in experiment.iterate_batch_groups():
        list(run_with_memory_fallback(record_batch_changes, groups))
    return changes


def _build_shift_edit(site: Site, shift_vector: torch.Tensor) -> Patch:
    """Return an edit that adds `shift_vector` at every token but the first."""

    def compute_shift(hidden_states: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        is_edited = (positions >= FIRST_EDITED_POSITION).to(hidden_states.device)
        return is_edited[..., None] * shift_vector.to(hidden_states.device)

    return Patch(site, compute_shift)


def _score_changes(log_probability_changes: np.ndarray) -> np.ndarray:
    """Return each site's mean gain in preference, over the root mean square norm of its changes.

    `log_probability_changes` is (sites, 2 × pairs, tokens), with the negative texts first.
    """
    site_count = len(log_probability_changes)
    token_count = log_probability_changes.shape[-1]
    changes = log_probability_changes.reshape(site_count, 2, -1, token_count)
    text_changes = changes.sum(axis=3)
    preference_gains = (text_changes[:, 1] - text_changes[:, 0]).mean(axis=1)
    disturbances = np.sqrt((changes**2).sum(axis=3).mean(axis=(1, 2)))
    return preference_gains / np.maximum(disturbances, MIN_DISTURBANCE)
