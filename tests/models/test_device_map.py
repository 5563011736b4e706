"""A model split over two simulated devices gives what it gives on one."""

import numpy as np
import pytest
import torch
from tiny import build_model, build_tokenizer, sample_sentences
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

import causalab_concepts as cc

FIRST_DEVICE = torch.device("cpu", 0)
SECOND_DEVICE = torch.device("cpu", 1)
NEGATIVE_TEXTS = [f"{sentence} bad cat" for sentence in sample_sentences(12, 0, 6)]
POSITIVE_TEXTS = [f"{sentence} good cat" for sentence in sample_sentences(12, 0, 6)]
TOKENIZER = build_tokenizer("llama")


def get_simulated_devices(values):
    return [value.simulated_device for value in values if hasattr(value, "simulated_device")]


class SimulatedDevices(TorchFunctionMode):
    """Treats cpu:0 and cpu:1 as two GPUs. A tensor without `simulated_device` is on the host."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operands = tree_leaves([args, kwargs])
        devices = get_simulated_devices(operands)
        name = function.__name__
        if devices and function == torch.Tensor.device.__get__:
            return devices[0]
        is_transfer = name in ("to", "cpu")
        if len(set(devices)) > 1 and not is_transfer and name != "__deepcopy__":
            raise RuntimeError(f"{name} received tensors on two devices")
        result = function(*args, **kwargs)
        targets = [operand for operand in operands if isinstance(operand, torch.device)]
        if name == "cpu" or any(operand == "cpu" for operand in operands if type(operand) is str):
            return result.clone()
        if is_transfer:
            result = result.clone()
        candidates = devices + targets
        if candidates and candidates[-1] in (FIRST_DEVICE, SECOND_DEVICE):
            for tensor in filter(torch.is_tensor, tree_leaves(result)):
                tensor.simulated_device = candidates[-1]
        return result


def split_model_across_devices(model):
    """Move every module after block 0 to the second device, with hooks like accelerate's."""

    def move_inputs(_, args, kwargs):
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(SECOND_DEVICE), (args, kwargs))

    def move_logits(_, __, output):
        output.logits = output.logits.to(FIRST_DEVICE)

    move_inputs.__module__ = "accelerate.hooks"
    move_logits.__module__ = "accelerate.hooks"
    for parameter in model.parameters():
        parameter.simulated_device = FIRST_DEVICE
    for module in (*model.model.layers[1:], model.model.norm):
        module.register_forward_pre_hook(move_inputs, with_kwargs=True)
    for module in (*model.model.layers[1:], model.model.norm, model.lm_head):
        for parameter in module.parameters():
            parameter.simulated_device = SECOND_DEVICE
    model.register_forward_hook(move_logits)


def fit_layer_subspace(model, layer, **site):
    encoder = cc.Encoder(model, [layer], **site, tokenizer=TOKENIZER)
    negative = encoder.encode(NEGATIVE_TEXTS)
    positive = encoder.encode(POSITIVE_TEXTS)
    subspace = cc.fit_subspace(negative, positive, method="mean_difference", splits=2)
    return subspace.admitted(True)


def generate_text_lengths(model, subspace):
    model.generation_config.eos_token_id = list(range(2, 12))  # prompts end at different steps
    steering_map = cc.shift(subspace)
    table = cc.generate_steered(
        model, steering_map, NEGATIVE_TEXTS, [4], max_new_tokens=6, tokenizer=TOKENIZER
    )
    return table["text"].str.len()


def compute_promotion_scores(model, subspace):
    return cc.promoted_tokens(model, subspace, tokenizer=TOKENIZER).table()["promoted_by"]


@pytest.mark.parametrize(
    ("compute_result", "layer", "site"),
    [
        (generate_text_lengths, 0, {}),
        (compute_promotion_scores, 0, {}),
        (compute_promotion_scores, 1, {"component": "attention_heads", "head": 1}),
    ],
)
def test_two_devices_give_the_result_of_one(compute_result, layer, site):
    model = build_model("llama")
    subspace = fit_layer_subspace(model, layer, **site)
    expected = compute_result(model, subspace)
    split_model_across_devices(model)
    with SimulatedDevices():
        with pytest.raises(RuntimeError, match="two devices"):
            model.lm_head.weight + model.model.embed_tokens.weight
        actual = compute_result(model, subspace)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
