"""Features evaluated on the observations and differenced over the pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class FeatureBlock:
    """p features.

    Attributes:
        values: (n, p) in the observations, residualised by `Batch.residualize`.
        pair_differences: (m, p) each pair's positive text less its negative text.
    """

    values: np.ndarray
    pair_differences: np.ndarray

    @classmethod
    def concatenate(cls, blocks: Sequence[FeatureBlock]) -> FeatureBlock:
        values = np.hstack([block.values for block in blocks])
        pair_differences = np.hstack([block.pair_differences for block in blocks])
        return cls(values, pair_differences)

    @classmethod
    def unchanged_by_edits(cls, values: np.ndarray, pair_count: int) -> FeatureBlock:
        """Return a block whose pair differences are 0."""
        return cls(values, np.zeros((pair_count, values.shape[1])))

    @property
    def feature_count(self) -> int:
        return self.values.shape[1]

    def select_columns(self, columns: np.ndarray | slice) -> FeatureBlock:
        return FeatureBlock(self.values[:, columns], self.pair_differences[:, columns])
