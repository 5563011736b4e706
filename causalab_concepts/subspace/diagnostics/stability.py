"""Stability (S): whether different pairs give the same subspace."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causalab_concepts.core.grouping import EncodedLabels
from causalab_concepts.subspace.diagnostics.held_out import compute_movement, fit_class_positions
from causalab_concepts.subspace.diagnostics.metrics import compute_sign_agreement
from causalab_concepts.subspace.diagnostics.record import GroupStability, Stability
from causalab_concepts.subspace.fitter import BasisFitter
from causalab_concepts.subspace.geometry import compute_principal_cosines
from causalab_concepts.subspace.independent_pairs import IndependentPairs
from causalab_concepts.subspace.pair_sample import PairSample
from causalab_concepts.subspace.random_streams import RandomStream, create_stream_rng

MIN_GROUP_SIZE = 5
MAX_TESTED_GROUPS = 12
NULL_GROUP_COUNT = 3
NULL_SUBSPACE_COUNT = 100


@dataclass(frozen=True)
class SplitHalfFits:
    """Fits on complementary halves of the pairs.

    Attributes:
        bases: (splits, 2, d, k).
        mean_differences: (splits, 2, d).
    """

    bases: np.ndarray
    mean_differences: np.ndarray

    @property
    def cosines(self) -> np.ndarray:
        """(splits, k) cosines of the principal angles between the two halves, largest first."""
        return compute_principal_cosines(self.bases[:, 0], self.bases[:, 1])


class _GroupTransfer(NamedTuple):
    mean_cosine: float
    sign_agreement: float


def fit_split_halves(
    independent_pairs: IndependentPairs, fitter: BasisFitter, split_count: int, seed: int
) -> SplitHalfFits:
    """Return the fits on both halves of `split_count` random splits of the units."""
    rng = create_stream_rng(seed, RandomStream.SPLIT_HALVES)
    bases = []
    mean_differences = []
    for _ in range(split_count):
        halves = independent_pairs.draw_halves(rng)
        bases.append([fitter(half) for half in halves])
        mean_differences.append([half.edit for half in halves])
    return SplitHalfFits(np.array(bases), np.array(mean_differences))


def compute_stability(
    independent_pairs: IndependentPairs,
    fitter: BasisFitter,
    halves: SplitHalfFits,
    groups: EncodedLabels | None,
    seed: int,
) -> Stability:
    """Return the split-half statistics, and those of the `groups`, which label every input pair."""
    group_stabilities = {}
    untested_group_count = 0
    if groups is not None:
        group_stabilities = _compute_group_stabilities(independent_pairs, fitter, groups, seed)
        untested_group_count = len(groups.levels) - len(group_stabilities)
    cosines = halves.cosines
    width, k = halves.bases.shape[2:]
    return Stability(
        cosines=cosines.mean(axis=0).tolist(),
        angles=np.degrees(np.arccos(cosines)).mean(axis=0).tolist(),
        spread=cosines.mean(axis=1).std(),
        null_cosine=_simulate_null_cosine(width, k),
        groups=group_stabilities,
        groups_left_out=untested_group_count,
    )


def _simulate_null_cosine(width: int, k: int) -> float:
    """Return the 95th percentile of the largest principal cosine between two random subspaces."""
    rng = np.random.default_rng(0)
    random_bases = np.linalg.qr(rng.normal(size=(NULL_SUBSPACE_COUNT, width, k))).Q
    # By rotational symmetry, the other subspace can be that of the first k coordinates.
    cosines = np.linalg.svd(random_bases[:, :k], compute_uv=False)
    return float(np.quantile(cosines[:, 0], 0.95))


def _compute_group_stabilities(
    independent_pairs: IndependentPairs, fitter: BasisFitter, groups: EncodedLabels, seed: int
) -> dict[str, GroupStability]:
    """Return the comparison of each of the largest groups with all the other pairs.

    A small group's subspace is noisy, so its null comes from random groups of the same size.
    """
    pairs = independent_pairs.pairs
    codes = groups.codes[pairs.rows]
    group_sizes = np.bincount(codes, minlength=len(groups.levels))
    largest_groups = np.argsort(-group_sizes, kind="stable")[:MAX_TESTED_GROUPS]
    min_size = max(MIN_GROUP_SIZE, fitter.k)
    rng = create_stream_rng(seed, RandomStream.NULL_GROUPS)
    # Sampling in the order of the units makes the draws independent of the order of the input.
    indices_by_unit = np.argsort(independent_pairs.units, kind="stable")
    group_stabilities = {}
    for code in largest_groups:
        group_size = int(group_sizes[code])
        if group_size < min_size or len(pairs) - group_size < min_size:
            continue
        transfer = _compute_group_transfer(pairs, codes == code, fitter)
        null_cosines = []
        for _ in range(NULL_GROUP_COUNT):
            in_random_group = np.zeros(len(pairs), bool)
            in_random_group[rng.choice(indices_by_unit, group_size, replace=False)] = True
            null_cosines.append(_compute_group_transfer(pairs, in_random_group, fitter).mean_cosine)
        group_stabilities[groups.levels[code]] = GroupStability(
            pairs=group_size,
            cosine=transfer.mean_cosine,
            null_cosine=sum(null_cosines) / len(null_cosines),
            sign_agreement=transfer.sign_agreement,
        )
    return group_stabilities


def _compute_group_transfer(
    pairs: PairSample, in_group: np.ndarray, fitter: BasisFitter
) -> _GroupTransfer:
    """Return how well the subspace of the pairs outside the mask `in_group` fits those inside."""
    group_pairs = pairs.select(in_group)
    other_pairs = pairs.select(~in_group)
    other_basis = fitter(other_pairs)
    class_positions = fit_class_positions(other_pairs, other_basis)
    movement = compute_movement(group_pairs, other_basis, class_positions)
    cosines = compute_principal_cosines(fitter(group_pairs), other_basis)
    return _GroupTransfer(float(cosines.mean()), compute_sign_agreement(movement))
