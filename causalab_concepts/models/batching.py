"""Length-sorted batches under a token budget, padded on the right."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from causalab_concepts.errors import InputError
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenized_input import TokenizedInput

# torch raises a plain RuntimeError when an allocation fails on the CPU or on MPS.
OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate")


class BatchLimits(NamedTuple):
    """Default batch sizes for a type of device.

    Attributes:
        token_budget: The number of tokens in one forward pass.
        padding_fraction: The fraction of the budget that costs as much as one more pass.
        chunk_characters: The number of characters that are tokenised, cached or sent to a worker
            at a time.
    """

    token_budget: int
    padding_fraction: float
    chunk_characters: int


# The intermediate results of a batch of this size stay in the CPU's cache.
CPU_LIMITS = BatchLimits(token_budget=1024, padding_fraction=1 / 24, chunk_characters=200_000)
ACCELERATOR_LIMITS = BatchLimits(
    token_budget=16384, padding_fraction=1 / 6, chunk_characters=800_000
)


def get_batch_limits(network: ModelWrapper) -> BatchLimits:
    return CPU_LIMITS if network.device.type == "cpu" else ACCELERATOR_LIMITS


def iterate_batch_indices(
    network: ModelWrapper,
    lengths: Sequence[int],
    token_budget: int | None = None,
    scale: float = 1,
    longest: Sequence[int] | None = None,
) -> Iterator[np.ndarray]:
    """Yield the item indices of each batch, longest first so that a lack of memory shows at once.

    A batch also ends before its padding would cost more than one more pass, and never has items on
    both sides of the model's LongRoPE threshold.

    Args:
        lengths: The cost of each item, in tokens.
        token_budget: The maximum cost of a batch. The default is `scale` times the device's.
        longest: The length of each item's longest input, if an item consists of several.
    """
    limits = get_batch_limits(network)
    token_budget = token_budget or int(scale * limits.token_budget)
    max_padding = token_budget * limits.padding_fraction if network.ignores_padding else 0.0
    costs = np.asarray(lengths)
    order = np.argsort(-costs, kind="stable")
    input_lengths = costs if longest is None else np.asarray(longest)
    threshold = network.longrope_threshold if network.modality == "text" else np.inf
    is_above_threshold = input_lengths[order] > threshold
    for indices in (order[is_above_threshold], order[~is_above_threshold]):
        sorted_costs = costs[indices]
        start = 0
        while start < len(indices):
            max_size = max(token_budget // sorted_costs[start], 1)
            candidate_costs = sorted_costs[start : start + max_size]
            cumulative_padding = np.cumsum(candidate_costs[0] - candidate_costs)
            size = int(np.searchsorted(cumulative_padding, max_padding, side="right"))
            yield indices[start : start + size]
            start += size


def raise_unless_retryable(error: RuntimeError, batch_size: int) -> None:
    """Raise unless `error` is a lack of memory, and `batch_size` can still be halved."""
    if not any(message in str(error) for message in OUT_OF_MEMORY_MESSAGES):
        raise error
    if batch_size == 1:
        raise InputError(
            "One input does not fit in memory. Lower `max_length` or `precision`."
        ) from error


def run_with_memory_fallback[T](run_batch: Callable[[Any], T], items: Any) -> Iterator[T]:
    """Yield `run_batch(items)` or, if memory runs out, the results for each half, recursively."""
    try:
        yield run_batch(items)
        return
    except RuntimeError as error:
        raise_unless_retryable(error, len(items))
    # Retry outside the handler, whose traceback keeps the failed batch's tensors alive.
    middle = len(items) // 2
    yield from run_with_memory_fallback(run_batch, items[:middle])
    yield from run_with_memory_fallback(run_batch, items[middle:])


def build_pooling_weights(inputs: Sequence[TokenizedInput], padded_length: int) -> torch.Tensor:
    """Return the (inputs, 1, padded_length) weights that average each input's pooled tokens."""
    starts = torch.tensor([tokens.start for tokens in inputs])[:, None]
    stops = torch.tensor([tokens.stop for tokens in inputs])[:, None]
    positions = torch.arange(padded_length)
    is_pooled = (starts <= positions) & (positions < stops)
    return (is_pooled / (stops - starts))[:, None]


def pad_token_ids(
    network: ModelWrapper, rows: Sequence[Sequence[int]]
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Return (rows, tokens) ids and their attention mask, which is None if it has no effect.

    With padding on the right, every token keeps the position that it has in its input alone.
    """
    lengths = np.array([len(row) for row in rows])
    is_token = np.arange(lengths.max()) < lengths[:, None]
    padded_ids = np.full(is_token.shape, network.pad_id)
    padded_ids[is_token] = np.fromiter(chain.from_iterable(rows), int)
    input_ids = torch.from_numpy(padded_ids).to(network.device)
    if is_token.all() or network.is_causal:
        return input_ids, None
    return input_ids, torch.from_numpy(is_token).to(network.device, torch.long)
