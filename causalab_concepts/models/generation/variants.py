"""The interface through which a caller edits hidden states and selects tokens during decoding.

A *variant* is one version of the continuation that is generated for every prompt, such as one dose.
A *sequence* is one variant of one prompt, at index `prompt_index * variant_count + variant_index`.
The model reads each sequence under one or more *edits*, and each gives one row of scores.
"""

from collections.abc import Sequence

import torch

from causalab_concepts.core.sites import Scope, Site

NO_EDIT = 0  # The edit index that leaves the hidden states unchanged.


class TokenSelector:
    """Selects the next tokens of one batch. This base class takes the argmax."""

    def select_next_tokens(
        self,
        step: int,
        scores: torch.Tensor,
        score_rows: torch.Tensor,
        sequence_indices: torch.Tensor,
    ) -> torch.Tensor:
        """Return the (sequences,) next token ids of the unfinished sequences.

        Args:
            step: The number of tokens generated so far.
            scores: (rows, vocabulary) processed logits of every row of the forward pass.
            score_rows: (sequences, edits per variant) each sequence's rows in `scores`.
            sequence_indices: (sequences,) the indices of those sequences in the batch.
        """
        return scores.argmax(dim=1)[score_rows[:, 0]]


class DecodingVariants:
    """The variants to generate for each prompt. This base class has one, with no edit.

    Attributes:
        edit_indices: (variants, edits per variant) the edits under which each variant is read.
        sites: The sites at which `apply_edit` is called.
        scope: The tokens that are edited.
    """

    edit_indices = torch.tensor([[NO_EDIT]])
    sites: Sequence[Site] = ()
    scope: Scope = "generated"

    @property
    def variant_count(self) -> int:
        return len(self.edit_indices)

    @property
    def rows_per_prompt(self) -> int:
        """The number of rows that one prompt needs if its sequences share nothing."""
        return self.edit_indices.numel()

    def apply_edit(self, site: Site, hidden_states: torch.Tensor, edit_index: int) -> torch.Tensor:
        """Return the (tokens, d) `hidden_states` after an edit, which is never `NO_EDIT`."""
        raise NotImplementedError

    def build_token_selector(
        self, prompt_count: int, max_new_tokens: int, device: torch.device
    ) -> TokenSelector:
        """Return a selector for one batch. It may keep state between steps."""
        return TokenSelector()
