"""Plans the forward passes for tokenized inputs: padded batches, or trees of common prefixes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from causalab_concepts.models.architecture import build_additive_mask
from causalab_concepts.models.batching import (
    build_pooling_weights,
    iterate_batch_indices,
    pad_token_ids,
)
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenized_input import TokenizedInput, count_common_prefix

MIN_SHARED_FRACTION = 0.25  # of the tokens; a tree pays for attention over all of itself
DEFAULT_TREE_SIZE = 384  # tokens
UNUSED_SLOT = -1


@dataclass(frozen=True)
class ForwardPass:
    """One batch, with the weights that pool its hidden states.

    Attributes:
        input_indices: (rows × slots,) the input in each slot of each row, or `UNUSED_SLOT`.
        model_inputs: The keyword arguments of the model.
        pooling_weights: (rows, slots, tokens).
    """

    input_indices: np.ndarray
    model_inputs: dict[str, torch.Tensor | None]
    pooling_weights: torch.Tensor


def _group_into_trees(
    lengths: Sequence[int], prefix_lengths: Sequence[int], tree_size: int
) -> list[list[int]]:
    """Return the indices of consecutive inputs that fit in each tree of `tree_size` tokens.

    `prefix_lengths[i]` is the number of tokens that input i has in common with input i - 1.
    """
    trees: list[list[int]] = []
    token_count = 0
    for index, length in enumerate(lengths):
        new_token_count = length - prefix_lengths[index]
        if trees and token_count + new_token_count <= tree_size:
            trees[-1].append(index)
            token_count += new_token_count
        else:
            trees.append([index])
            token_count = length
    return trees


def _assign_tree_columns(
    inputs: Sequence[TokenizedInput], tree: list[int], prefix_lengths: Sequence[int]
) -> list[np.ndarray]:
    """Return the columns of each input's tokens, in a row that holds each shared token once."""
    paths = []
    path = np.zeros(0, int)
    column_count = 0
    for index in tree:
        shared_columns = path[: prefix_lengths[index]]
        new_token_count = inputs[index].stop - len(shared_columns)
        new_columns = np.arange(column_count, column_count + new_token_count)
        path = np.concatenate([shared_columns, new_columns])
        paths.append(path)
        column_count += len(new_columns)
    return paths


def _build_tree_mask(last_descendants: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return the additive mask under which a token attends to itself and its ancestors.

    `last_descendants` (rows, tokens) is the column of each token's last descendant. The inputs are
    sorted, so a token's descendants follow it without a gap.
    """
    columns = torch.arange(last_descendants.shape[1], device=last_descendants.device)
    query_columns = columns[:, None]
    subtree_ends = last_descendants.maximum(columns)[:, None]
    is_visible = (columns <= query_columns) & (query_columns <= subtree_ends)
    return build_additive_mask(is_visible, dtype)


def _build_tree_pass(
    network: ModelWrapper,
    inputs: Sequence[TokenizedInput],
    trees: list[list[int]],
    prefix_lengths: Sequence[int],
) -> ForwardPass:
    """Return a forward pass with one row for each of `trees`."""
    tree_paths = [_assign_tree_columns(inputs, tree, prefix_lengths) for tree in trees]
    width = 0
    for paths in tree_paths:
        width = max(width, 1 + max(path.max() for path in paths))
    slot_count = max(map(len, trees))
    input_indices = np.full((len(trees), slot_count), UNUSED_SLOT)
    input_ids = np.zeros((len(trees), width), int)
    position_ids = np.zeros_like(input_ids)
    last_descendants = np.zeros_like(input_ids)
    weights = np.zeros((len(trees), slot_count, width), np.float32)
    for row, tree in enumerate(trees):
        input_indices[row, : len(tree)] = tree
        for slot, path in enumerate(tree_paths[row]):
            tokens = inputs[tree[slot]]
            input_ids[row, path] = tokens.ids[: tokens.stop]
            position_ids[row, path] = np.arange(len(path))
            last_descendants[row, path] = np.maximum(last_descendants[row, path], path[-1])
            weights[row, slot, path[tokens.start :]] = 1 / (len(path) - tokens.start)
    device = network.device
    mask = _build_tree_mask(torch.from_numpy(last_descendants).to(device), network.model.dtype)
    model_inputs: dict[str, torch.Tensor | None] = {
        "input_ids": torch.from_numpy(input_ids).to(device),
        "position_ids": torch.from_numpy(position_ids).to(device),
        "attention_mask": mask,
    }
    return ForwardPass(input_indices.ravel(), model_inputs, torch.from_numpy(weights))


def plan_text_passes(
    network: ModelWrapper, inputs: Sequence[TokenizedInput], token_budget: int
) -> Iterator[ForwardPass]:
    """Yield forward passes that cover `inputs`, which must be distinct and sorted by their ids."""
    # A decoder's states do not depend on later tokens, so those after the pooled ones are dropped.
    can_drop_suffix = network.is_causal and not network.has_external_hooks
    max_droppable_length = network.longrope_threshold if can_drop_suffix else 0
    rows = [
        tokens.ids[: tokens.stop] if len(tokens.ids) <= max_droppable_length else tokens.ids
        for tokens in inputs
    ]
    lengths = [len(row) for row in rows]
    if network.is_causal:
        prefix_lengths = [0]
        prefix_lengths += [count_common_prefix(previous, row) for previous, row in pairwise(rows)]
        tree_size = max(DEFAULT_TREE_SIZE, 2 * max(lengths))
        tree_size = min(tree_size, token_budget, network.longrope_threshold)
        trees = _group_into_trees(lengths, prefix_lengths, tree_size)
        saved_token_count = sum(prefix_lengths) - sum(prefix_lengths[tree[0]] for tree in trees)
        saves_enough = saved_token_count > MIN_SHARED_FRACTION * sum(lengths)
        if saves_enough and network.max_tree_length >= max(tree_size, max(lengths)):
            trees_per_pass = token_budget // tree_size
            for start in range(0, len(trees), trees_per_pass):
                pass_trees = trees[start : start + trees_per_pass]
                yield _build_tree_pass(network, inputs, pass_trees, prefix_lengths)
            return
    for indices in iterate_batch_indices(network, lengths, token_budget):
        input_ids, mask = pad_token_ids(network, [rows[index] for index in indices])
        weights = build_pooling_weights([inputs[index] for index in indices], input_ids.shape[1])
        yield ForwardPass(indices, {"input_ids": input_ids, "attention_mask": mask}, weights)
