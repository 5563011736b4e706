"""Greedy continuations of prompts: validation, batching, and the choice of a decoding loop."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import batched, groupby
from typing import Any

import torch

from causalab_concepts.errors import InputError
from causalab_concepts.models.batching import run_with_memory_fallback
from causalab_concepts.models.generation.batch import DecodingBatch
from causalab_concepts.models.generation.config import (
    build_greedy_config,
    build_stop_criteria,
    is_padding_sensitive,
    override_generation_config,
)
from causalab_concepts.models.generation.continuations import Continuation
from causalab_concepts.models.generation.variants import DecodingVariants
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenization import TextTokenizer
from causalab_concepts.models.tree_attention import TokenIds

# Rows in one forward pass. Branches share their keys and values, so more of them fit.
MAX_BRANCHED_ROWS = 400
MAX_UNBRANCHED_ROWS = 100
# Prepacking the weights pays for itself from this many decoding steps.
MIN_STEPS_FOR_PREPACKING = 8


def estimate_rewrite_token_limit(network: ModelWrapper, texts: Sequence[str]) -> int:
    """Return a `max_new_tokens` that is enough to rewrite the longest of `texts`."""
    token_ids = network.tokenizer(texts, verbose=False)["input_ids"]
    longest_length = max(len(ids) for ids in token_ids)
    return 2 * longest_length + 16


def generate_continuations(
    network: ModelWrapper,
    prompts: Sequence[str],
    is_chat: bool,
    max_new_tokens: int,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> list[Continuation]:
    """Return the greedy continuation of each prompt, with no edit."""
    continuations_by_prompt = generate_variants(
        network, DecodingVariants(), prompts, is_chat, max_new_tokens, chat_template_kwargs
    )
    return [continuations[0] for continuations in continuations_by_prompt]


def generate_variants(
    network: ModelWrapper,
    variants: DecodingVariants,
    prompts: Sequence[str],
    is_chat: bool,
    max_new_tokens: int,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    **config_overrides: Any,
) -> list[list[Continuation]]:
    """Return the continuations by prompt, then by variant.

    With `is_chat`, each prompt is a user's message. `config_overrides` replace entries of the
    model's `generation_config`.
    """
    if network.refresh().head_type != "CausalLM":
        raise InputError(
            f"`model` must be a causal language model to generate text, got {network.name}."
        )
    tokenizer = TextTokenizer(network, is_chat, chat_template_kwargs=chat_template_kwargs)
    prompt_ids = [tokens.ids for tokens in tokenizer(prompts, "last")]
    longest_prompt_length = max(len(ids) for ids in prompt_ids)
    total_length = longest_prompt_length + max_new_tokens
    if total_length > network.max_sequence_length:
        raise InputError(
            f"A prompt of {longest_prompt_length} tokens and {max_new_tokens} new tokens exceed "
            f"the model's context length of {network.max_sequence_length}. Shorten the texts, "
            "or lower `max_new_tokens`."
        )
    for site in variants.sites:
        network.get_hook_point(site)  # Its capability check must not run inside a forward pass.

    is_branched = (
        variants.scope == "generated"
        and total_length <= network.max_tree_length
        and network.supports_branched_generation
    )
    model_config = network.model.generation_config
    stop_criteria = build_stop_criteria(model_config, network.tokenizer)
    greedy_config = build_greedy_config(
        model_config, max_new_tokens=max_new_tokens, pad_token_id=network.pad_id, **config_overrides
    )

    def generate_batch(batch_prompts: Sequence[TokenIds]) -> dict[TokenIds, list[Continuation]]:
        batch = DecodingBatch(network, variants, batch_prompts, max_new_tokens, stop_criteria)
        with torch.no_grad(), override_generation_config(network.model, greedy_config):
            if is_branched:
                batch.generate_branched()
            else:
                batch.generate_unbranched()
        return dict(zip(batch_prompts, batch.decode_continuations(is_chat), strict=True))

    supports_padding = is_branched or (
        network.ignores_left_padding and total_length <= network.longrope_threshold
    )
    can_mix_lengths = supports_padding and not is_padding_sensitive(greedy_config)
    max_rows = MAX_BRANCHED_ROWS if is_branched else MAX_UNBRANCHED_ROWS
    batch_size = max(max_rows // variants.rows_per_prompt, 1)
    should_prepack = max_new_tokens >= MIN_STEPS_FOR_PREPACKING

    continuations: dict[TokenIds, list[Continuation]] = {}
    with network.use_prepacked_weights() if should_prepack else nullcontext():
        for batch_prompts in _batch_distinct_prompts(prompt_ids, batch_size, can_mix_lengths):
            for batch_continuations in run_with_memory_fallback(generate_batch, batch_prompts):
                continuations |= batch_continuations
    return [continuations[ids] for ids in prompt_ids]


def _batch_distinct_prompts(
    prompt_ids: Sequence[TokenIds], batch_size: int, can_mix_lengths: bool
) -> Iterator[tuple[TokenIds, ...]]:
    """Yield batches of at most `batch_size` distinct prompts, shortest first."""
    distinct_prompts = sorted(set(prompt_ids), key=lambda ids: (len(ids), ids))
    if can_mix_lengths:
        yield from batched(distinct_prompts, batch_size, strict=False)
        return
    for _, equal_length_prompts in groupby(distinct_prompts, len):
        yield from batched(equal_length_prompts, batch_size, strict=False)
