"""A CPU forward pass for encoders with BERT's layout, on inputs packed end to end.

Nothing is padded or masked, since attention runs separately on each group of equally long inputs.
Each thread takes whole batches, so none waits for another between the small steps of a block.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.activations import GELUActivation

from causalab_concepts.core.sites import Layer
from causalab_concepts.models.tokenized_input import TokenizedInput


class AttentionLayout(NamedTuple):
    """The names, within a block, of the attention's projections and of the norm after them."""

    query: str
    key: str
    value: str
    output: str
    norm: str


BERT_LAYOUT = AttentionLayout(
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    output="attention.output.dense",
    norm="attention.output.LayerNorm",
)
MPNET_LAYOUT = AttentionLayout(
    query="attention.attn.q",
    key="attention.attn.k",
    value="attention.attn.v",
    output="attention.attn.o",
    norm="attention.LayerNorm",
)
ATTENTION_LAYOUTS = {
    "bert": BERT_LAYOUT,
    "roberta": BERT_LAYOUT,
    "xlm-roberta": BERT_LAYOUT,
    "mpnet": MPNET_LAYOUT,
}


class _LengthGroup(NamedTuple):
    """Consecutive inputs of one length, with their relative position bias if the model has one."""

    input_count: int
    length: int
    position_bias: torch.Tensor | None


def _compute_grouped_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    groups: Sequence[_LengthGroup],
    head_count: int,
) -> torch.Tensor:
    """Return the (tokens, d) attention output, in which a token attends within its own input."""
    output = torch.empty_like(query)
    start = 0
    for group in groups:
        stop = start + group.input_count * group.length
        shape = (group.input_count, group.length, head_count, -1)
        group_query, group_key, group_value, group_output = (
            tensor[start:stop].view(shape).transpose(1, 2) for tensor in (query, key, value, output)
        )
        group_output.copy_(
            nn.functional.scaled_dot_product_attention(
                group_query, group_key, group_value, group.position_bias
            )
        )
        start = stop
    return output


def _add_and_normalize(
    states: torch.Tensor, update: torch.Tensor, norm: nn.LayerNorm
) -> torch.Tensor:
    """Return the float32 layer norm of `states + update`. Overwrites `states`."""
    weight = norm.weight.float()
    bias = norm.bias.float()
    return nn.functional.layer_norm(states.add_(update), weight.shape, weight, bias, norm.eps)


def _run_block(
    backbone: PreTrainedModel, index: int, states: torch.Tensor, groups: Sequence[_LengthGroup]
) -> torch.Tensor:
    """Return a block's (tokens, d) output, which is float32 whatever the dtype of the weights."""
    block = backbone.encoder.layer[index]
    layout = ATTENTION_LAYOUTS[backbone.config.model_type]
    dtype = backbone.dtype
    attention_input = states.to(dtype)
    attention = _compute_grouped_attention(
        block.get_submodule(layout.query)(attention_input),
        block.get_submodule(layout.key)(attention_input),
        block.get_submodule(layout.value)(attention_input),
        groups,
        backbone.config.num_attention_heads,
    )
    attention = block.get_submodule(layout.output)(attention)
    states = _add_and_normalize(states, attention, block.get_submodule(layout.norm))
    del attention
    intermediate = block.intermediate.dense(states.to(dtype))
    activation = block.intermediate.intermediate_act_fn
    if type(activation) is GELUActivation:
        torch.ops.aten.gelu_(intermediate)  # in place, to save allocating the widest tensor again
    else:
        intermediate = activation(intermediate)
    return _add_and_normalize(states, block.output.dense(intermediate), block.output.LayerNorm)


def _embed_inputs(
    backbone: PreTrainedModel, inputs: Sequence[TokenizedInput]
) -> tuple[torch.Tensor, list[_LengthGroup]]:
    """Return the packed (tokens, d) float32 embeddings, and their groups of equal length."""
    embeddings = []
    groups = []
    for length, rows in groupby((tokens.ids for tokens in inputs), len):
        group_embeddings = backbone.embeddings(input_ids=torch.tensor(list(rows)))
        position_bias = None
        if backbone.config.model_type == "mpnet":
            position_bias = backbone.encoder.compute_position_bias(group_embeddings[:1])
        embeddings.append(group_embeddings.flatten(0, 1))
        groups.append(_LengthGroup(len(group_embeddings), length, position_bias))
    return torch.cat(embeddings).float(), groups


def _locate_pooled_tokens(inputs: Sequence[TokenizedInput]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the packed indices of all pooled tokens, and each input's offset in those."""
    token_indices = []
    bag_offsets = []
    input_start = 0
    pooled_count = 0
    for tokens in inputs:
        token_indices.append(np.arange(input_start + tokens.start, input_start + tokens.stop))
        bag_offsets.append(pooled_count)
        input_start += len(tokens.ids)
        pooled_count += tokens.stop - tokens.start
    return torch.from_numpy(np.concatenate(token_indices)), torch.tensor(bag_offsets)


@torch.inference_mode()
def encode_packed_batch(
    backbone: PreTrainedModel, inputs: Sequence[TokenizedInput], layers: Sequence[Layer]
) -> np.ndarray:
    """Return the (inputs, layers × d) pooled states. Inputs of equal length should be adjacent."""
    states, groups = _embed_inputs(backbone, inputs)
    token_indices, bag_offsets = _locate_pooled_tokens(inputs)
    last_block = len(backbone.encoder.layer) - 1
    block_indices = [last_block if layer == "last" else layer for layer in layers]
    pooled_by_block = {}
    for index in range(-1, max(block_indices) + 1):
        if index >= 0:
            states = _run_block(backbone, index, states, groups)
        if index in block_indices:
            pooled_by_block[index] = nn.functional.embedding_bag(
                token_indices, states, bag_offsets, mode="mean"
            )
    return torch.cat([pooled_by_block[index] for index in block_indices], dim=1).numpy()


def plan_packed_batches(lengths: Sequence[int], token_budget: int) -> list[np.ndarray]:
    """Return the input indices of each batch of about `token_budget` tokens, longest first.

    If there are enough batches, their number is rounded up to a multiple of the thread count.
    """
    order = np.argsort(-np.asarray(lengths), kind="stable")
    cumulative_lengths = np.cumsum(np.asarray(lengths)[order])
    token_count = cumulative_lengths[-1]
    batch_count = (token_count + token_budget - 1) // token_budget
    thread_count = torch.get_num_threads()
    if batch_count >= thread_count:
        batch_count += -batch_count % thread_count
    batch_indices = (cumulative_lengths - 1) * batch_count // token_count
    return np.split(order, np.flatnonzero(np.diff(batch_indices)) + 1)


def map_batches_in_threads[T](
    encode_batch: Callable[[T], np.ndarray], batches: Sequence[T]
) -> Iterator[np.ndarray]:
    """Yield `encode_batch` of each batch, in order, with torch's threads divided among workers."""
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, len(batches))
    if worker_count == 1:
        yield from map(encode_batch, batches)
        return
    executor = ThreadPoolExecutor(
        worker_count,
        thread_name_prefix="encoder",
        initializer=torch.set_num_threads,
        initargs=(thread_count // worker_count,),
    )
    try:
        yield from executor.map(encode_batch, batches)
    finally:
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)
