"""Estimates with their influence functions, and the delta method for sums and ratios."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class InfluenceEstimate:
    """A `value`, whose error is a sum of influences.

    Attributes:
        row_influence: (n,) each observation's, or a (1,) zero if the observations have none.
        pair_influence: For each concept, the (m,) influence of its pairs.
        assumed_correction: The part of `value` that rests on an assumption. The variance counts it
            as one more error of that size.
    """

    value: float
    row_influence: np.ndarray
    pair_influence: Mapping[str, np.ndarray]
    assumed_correction: float = 0

    @classmethod
    def from_constant(cls, value: float) -> InfluenceEstimate:
        return cls(value, np.zeros(1), {})

    @classmethod
    def combine_linearly(
        cls, terms: Iterable[tuple[float, InfluenceEstimate]]
    ) -> InfluenceEstimate:
        """Return the weighted sum of (weight, estimate) `terms`."""
        value = 0.0
        assumed_correction = 0.0
        row_influence = np.zeros(1)
        pair_influence: dict[str, np.ndarray] = {}
        for weight, estimate in terms:
            value = value + weight * estimate.value
            assumed_correction += weight * estimate.assumed_correction
            row_influence = row_influence + weight * estimate.row_influence
            for concept, influence in estimate.pair_influence.items():
                pair_influence[concept] = pair_influence.get(concept, 0) + weight * influence
        return cls(value, row_influence, pair_influence, assumed_correction)

    def divide_by(self, denominator: InfluenceEstimate) -> InfluenceEstimate:
        """Return the ratio, with its influences by the delta method."""
        ratio = self.value / denominator.value
        terms = [(1 / denominator.value, self), (-ratio / denominator.value, denominator)]
        return replace(self.combine_linearly(terms), value=ratio)
