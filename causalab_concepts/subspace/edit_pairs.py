"""The pairs that a subspace stores, from which Stage 2 estimates the effect of a real edit."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from causalab_concepts.core.grouping import (
    encode_distinct_rows,
    find_connected_components,
    renumber_codes,
)
from causalab_concepts.subspace.independent_pairs import IndependentPairs
from causalab_concepts.subspace.pair_sample import PairSample
from causalab_concepts.subspace.random_streams import RandomStream, create_stream_rng
from causalab_concepts.subspace.wordings import EditWordings

MAX_STORED_PAIRS = 4000


@dataclass(frozen=True)
class EditPairs:
    """The m pairs of a concept with two values.

    Attributes:
        activations: (2, m, d), with the negative side first.
        units: (m,) codes. Pairs with the same code are not independent.
        texts: (2, m), with the negative side first, or None if the texts are unknown.
    """

    activations: np.ndarray
    units: np.ndarray
    texts: np.ndarray | None

    @classmethod
    def from_sample(
        cls,
        pairs: PairSample,
        independent_pairs: IndependentPairs,
        texts: np.ndarray | None,
        seed: int,
    ) -> EditPairs:
        """Return up to MAX_STORED_PAIRS random pairs. `texts` has a column for every input pair."""
        units = _assign_units_to_all_pairs(pairs, independent_pairs)
        rng = create_stream_rng(seed, RandomStream.STORED_PAIRS)
        indices = np.sort(rng.permutation(len(pairs))[:MAX_STORED_PAIRS])
        stored_pairs = pairs.select(indices)
        # Labelled pairs can have either orientation, so put the lower class first in each.
        side_order = stored_pairs.classes.argsort(axis=1).T
        activations = np.array([stored_pairs.negative, stored_pairs.positive], np.float32)
        return cls(
            activations=activations[side_order, np.arange(len(stored_pairs))],
            units=renumber_codes(units[indices]),
            texts=None if texts is None else texts[side_order, stored_pairs.rows],
        )

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray]) -> EditPairs | None:
        """Return the pairs that `to_tensors` stored, or None if `tensors` has none."""
        if "pair_states" not in tensors:
            return None
        texts = None
        if "pair_texts" in tensors:
            texts = np.array(json.loads(tensors["pair_texts"].tobytes()), object)
        return cls(tensors["pair_states"], tensors["pair_units"], texts)

    def __len__(self) -> int:
        return len(self.units)

    def to_tensors(self) -> dict[str, np.ndarray]:
        """Return the arrays under their stored keys. The texts become the bytes of a JSON list."""
        tensors = {"pair_states": self.activations, "pair_units": self.units}
        if self.texts is not None:
            content = json.dumps(self.texts.tolist()).encode()
            tensors["pair_texts"] = np.frombuffer(content, np.uint8)
        return tensors

    def compute_wordings(self) -> EditWordings | None:
        """Return the wording of each pair, or None if the texts are unknown."""
        if self.texts is None:
            return None
        negative_texts, positive_texts = self.texts
        return EditWordings.from_texts(negative_texts, positive_texts)


def _assign_units_to_all_pairs(
    pairs: PairSample, independent_pairs: IndependentPairs
) -> np.ndarray:
    """Return (m,) unit codes for `pairs`, of which `independent_pairs` may be a subset."""
    if len(independent_pairs.pairs) == len(pairs):
        return independent_pairs.units
    # Shared texts connect too many of the pairs, so group them by their negative text alone.
    units = find_connected_components(encode_distinct_rows(pairs.negative))
    unit_count = units.max() + 1
    if unit_count < independent_pairs.unit_count:
        return np.arange(len(pairs))
    return units
