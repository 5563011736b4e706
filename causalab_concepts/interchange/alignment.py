"""Which tokens of the source text replace which tokens of the base text in a swap.

The base text is the one that runs. Its source is the other text of its pair.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from causalab_concepts.models.intervention.batch import InterventionBatch
from causalab_concepts.models.intervention.patches import gather_positions
from causalab_concepts.models.tokenized_input import count_common_prefix


class AlignedSegment(NamedTuple):
    """Tokens of the base text, and the tokens of the source that replace them."""

    base: slice
    source: slice

    @property
    def has_equal_lengths(self) -> bool:
        return self.base.stop - self.base.start == self.source.stop - self.source.start


class TextAlignment(NamedTuple):
    """Two whole texts in three segments. `prefix` includes the first token even if that differs."""

    prefix: AlignedSegment
    edited: AlignedSegment
    suffix: AlignedSegment


def align_token_ids(base_ids: Sequence[int], source_ids: Sequence[int]) -> TextAlignment:
    """Return the common prefix, the edited middle and the common suffix of two texts."""
    prefix_length = 1 + count_common_prefix(base_ids[1:], source_ids[1:])
    suffix_length = count_common_prefix(
        base_ids[prefix_length:][::-1], source_ids[prefix_length:][::-1]
    )
    min_length = min(len(base_ids), len(source_ids))
    is_insertion = len(base_ids) != len(source_ids) and prefix_length + suffix_length == min_length
    if is_insertion:  # The shorter text's edited segment would be empty, so it takes a neighbour.
        if suffix_length:
            suffix_length -= 1
        else:
            prefix_length -= 1
    base_stop = len(base_ids) - suffix_length
    source_stop = len(source_ids) - suffix_length
    return TextAlignment(
        prefix=AlignedSegment(slice(0, prefix_length), slice(0, prefix_length)),
        edited=AlignedSegment(slice(prefix_length, base_stop), slice(prefix_length, source_stop)),
        suffix=AlignedSegment(slice(base_stop, len(base_ids)), slice(source_stop, len(source_ids))),
    )


def get_source_index(text_index: int, pair_count: int) -> int:
    """Return the index of the pair's other text, where negative texts precede positive ones."""
    return (text_index + pair_count) % (2 * pair_count)


class BatchAlignment:
    """For each row of a batch, the tokens of its source that replace its own.

    Segments of equal length are matched token by token. Otherwise every token of the base's segment
    moves by the difference between the two segments' means.

    Attributes:
        pair_indices: (rows,) the pair that each row belongs to.
    """

    def __init__(
        self,
        batch: InterventionBatch,
        pair_count: int,
        get_segments: Callable[[int], Sequence[AlignedSegment]],
    ) -> None:
        text_indices = [row.text_index for row in batch.rows]
        row_by_text = {text_index: row_index for row_index, text_index in enumerate(text_indices)}
        source_rows = [row_by_text[get_source_index(index, pair_count)] for index in text_indices]
        source_positions = np.zeros(batch.token_ids.shape, int)
        swap_mask = np.zeros(batch.token_ids.shape, np.float32)
        self._unequal_segments: list[tuple[int, AlignedSegment]] = []
        for row_index, text_index in enumerate(text_indices):
            for segment in get_segments(text_index):
                swap_mask[row_index, segment.base] = 1
                if segment.has_equal_lengths:
                    source_range = range(segment.source.start, segment.source.stop)
                    source_positions[row_index, segment.base] = source_range
                else:
                    self._unequal_segments.append((row_index, segment))
        self._source_rows = torch.tensor(source_rows)
        self._source_positions = torch.tensor(source_positions)
        self._swap_mask = torch.tensor(swap_mask)
        self.pair_indices = np.array(text_indices) % pair_count

    def mask_unswapped_tokens(self, values: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Return the (rows, s, d) `values` with zeros at the `positions` that are not swapped."""
        mask = gather_positions(self._swap_mask, positions).to(values.device)
        return values * mask[..., None]

    def compute_difference(
        self, activations: torch.Tensor, positions: torch.Tensor
    ) -> torch.Tensor:
        """Return the source's (rows, tokens, d) `activations` minus the base's, as (rows, s, d)."""
        device = activations.device
        source_rows = self._source_rows[:, None].to(device)
        source_positions = gather_positions(self._source_positions, positions).to(device)
        source_activations = activations[source_rows, source_positions].float()
        base_activations = gather_positions(activations, positions).float()
        difference = self.mask_unswapped_tokens(source_activations - base_activations, positions)
        for row_index, segment in self._unequal_segments:
            source_mean = activations[self._source_rows[row_index], segment.source].float().mean(0)
            base_mean = activations[row_index, segment.base].float().mean(0)
            row_positions = positions[row_index]
            in_segment = (segment.base.start <= row_positions) & (row_positions < segment.base.stop)
            difference[row_index, in_segment.to(device)] = source_mean - base_mean
        return difference
