"""Tree attention: texts that branch from common prefixes, with each token run once and no padding.

The model sees one flat row of tokens. Only attention needs to know which text each token is in, so
it is replaced. It keeps one key-value cache for each prompt, which all the prompt's branches share.
A *slot* is one token's index in that cache. Each forward pass appends a block of slots, and a
token's *offset* is its index within that block.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import nn
from transformers import AttentionInterface

from causalab_concepts.models.tokenized_input import count_common_prefix

ATTENTION_IMPLEMENTATION = "causalab_concepts_branches"
# A full cache is reallocated with this many times the slots in use.
CACHE_GROWTH_FACTOR = 2
# Finished prompts stay in the cache until at most this fraction of its prompts is unfinished.
CACHE_COMPACTION_FRACTION = 0.8

TokenIds = tuple[int, ...]


def _forward_attention_to_tree(
    _module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *_: Any,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """Return the attention output and no weights, as transformers' `AttentionInterface` expects."""
    tree: BranchTree = kwargs["branches"]
    return tree.compute_attention(query, key, value, kwargs.get("scaling")), None


@contextmanager
def use_branched_attention(model: Any) -> Iterator[None]:
    """Replace the attention of `model`, which must be a private copy, inside the block."""
    AttentionInterface.register(ATTENTION_IMPLEMENTATION, _forward_attention_to_tree)
    config = model.config.get_text_config()
    original_implementation = config._attn_implementation
    config._attn_implementation = ATTENTION_IMPLEMENTATION
    try:
        yield
    finally:
        config._attn_implementation = original_implementation


class BranchTree:
    """Starts with one branch for each of the `prompts`, whose last tokens have yet to run.

    Args:
        backbone: The model without its output head.
        template: Any tensor with the model's dtype and device.

    Attributes:
        prompt_indices: (branches,) the cache row of each branch's prompt, in ascending order.
        visible_slots: (branches, slots) which of its prompt's slots each branch attends to.
        kv_caches: For each layer, (2, prompts, key-value heads, capacity, head size).
    """

    def __init__(
        self, backbone: nn.Module, prompts: Sequence[TokenIds], template: torch.Tensor
    ) -> None:
        self.template = template
        self.kv_caches: list[torch.Tensor] = []

        # The prefix that all the prompts share runs once, as a single branch.
        self.prompt_indices = self._build_index_tensor([0])
        self.visible_slots = template.new_zeros((1, 0), dtype=torch.bool)
        prefix_length = min(count_common_prefix(prompts[0][:-1], prompt[:-1]) for prompt in prompts)
        self._prefill_cache(backbone, [prompts[0][:prefix_length]])

        prompt_count = len(prompts)
        self.kv_caches = [
            cache[:, :, :, :prefix_length].expand(-1, prompt_count, -1, -1, -1)
            for cache in self.kv_caches
        ]
        self.prompt_indices = self._build_index_tensor(range(prompt_count))
        self.visible_slots = self.visible_slots.expand(prompt_count, -1)
        self._prefill_cache(backbone, [prompt[prefix_length:-1] for prompt in prompts])

    def extend_branches(
        self, model: nn.Module, parent_indices: torch.Tensor, token_ids: torch.Tensor
    ) -> torch.Tensor:
        """Replace the branches by new ones, and return their (branches, vocabulary) logits.

        New branch i is branch `parent_indices[i]` followed by `token_ids[i]`. `parent_indices` must
        be in ascending order.
        """
        prompt_indices = self._compact_cache(self.prompt_indices[parent_indices])
        first_sibling_indices = torch.searchsorted(prompt_indices, prompt_indices)
        offsets = self._build_index_tensor(range(len(prompt_indices))) - first_sibling_indices
        new_slots = nn.functional.one_hot(offsets).bool()
        self.prompt_indices = prompt_indices
        self.visible_slots = torch.cat([self.visible_slots[parent_indices], new_slots], dim=1)
        output = self._run_forward(model, token_ids, prompt_indices, offsets, self.visible_slots)
        return output.logits[0]

    def compute_attention(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None
    ) -> torch.Tensor:
        """Return the (1, tokens, heads, head size) output of the current pass's next layer.

        `query`, `key` and `value` are (1, heads, tokens, head size).
        """
        prompt_count, _, block_size, slot_count = self._attention_mask.shape
        block_start = slot_count - block_size
        prompt_indices = self._token_prompt_indices.to(query.device)
        offsets = self._token_offsets.to(query.device)

        keys_and_values = torch.cat([key, value])
        cache = self._reserve_layer_cache(keys_and_values, prompt_count, block_start, slot_count)
        self._layer_index += 1
        cache[:, :, :, block_start:slot_count] = 0
        cache[:, prompt_indices, :, block_start + offsets] = keys_and_values.permute(2, 0, 1, 3)

        _, head_count, _, head_size = query.shape
        padded_queries = query.new_zeros((prompt_count, head_count, block_size, head_size))
        padded_queries[prompt_indices, :, offsets] = query[0].transpose(0, 1)
        keys, values = cache[:, :, :, :slot_count]
        mask = self._attention_mask.to(query)
        padded_output = nn.functional.scaled_dot_product_attention(
            padded_queries, keys, values, mask, scale=scale, enable_gqa=True
        )
        return padded_output[prompt_indices, :, offsets][None]

    def _build_index_tensor(self, indices: Sequence[int]) -> torch.Tensor:
        return self.template.new_tensor(indices, dtype=torch.long)

    def _prefill_cache(self, backbone: nn.Module, segments: Sequence[TokenIds]) -> None:
        """Append one segment of tokens, which may be empty, to each prompt's only branch."""
        lengths = self._build_index_tensor([len(segment) for segment in segments])
        block_offsets = self._build_index_tensor(range(int(lengths.max())))
        is_occupied = block_offsets < lengths[:, None]
        prompt_indices, offsets = is_occupied.nonzero().T
        if len(prompt_indices) > 0:
            causal_mask = block_offsets <= offsets[:, None]
            visible_slots = torch.cat([self.visible_slots[prompt_indices], causal_mask], dim=1)
            token_ids = self._build_index_tensor(list(chain.from_iterable(segments)))
            self._run_forward(backbone, token_ids, prompt_indices, offsets, visible_slots)
        self.visible_slots = torch.cat([self.visible_slots, is_occupied], dim=1)

    def _compact_cache(self, prompt_indices: torch.Tensor) -> torch.Tensor:
        """Drop finished prompts if enough have ended, and return `prompt_indices` renumbered."""
        unfinished_indices, renumbered = prompt_indices.unique_consecutive(return_inverse=True)
        if self.kv_caches:
            cached_prompt_count = self.kv_caches[0].shape[1]
            if len(unfinished_indices) > CACHE_COMPACTION_FRACTION * cached_prompt_count:
                return prompt_indices
        slot_count = self.visible_slots.shape[1]
        self.kv_caches = [
            cache[:, unfinished_indices.to(cache.device), :, :slot_count]
            for cache in self.kv_caches
        ]
        return renumbered

    def _reserve_layer_cache(
        self, keys_and_values: torch.Tensor, prompt_count: int, used_count: int, slot_count: int
    ) -> torch.Tensor:
        """Return the current layer's cache, with at least `slot_count` slots.

        If it is reallocated, its first `used_count` slots are copied.
        """
        _, head_count, _, head_size = keys_and_values.shape
        if self._layer_index == len(self.kv_caches):
            empty_shape = (2, prompt_count, head_count, 0, head_size)
            self.kv_caches.append(keys_and_values.new_zeros(empty_shape))
        cache = self.kv_caches[self._layer_index]
        if cache.shape[3] >= slot_count:
            return cache
        capacity = CACHE_GROWTH_FACTOR * slot_count
        larger_cache = cache.new_empty((*cache.shape[:3], capacity, head_size))
        larger_cache[:, :, :, :used_count] = cache[:, :, :, :used_count]
        self.kv_caches[self._layer_index] = larger_cache
        return larger_cache

    def _run_forward(
        self,
        module: nn.Module,
        token_ids: torch.Tensor,
        prompt_indices: torch.Tensor,
        offsets: torch.Tensor,
        visible_slots: torch.Tensor,
    ) -> Any:
        """Return the output of `module` on one flat row. Each tensor has one entry per token."""
        if self.kv_caches:
            prompt_count = self.kv_caches[0].shape[1]
        else:
            prompt_count = len(self.prompt_indices.unique())
        block_size = int(offsets.max()) + 1
        mask = self.template.new_zeros((prompt_count, 1, block_size, visible_slots.shape[1]))
        mask[prompt_indices, 0, offsets] = torch.where(visible_slots, 0, -torch.inf).to(mask)

        # `compute_attention` reads these in each layer.
        self._attention_mask = mask
        self._token_prompt_indices = prompt_indices
        self._token_offsets = offsets
        self._layer_index = 0
        position_ids = visible_slots.sum(dim=1) - 1
        return module(
            input_ids=token_ids[None],
            position_ids=position_ids[None],
            use_cache=False,
            branches=self,
        )
