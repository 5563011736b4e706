"""Which tokens each `Scope` edits. Hooks, batched decoding and training all use these rules.

| Scope       | Edited tokens                                                            |
|-------------|--------------------------------------------------------------------------|
| "prompt"    | The prompt                                                               |
| "generated" | The prompt's last token, which predicts the first new one, and all later |
| "both"      | All                                                                      |

No scope edits padding or a decoder's first token. That token is an attention sink: its hidden state
has a very large norm, and attention depends on it.
"""

from typing import get_args

import torch

from causalab_concepts.core.sites import Scope
from causalab_concepts.errors import require_choice


def require_scope(scope: str) -> None:
    """Raise `InputError` unless `scope` is a `Scope`."""
    require_choice("scope", scope, get_args(Scope))


def includes_new_tokens(scope: Scope) -> bool:
    """Return whether `scope` edits the tokens after the prompt. It edits all of them or none."""
    return scope != "prompt"


def get_first_editable_position(is_causal: bool) -> int:
    """Return the position of the first token that any scope edits, in a text with no padding."""
    return 1 if is_causal else 0


def compute_scope_mask(
    scope: Scope,
    positions: torch.Tensor,
    *,
    prompt_end: torch.Tensor | int,
    text_start: torch.Tensor | int = 0,
    is_causal: bool,
) -> torch.Tensor:
    """Return a boolean mask of the `positions` that `scope` edits. The arguments broadcast.

    Args:
        positions: Token positions in a row, counting any left padding.
        prompt_end: The position after the prompt's last token.
        text_start: The position of the first token that is not padding.
        is_causal: Whether the model is a decoder.
    """
    is_editable = positions >= text_start + get_first_editable_position(is_causal)
    if scope == "prompt":
        return is_editable & (positions < prompt_end)
    if scope == "generated":
        return is_editable & (positions >= prompt_end - 1)
    return is_editable
