"""Activations at causalab's token positions, each prompt as it would be alone."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.pooling import Pooling
from causalab_concepts.core.sites import Component
from causalab_concepts.data.spans import Span
from causalab_concepts.errors import InputError
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.special_tokens import SpecialTokens
from causalab_concepts.models.tokenized_input import TokenizedInput

COMPONENTS: dict[str, Component] = {
    "residual_stream": "residual_stream",
    "mlp": "mlp",
    "attention_head": "attention_heads",
}


@dataclass(frozen=True)
class GridPoint:
    layer: int
    position: str
    head: int | None = None

    @property
    def name(self) -> str:
        head = "" if self.head is None else f"_H{self.head}"
        return f"L{self.layer}{head}_{self.position}"


def locate_position_tokens(
    network: ModelWrapper, traces: Sequence[Any], position: Any
) -> tuple[list[TokenizedInput], list[Span] | None]:
    """Return each trace's tokens at the host's `position`, and their spans unless all are last.

    The host indexes a prompt alone, which is right here since our padding is on the right.
    """
    texts = [trace["raw_input"] for trace in traces]
    encoded = network.tokenizer(texts, return_offsets_mapping=True, verbose=False)
    special_tokens = SpecialTokens.from_network(network)
    inputs = []
    spans = []
    for trace, ids, offsets in zip(
        traces, encoded["input_ids"], encoded["offset_mapping"], strict=True
    ):
        duplicates = special_tokens.find_duplicates(ids)
        for index in reversed(duplicates):
            del ids[index], offsets[index]
        if position.id == "last_token":
            indices = [len(ids) - 1]
        else:  # the host's indices count the duplicates
            host_indices = position.index(trace)
            indices = sorted({index - bisect_right(duplicates, index) for index in host_indices})
        if (
            not indices
            or indices[-1] - indices[0] >= len(indices)
            or len(ids) > network.max_sequence_length
        ):
            raise InputError(
                f"Position {position.id} must be one run of tokens in a prompt that fits the "
                f"model, and is not in {trace['raw_input'][:60]!r}. Choose another position."
            )
        inputs.append(TokenizedInput(tuple(ids), indices[0], indices[-1] + 1, False))
        spans.append((offsets[indices[0]][0], offsets[indices[-1]][1]))
    are_all_last = all(tokens.start == len(tokens.ids) - 1 for tokens in inputs)
    return inputs, None if are_all_last else spans


def collect_cell_activations(
    network: ModelWrapper,
    inputs: Sequence[TokenizedInput],
    texts: Sequence[str],
    cells: Sequence[GridPoint],
    component: str,
    is_last_token: bool,
) -> dict[GridPoint, Activations]:
    """Return each cell's activations at one position, averaged over its tokens, from one pass."""
    layers = list(dict.fromkeys(cell.layer for cell in cells))
    pooling: Pooling = "last" if is_last_token else "span"
    encoder = Encoder(network, layers, pooling, component=COMPONENTS[component])
    activations = encoder.encode_tokens(inputs)
    lexicon = encoder.tokenizer.build_lexicon(texts)
    by_layer = np.asarray(activations).reshape(len(inputs), len(layers), -1)
    assert activations.source
    activations_by_cell = {}
    for cell in cells:
        values = by_layer[:, layers.index(cell.layer)]
        if cell.head is not None:
            values = np.split(values, network.config.num_attention_heads, axis=1)[cell.head]
        source = activations.source.with_layers(cell.layer).model_copy(update={"head": cell.head})
        activations_by_cell[cell] = Activations.from_array(
            values, source, activations.tokens, texts, lexicon
        )
    return activations_by_cell
