"""The partition of a concept's pairs into independent units, for the diagnostics."""

from dataclasses import dataclass

import numpy as np

from causalab_concepts.core.grouping import (
    assign_folds,
    encode_distinct_rows,
    find_connected_components,
)
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.pair_sample import PairSample

MIN_PAIRS = 10  # with fewer, no test of a shared direction can reach the 1% level
FOLD_COUNT = 5
MAX_UNIT_FRACTION = 0.25  # of all the pairs


@dataclass(frozen=True)
class IndependentPairs:
    """The m pairs that the diagnostics use.

    Attributes:
        units: (m,) codes. The pairs of one unit are dependent, and are held out together.
        folds: (m,) the cross-validation fold of each pair.
    """

    pairs: PairSample
    units: np.ndarray
    folds: np.ndarray

    @property
    def unit_count(self) -> int:
        return int(self.units.max()) + 1

    def draw_halves(self, rng: np.random.Generator) -> tuple[PairSample, PairSample]:
        """Return two complementary random halves of the pairs, which divide no unit."""
        halves = assign_folds(self.units, 2, rng)
        return self.pairs.select(halves == 0), self.pairs.select(halves == 1)


def require_min_pairs(pair_count: int, description: str) -> None:
    """Raise InputError for fewer than MIN_PAIRS. `description` follows the count in the message."""
    if pair_count < MIN_PAIRS:
        raise InputError(
            f"Too few pairs: {pair_count} {description}, and at least {MIN_PAIRS} are needed. "
            "Write more pairs on different base texts; 50 or more is better."
        )


def find_independent_pairs(
    pairs: PairSample, cluster_codes: np.ndarray | None, seed: int
) -> IndependentPairs:
    """Return the pairs in units, with a fold for each unit.

    Pairs that share a text or a cluster form one unit, so that no held-out text is in the training
    set. Where shared texts connect too many pairs, only pairs that share no text are returned.
    """
    text_codes = _encode_pair_texts(pairs)
    indices = np.arange(len(pairs))
    units = _assign_units(text_codes, cluster_codes, indices)
    unit_sizes = np.bincount(units)
    if len(unit_sizes) < MIN_PAIRS or unit_sizes.max() > MAX_UNIT_FRACTION * len(pairs):
        indices = _select_disjoint_pairs(text_codes)
        units = _assign_units(text_codes, cluster_codes, indices)
    require_min_pairs(int(units.max()) + 1, "that share no text or cluster")
    folds = assign_folds(units, FOLD_COUNT, np.random.default_rng(seed))
    return IndependentPairs(pairs.select(indices), units, folds)


def _encode_pair_texts(pairs: PairSample) -> np.ndarray:
    """Return (m, 2) codes that are equal for identical texts, or (m, 1) if a side is constant."""
    text_codes = encode_distinct_rows(pairs.text_activations).reshape(2, -1).T
    if np.ptp(text_codes) <= 1:
        return text_codes
    # A baseline that all the pairs share is a choice of origin, and creates no dependence.
    side_varies = [len(np.unique(side)) > 1 for side in text_codes.T]
    return text_codes[:, side_varies]


def _assign_units(
    text_codes: np.ndarray, cluster_codes: np.ndarray | None, indices: np.ndarray
) -> np.ndarray:
    """Return a unit code for each of the pairs at `indices`."""
    if cluster_codes is None:
        return find_connected_components(text_codes[indices])
    return find_connected_components(text_codes[indices], cluster_codes[indices])


def _select_disjoint_pairs(text_codes: np.ndarray) -> np.ndarray:
    """Return the indices of pairs that share no text, chosen greedily from the rarest texts."""
    text_frequencies = np.bincount(text_codes.ravel())
    pair_frequencies = text_frequencies[text_codes].sum(axis=1)
    # Ties are broken by the text codes, so the result does not depend on the order of the pairs.
    order = np.lexsort((*text_codes.T, pair_frequencies))
    used_codes: set[int] = set()
    selected_indices = []
    for index in order:
        if used_codes.isdisjoint(text_codes[index]):
            used_codes.update(text_codes[index])
            selected_indices.append(index)
    return np.sort(selected_indices)
