"""The tokens that an axis of a subspace promotes and suppresses, by the logit lens."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from causalab_concepts.core.sites import Site
from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.errors import InputError
from causalab_concepts.models.fingerprints import require_same_model
from causalab_concepts.models.generation.continuations import decode_continuation
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.subspace.result import Subspace

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# As a fraction of the hidden state's norm: small, yet above the rounding error of bfloat16.
FINITE_DIFFERENCE_STEP = 0.1
# The finite difference is taken at this text's last hidden state.
REFERENCE_PROMPT = "It is the one that"


def promoted_tokens(
    model: Any, subspace: Subspace, axis: int = 0, count: int = 15, *, tokenizer: Any = None
) -> Analysis:
    """The tokens whose logits rise most, and fall most, along an axis, by the logit lens.

    The axis goes straight to the model's final norm and output layer, past any later blocks.

    Args:
        model: The causal language model that `subspace` was fitted on.
        axis: The index of one of its k axes.
        count: The number of tokens to list in each direction.

    Returns:
        The tokens as `promoted` and `suppressed`, with their changes in SDs over the vocabulary.

    Examples:
        >>> list(cc.promoted_tokens(lm, praise, count=3).table())
        ['promoted', 'promoted_by', 'suppressed', 'suppressed_by']
    """
    network = ModelWrapper.from_model(model, tokenizer, with_head=True)
    source = subspace.steering_site()
    site = source.get_editable_site()
    require_same_model(source, network.model)
    if network.head_type != "CausalLM":
        raise InputError(f"`model` must be a causal language model, got {network.name}.")
    if not 0 <= axis < subspace.k:
        raise InputError(f"`axis` must be from 0 to {subspace.k - 1}, got {axis}.")
    if count < 1:
        raise InputError(f"`count` must be at least 1, got {count}.")

    direction = torch.tensor(subspace.basis[:, axis], dtype=torch.float32, device=network.device)
    if site.component == "attention_heads":
        direction = _project_heads_to_residual_stream(network, site, direction)
    prompt_ids = network.tokenizer([REFERENCE_PROMPT], return_tensors="pt")["input_ids"]
    prompt_ids = prompt_ids.to(network.device)
    final_site = site if site.layer == "last" else Site(network.depth - 1)
    logit_changes = _compute_logit_changes(network, final_site, direction, prompt_ids)

    standardized_changes = (logit_changes - logit_changes.mean()) / (logit_changes.std() or 1)
    ascending_ids = np.argsort(logit_changes)
    ids_by_column = {"promoted": ascending_ids[::-1][:count], "suppressed": ascending_ids[:count]}
    context_ids = prompt_ids[0].tolist()
    columns = {}
    for name, token_ids in ids_by_column.items():
        columns[name] = [
            _decode_token(network.tokenizer, context_ids, token_id) for token_id in token_ids
        ]
        columns[f"{name}_by"] = standardized_changes[token_ids].astype(float).tolist()
    return Analysis(
        "The words that the axis promotes",
        "The change in each token's logit along the axis, in SDs over the vocabulary, were the "
        "axis to reach the output unchanged. It says most at late layers.",
        pd.DataFrame(columns),
    )


def _compute_logit_changes(
    network: ModelWrapper, site: Site, direction: torch.Tensor, prompt_ids: torch.Tensor
) -> np.ndarray:
    """Return the (vocabulary,) central difference of the logits along `direction` at `site`."""

    def perturb_in_both_directions(hidden_states: torch.Tensor) -> torch.Tensor:
        local_direction = direction.to(hidden_states.device)
        last_state_norm = hidden_states[:1, -1:].float().norm()
        step_size = FINITE_DIFFERENCE_STEP * last_state_norm / local_direction.norm()
        signs = hidden_states.new_tensor([1, -1])[:, None, None]
        return hidden_states + (signs * step_size * local_direction).to(hidden_states.dtype)

    with torch.no_grad(), network.get_hook_point(site).register_edit(perturb_in_both_directions):
        logits = network.model(input_ids=prompt_ids.repeat(2, 1)).logits
    forward_logits, backward_logits = logits[:, -1].float().cpu().numpy()
    # The output layer can be padded beyond the tokenizer's vocabulary.
    return (forward_logits - backward_logits)[: len(network.tokenizer)]


def _project_heads_to_residual_stream(
    network: ModelWrapper, site: Site, direction: torch.Tensor
) -> torch.Tensor:
    """Return the (d,) vector that `direction`, in attention heads' outputs, adds to the stream."""
    hook_point = network.get_hook_point(site)
    head_outputs = [0 * direction] * hook_point.head_count
    head_outputs[site.head or 0] = direction
    concatenated_heads = torch.cat(head_outputs)
    # Subtracting the projection of zero removes the bias.
    inputs = torch.stack([concatenated_heads, 0 * concatenated_heads])
    output_projection = hook_point.module
    inputs = inputs.to(next(output_projection.parameters()).device, network.model.dtype)
    with torch.no_grad():
        projected, bias = output_projection(inputs[None])[0].float()
    return projected - bias


def _decode_token(tokenizer: PreTrainedTokenizerBase, context_ids: list[int], token_id: int) -> str:
    """Return the token as it reads after other text, or its name if it is a special token."""
    return decode_continuation(tokenizer, context_ids, [token_id]) or tokenizer.decode([token_id])
