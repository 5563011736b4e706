"""The decoding variants that generate every dose of a prompt together. Variant 0 is unsteered.

A map that is applied directly flips any near tie between two tokens, and the text then diverges. A
large one also degrades the hidden states in a way that is the same for both signs. Anchored
decoding avoids both. It scores token v as

    s(v) + dose × s′(v) + bonus(v),

where s is the unsteered model's score, s′ is its derivative in the map's strength at zero, and the
bonus goes to the next token of the unsteered text. So a token changes only where the concept has a
large effect on its score.
"""

from collections.abc import Sequence

import torch

from causalab_concepts.core.sites import Scope, Site, sort_distinct_sites
from causalab_concepts.models.generation.continuations import Continuation
from causalab_concepts.models.generation.scopes import require_scope
from causalab_concepts.models.generation.variants import NO_EDIT, DecodingVariants, TokenSelector
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.steering.maps import SteeringMap

# In nats: for the unsteered text's next token, and for the unsteered model's argmax.
ANCHOR_TOKEN_BONUS = 2
UNSTEERED_ARGMAX_BONUS = 1
# The map's strength in the pass that estimates s′. Half precision would round a small one away.
FINITE_DIFFERENCE_STEP = 0.1
HALF_PRECISION_FINITE_DIFFERENCE_STEP = 1
NOT_GENERATED = -1  # In place of a token id.


class DirectVariants(DecodingVariants):
    """An unsteered variant, then one for each of `maps`. Edit i applies `maps[i - 1]`."""

    def __init__(self, maps: Sequence[SteeringMap], scope: Scope) -> None:
        require_scope(scope)
        self.maps = maps
        self.scope = scope
        sites: list[Site] = []
        for steering_map in maps:
            sites.extend(steering_map.sites)
        self.sites = sort_distinct_sites(sites)
        self.edit_indices = torch.arange(1 + len(maps))[:, None]

    def apply_edit(self, site: Site, hidden_states: torch.Tensor, edit_index: int) -> torch.Tensor:
        steering_map = self.maps[edit_index - 1]
        if site not in steering_map.sites:
            return hidden_states
        return steering_map(hidden_states, site)


class AnchoredVariants(DirectVariants):
    """An unsteered variant, then one for each of `doses`, under anchored decoding.

    Each is read twice: with no edit, and under a small multiple of `unit_map`.
    """

    def __init__(
        self, unit_map: SteeringMap, doses: Sequence[float], scope: Scope, network: ModelWrapper
    ) -> None:
        is_full_precision = network.dtype in ("float32", "float64")
        step_size = (
            FINITE_DIFFERENCE_STEP if is_full_precision else HALF_PRECISION_FINITE_DIFFERENCE_STEP
        )
        super().__init__([step_size * unit_map], scope)
        self.extrapolation_factors = torch.tensor([0, *doses]) / step_size
        self.edit_indices = torch.tensor([[NO_EDIT, 1]] * len(self.extrapolation_factors))

    def build_token_selector(
        self, prompt_count: int, max_new_tokens: int, device: torch.device
    ) -> TokenSelector:
        factors = self.extrapolation_factors.to(device, torch.float32)
        return _AnchoredTokenSelector(factors, prompt_count, max_new_tokens, device)


class _AnchoredTokenSelector(TokenSelector):
    """Selects tokens by the anchored score. A prompt's *anchor* is its unsteered continuation.

    Each sequence has a window of anchor positions whose tokens get the bonus: the next position,
    and any that the sequence has passed since it last agreed with the anchor.

    Attributes:
        extrapolation_factors: (variants,) each dose over the finite-difference step.
        anchor_ids: (prompts, max_new_tokens) the anchors so far.
        window_starts, window_stops: (sequences,) each window, as a half-open interval.
    """

    def __init__(
        self,
        extrapolation_factors: torch.Tensor,
        prompt_count: int,
        max_new_tokens: int,
        device: torch.device,
    ) -> None:
        self.extrapolation_factors = extrapolation_factors
        self.anchor_ids = torch.full((prompt_count, max_new_tokens), NOT_GENERATED, device=device)
        self.positions = torch.arange(max_new_tokens, device=device)
        sequence_count = prompt_count * len(extrapolation_factors)
        self.window_starts = torch.zeros(sequence_count, dtype=torch.long, device=device)
        self.window_stops = self.window_starts + 1

    def select_next_tokens(
        self,
        step: int,
        scores: torch.Tensor,
        score_rows: torch.Tensor,
        sequence_indices: torch.Tensor,
    ) -> torch.Tensor:
        variant_count = len(self.extrapolation_factors)
        prompt_indices = sequence_indices // variant_count
        variant_indices = sequence_indices % variant_count
        argmax_ids = super().select_next_tokens(step, scores, score_rows, sequence_indices)
        is_anchor = variant_indices == 0
        self.anchor_ids[prompt_indices[is_anchor], step] = argmax_ids[is_anchor]

        anchor_ids = self.anchor_ids[prompt_indices]
        is_in_window = (
            (self.window_starts[sequence_indices, None] <= self.positions)
            & (self.positions < self.window_stops[sequence_indices, None])
            & (anchor_ids != NOT_GENERATED)
        )

        unsteered_scores = scores[score_rows[:, 0]]
        perturbed_scores = scores[score_rows[:, 1]]
        factors = self.extrapolation_factors[variant_indices, None]
        steered_scores = unsteered_scores.lerp_(perturbed_scores, factors)
        # A banned token has a score of −inf, which extrapolates to NaN or +inf.
        steered_scores.nan_to_num_(nan=-torch.inf, posinf=-torch.inf)
        _add_anchor_bonuses(steered_scores, argmax_ids, anchor_ids, is_in_window)
        token_ids = steered_scores.argmax(dim=1)

        self._advance_windows(sequence_indices, is_in_window & (anchor_ids == token_ids[:, None]))
        return token_ids

    def _advance_windows(self, sequence_indices: torch.Tensor, is_match: torch.Tensor) -> None:
        """Move each window past its first `is_match`, (sequences, positions), or widen it."""
        has_match, match_positions = is_match.max(dim=1)
        starts = self.window_starts[sequence_indices]
        stops = self.window_stops[sequence_indices]
        self.window_starts[sequence_indices] = torch.where(has_match, match_positions + 1, starts)
        self.window_stops[sequence_indices] = torch.where(has_match, match_positions + 2, stops + 1)


def _add_anchor_bonuses(
    scores: torch.Tensor,
    argmax_ids: torch.Tensor,
    anchor_ids: torch.Tensor,
    is_in_window: torch.Tensor,
) -> None:
    """Add to (sequences, vocabulary) `scores`, in place, the largest bonus that each token earns.

    `argmax_ids` is (sequences,). `anchor_ids` and `is_in_window` are (sequences, positions).
    """
    argmax_column = argmax_ids[:, None]
    # Positions outside the window repeat the argmax with its bonus, which "amax" counts once.
    window_ids = anchor_ids.where(is_in_window, argmax_column)
    favored_ids = torch.cat([argmax_column, window_ids], dim=1)
    is_anchor_token = torch.nn.functional.pad(is_in_window, (1, 0))
    bonuses = torch.where(is_anchor_token, ANCHOR_TOKEN_BONUS, UNSTEERED_ARGMAX_BONUS)
    scores.scatter_reduce_(1, favored_ids, scores.gather(1, favored_ids) + bonuses, "amax")


def group_continuations_by_dose(
    doses: Sequence[float], continuations_by_prompt: list[list[Continuation]]
) -> dict[float, list[Continuation]]:
    """Return every prompt's continuation at dose 0 and at each of the nonzero `doses`."""
    continuations_by_dose = {}
    for variant_index, dose in enumerate([0, *doses]):
        continuations_by_dose[dose] = [
            continuations[variant_index] for continuations in continuations_by_prompt
        ]
    return continuations_by_dose
