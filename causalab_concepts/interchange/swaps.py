"""Interchange interventions: which part of the source's activations replaces the base's."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch

from causalab_concepts.core.sites import Site
from causalab_concepts.errors import InputError
from causalab_concepts.interchange.alignment import BatchAlignment
from causalab_concepts.models.intervention.patches import Patch


@dataclass(frozen=True)
class Swap:
    """An interchange intervention on a subspace at `site` or, with no `bases`, on the whole state.

    Attributes:
        bases: (fits, d, k) orthonormal bases.
        basis_index_by_pair: (pairs,) which of `bases` each pair uses. By default, the first.
        use_complement: Swap the orthogonal complement of the subspace.
        later_swaps: Swaps at later sites in the same run.
    """

    site: Site
    bases: np.ndarray | None = None
    basis_index_by_pair: np.ndarray | None = None
    use_complement: bool = False
    later_swaps: tuple[Swap, ...] = ()

    def project_difference(
        self, difference: torch.Tensor, pair_indices: np.ndarray
    ) -> torch.Tensor:
        """Return the swapped component of a (rows, s, d) `difference`, given each row's pair."""
        if self.bases is None:
            return difference
        if self.basis_index_by_pair is None:
            basis = difference.new_tensor(self.bases[0])
        else:
            basis = difference.new_tensor(self.bases[self.basis_index_by_pair[pair_indices]])
        projection = difference @ basis @ basis.mT
        return difference - projection if self.use_complement else projection

    def build_patch(self, alignment: BatchAlignment, is_later_site: bool = False) -> Patch:
        """Return the patch that performs this swap, and its `later_swaps`, on one batch.

        At a later site, the source's value replaces whatever the earlier swaps have left there.
        """

        def compute_swap_delta(activations: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
            difference = alignment.compute_difference(activations, positions)
            return self.project_difference(difference, alignment.pair_indices)

        def compute_drift_correction(drift: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
            swapped_drift = alignment.mask_unswapped_tokens(drift, positions)
            return self.project_difference(swapped_drift, alignment.pair_indices)

        later_patches = tuple(
            swap.build_patch(alignment, is_later_site=True) for swap in self.later_swaps
        )
        correction = compute_drift_correction if is_later_site else None
        return Patch(self.site, compute_swap_delta, later_patches, correction)


def combine_swaps(swaps: Iterable[Swap]) -> Swap:
    """Return one swap that performs all `swaps` in the same run, in forward order."""
    ordered_swaps = sorted(swaps, key=lambda swap: swap.site.order)
    sites = [swap.site for swap in ordered_swaps]
    for site in sites:
        is_repeated = sites.count(site) > 1
        is_inside_other_site = site != site.whole and site.whole in sites
        if is_repeated or is_inside_other_site:
            raise InputError(
                f"Sites that are swapped together must not overlap, but {site} is listed twice or "
                "is part of another site. Remove one."
            )
    return replace(ordered_swaps[0], later_swaps=tuple(ordered_swaps[1:]))
