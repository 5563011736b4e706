"""The hidden states of single tokens, before any pooling."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from causalab_concepts.core.sites import Site
from causalab_concepts.models.batching import iterate_batch_indices, pad_token_ids
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenized_input import TokenizedInput


def _copy_to_cpu(states: torch.Tensor) -> torch.Tensor:
    return states.to("cpu", torch.float32, copy=True)


def iterate_token_states(
    network: ModelWrapper, inputs: Sequence[TokenizedInput], sites: Sequence[Site]
) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Yield each input's index, with the (tokens, d) states of its pooled tokens at each site."""
    lengths = [len(tokens.ids) for tokens in inputs]
    for batch_indices in iterate_batch_indices(network, lengths):
        input_ids, mask = pad_token_ids(network, [inputs[index].ids for index in batch_indices])
        model_inputs = {"input_ids": input_ids, "attention_mask": mask}
        site_states = network.read_states(model_inputs, sites, _copy_to_cpu)
        for row, index in enumerate(batch_indices):
            pooled_tokens = slice(inputs[index].start, inputs[index].stop)
            yield int(index), [states[row, pooled_tokens].numpy() for states in site_states]
