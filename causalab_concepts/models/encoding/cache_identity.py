"""Describes everything but the input that determines an activation, to select a cache directory.

The keys and values are hashed, so changing one invalidates existing caches. An optional entry is
present only where it changes the activations, which keeps the caches of earlier releases valid.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenization import TextTokenizer


def _serialize_tokenizer(text_tokenizer: TextTokenizer) -> str:
    text_tokenizer(["a"], "last")  # a call resets the truncation and padding that are serialised
    tokenizer = text_tokenizer.network.tokenizer
    if tokenizer.is_fast:
        rules = tokenizer.backend_tokenizer.to_str()
    else:
        rules = sorted(tokenizer.get_vocab().items())
    return repr((rules, text_tokenizer.prefix, text_tokenizer.suffix, text_tokenizer.token_limit))


def _fingerprint_sentence_head(network: ModelWrapper) -> list[float]:
    """Return the rounded output of a sentence model's head for one fixed vector."""
    vector = torch.linspace(-1, 1, network.backbone_config.hidden_size)
    embedding = network.sentence_config.apply_head(vector[None])[0]
    return [round(value, 4) for value in embedding.tolist()]


def _describe_text_handling(
    text_tokenizer: TextTokenizer, pooling: str, texts: Sequence[str]
) -> dict[str, str]:
    network = text_tokenizer.network
    entries = {"reader": _serialize_tokenizer(text_tokenizer)}
    if (pooling == "span" or network.sentence_config.pooling) and network.is_causal:
        entries["first token"] = "read"
    if network.longrope_threshold < network.max_sequence_length:
        entries["batches"] = "split"
    if text_tokenizer.strips_texts:
        entries["whitespace"] = "stripped"
    if text_tokenizer.truncates_left:
        entries["truncation"] = "left"
    if text_tokenizer.contains_special_tokens(texts):
        # Earlier releases cached such texts with duplicate special tokens.
        entries["special tokens"] = "once"
    return entries


def build_cache_identity(
    network: ModelWrapper,
    text_tokenizer: TextTokenizer | None,
    site_settings: Mapping[str, Any],
    applies_sentence_head: bool,
    texts: Sequence[str],
) -> dict[str, Any]:
    """Return the JSON identity of the cache for `texts`. `text_tokenizer` is None for files."""
    identity = {"model": network.get_full_digest(), **site_settings}
    if text_tokenizer is None:
        identity["reader"] = network.tokenizer.to_json_string()
    else:
        identity |= _describe_text_handling(text_tokenizer, site_settings["pooling"], texts)
    if applies_sentence_head:
        identity["dense"] = _fingerprint_sentence_head(network)
    return identity
