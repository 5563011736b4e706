"""Additive changes to the activations at a site."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from causalab_concepts.core.sites import Site
from causalab_concepts.models.tokenized_input import TokenizedInput

# From activations and (rows, s) token positions to a (rows, s, d) tensor.
DeltaFunction = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Patch:
    """An addition to the activations at `site`.

    Attributes:
        compute_delta: From the site's clean (rows, tokens, d) activations and (rows, s) token
            positions to what is added at those positions.
        later_patches: Patches at later sites in the same run.
        compute_drift_correction: For one of another patch's `later_patches`. From the (rows, s, d)
            drift that the earlier patches have caused here, and its positions, to the part of it
            that is subtracted.
    """

    site: Site
    compute_delta: DeltaFunction
    later_patches: tuple[Patch, ...] = ()
    compute_drift_correction: DeltaFunction | None = None

    def flatten(self) -> tuple[Patch, ...]:
        """Return this patch followed by its `later_patches`."""
        return (self, *self.later_patches)


def gather_positions(values: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Return `values[row, positions[row, i]]` for each row and i, as (rows, s, ...)."""
    positions = positions.to(values.device)
    row_indices = torch.arange(len(positions), device=values.device)
    return values[row_indices[:, None], positions]


def build_pooled_token_patch(
    prompts: Sequence[TokenizedInput],
    site: Site,
    compute_delta: Callable[[torch.Tensor], torch.Tensor],
) -> Patch:
    """Return a patch that acts only on the pooled tokens of each prompt.

    Args:
        prompts: One for each row of the batch.
        compute_delta: From clean (rows, s, d) float32 activations to what is added to them.
    """
    starts = torch.tensor([prompt.start for prompt in prompts])[:, None]
    stops = torch.tensor([prompt.stop for prompt in prompts])[:, None]

    def compute_masked_delta(activations: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        device = positions.device
        is_pooled = (starts.to(device) <= positions) & (positions < stops.to(device))
        delta = compute_delta(gather_positions(activations, positions).float())
        return delta * is_pooled.to(activations.device)[..., None]

    return Patch(site, compute_masked_delta)
