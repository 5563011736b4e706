"""Runs forward passes, and collects their pooled states in the order of the inputs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from causalab_concepts.core.sites import RESIDUAL_STREAM, Site
from causalab_concepts.errors import InputError
from causalab_concepts.models.cache.encoded_chunk import EncodedChunk
from causalab_concepts.models.encoding.forward_passes import (
    UNUSED_SLOT,
    ForwardPass,
    plan_text_passes,
)
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.packed_bert import (
    encode_packed_batch,
    map_batches_in_threads,
    plan_packed_batches,
)
from causalab_concepts.models.tokenized_input import TokenizedInput


class PooledBatch(NamedTuple):
    """The (n,) indices of some inputs, and their (n, sites × d) pooled states."""

    input_indices: np.ndarray
    states: np.ndarray


def run_forward_passes(
    network: ModelWrapper, forward_passes: Iterable[ForwardPass], sites: Sequence[Site]
) -> Iterator[PooledBatch]:
    """Yield the pooled states at `sites` of each forward pass, traced through nnsight."""
    for forward_pass in forward_passes:
        site_states = network.pool_states(
            forward_pass.model_inputs, forward_pass.pooling_weights, sites
        )
        states = torch.cat(site_states, dim=1).numpy()
        is_used = forward_pass.input_indices != UNUSED_SLOT
        yield PooledBatch(forward_pass.input_indices[is_used], states[is_used])


def _run_packed_batches(
    network: ModelWrapper,
    inputs: Sequence[TokenizedInput],
    sites: Sequence[Site],
    token_budget: int,
) -> Iterator[PooledBatch]:
    backbone = network.backbone._module
    layers = [site.layer for site in sites]

    def encode_batch(indices: np.ndarray) -> np.ndarray:
        return encode_packed_batch(backbone, [inputs[index] for index in indices], layers)

    batches = plan_packed_batches([len(tokens.ids) for tokens in inputs], token_budget)
    return map(PooledBatch, batches, map_batches_in_threads(encode_batch, batches), strict=True)


def pool_text_batches(
    network: ModelWrapper,
    inputs: Sequence[TokenizedInput],
    sites: Sequence[Site],
    token_budget: int,
) -> Iterator[PooledBatch]:
    """Yield the pooled states of `inputs`, which must be distinct and sorted by their ids."""
    reads_stream = all(site.component == RESIDUAL_STREAM for site in sites)
    if reads_stream and not network.has_external_hooks and network.supports_packing:
        return _run_packed_batches(network, inputs, sites, token_budget)
    return run_forward_passes(network, plan_text_passes(network, inputs, token_budget), sites)


def concatenate_batches(batches: Sequence[PooledBatch]) -> np.ndarray:
    """Return the (n, sites × d) states of all `batches`, in the order of the inputs."""
    input_indices = np.concatenate([batch.input_indices for batch in batches])
    states = np.vstack([batch.states for batch in batches])[np.argsort(input_indices)]
    if not np.isfinite(states).all():
        raise InputError("The model gave values that are not finite. Use `precision: float32`.")
    return states


def average_windows(windows: EncodedChunk, window_counts: Sequence[int]) -> EncodedChunk:
    """Return one row for each text: the mean of its consecutive windows, weighted by length."""
    text_indices = np.repeat(np.arange(len(window_counts)), window_counts)
    first_windows = np.flatnonzero(np.diff(text_indices, prepend=-1))
    token_counts = np.bincount(text_indices, windows.token_counts)
    weights = windows.token_counts / token_counts[text_indices]
    values = np.add.reduceat(windows.values * weights[:, None], first_windows)
    is_truncated = np.bincount(text_indices, windows.is_truncated) > 0
    return EncodedChunk(values.astype(np.float32), token_counts.astype(int), is_truncated)
