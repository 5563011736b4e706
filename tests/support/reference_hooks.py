"""A reference implementation of interventions: one text at a time, with PyTorch hooks."""

from typing import NamedTuple

import torch


class HookedRun(NamedTuple):
    """A text's logits, and its (tokens, d) activations at the hook before they were transformed."""

    logits: torch.Tensor
    activations: torch.Tensor


def find_blocks(model):
    """Return the model's list of transformer blocks."""
    modules = model.base_model.modules()
    return next(module for module in modules if isinstance(module, torch.nn.ModuleList))


@torch.no_grad()
def run_with_layer_hook(model, token_ids, layer, transform=None):
    """Run one text, replacing its (tokens, d) activations at `layer` with `transform` of them."""
    recorded = []

    def record_and_transform(activations):
        recorded.append(activations.clone())
        return activations if transform is None else transform(activations.clone())

    def transform_output(_module, _arguments, output):
        hidden_states = output if torch.is_tensor(output) else output[0]
        hidden_states[0] = record_and_transform(hidden_states[0])

    def transform_input(_module, arguments):
        hidden_states, *other_arguments = arguments
        return record_and_transform(hidden_states[0])[None], *other_arguments

    if layer == -1:
        handle = find_blocks(model)[0].register_forward_pre_hook(transform_input)
    elif layer == "last":
        handle = model.base_model.register_forward_hook(transform_output)
    else:
        handle = find_blocks(model)[layer].register_forward_hook(transform_output)
    with handle:
        logits = model(torch.tensor([token_ids])).logits[0]
    return HookedRun(logits, recorded[0])


def compute_answer_log_probability(model, prompt_ids, answer_ids, layer, transform=None):
    """Return the log-probability of `answer_ids` after `prompt_ids`, under `transform`."""
    logits = run_with_layer_hook(model, prompt_ids + answer_ids, layer, transform).logits
    log_probabilities = logits[len(prompt_ids) - 1 :].log_softmax(-1)
    return sum(
        log_probabilities[offset, token_id].item() for offset, token_id in enumerate(answer_ids)
    )
