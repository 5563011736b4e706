"""The unit in which activations are computed, cached and sent between processes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class EncodedChunk:
    """The activations of n inputs.

    Attributes:
        values: (n, d) float32 pooled activations.
        token_counts: (n,) the number of tokens of each input, or 0 for a file.
        is_truncated: (n,) whether each input was truncated.
    """

    values: np.ndarray
    token_counts: np.ndarray
    is_truncated: np.ndarray

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray]) -> EncodedChunk:
        return cls(tensors["values"], tensors["tokens"], tensors["truncated"])

    def to_tensors(self) -> dict[str, np.ndarray]:
        """Return the arrays under the names that the shard format gives them."""
        return {"values": self.values, "tokens": self.token_counts, "truncated": self.is_truncated}

    def select_rows(self, rows: np.ndarray) -> EncodedChunk:
        return EncodedChunk(self.values[rows], self.token_counts[rows], self.is_truncated[rows])
