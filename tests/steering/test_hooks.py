"""`steer` and `steer_step` on a user's own model."""

import pytest
import torch
from nnsight import NNsight, TransformersModel
from reference_hooks import run_with_layer_hook
from steering_setup import NEW_TOKEN_COUNT, PROMPTS, SteeringSetup

import causalab_concepts as cc

SCOPES = ["prompt", "generated", "both"]


def build_partial_edit(steering_map, positions):
    """Return a function that maps (tokens, d) hidden states at `positions` only."""

    def edit_positions(states):
        states[positions] = steering_map(states[positions])
        return states

    return edit_positions


def get_hook_state(model):
    return [
        (set(vars(module)), len(module._forward_hooks), len(module._forward_pre_hooks))
        for module in model.modules()
    ]


@pytest.mark.parametrize("layer", [-1, 1, "last"])
@pytest.mark.parametrize("scope", SCOPES)
def test_each_scope_edits_its_own_tokens_in_a_padded_batch(layer, scope, get_setup):
    setup = get_setup("gpt2", (layer,), 1)
    steering_map = cc.affine(setup.subspace, [[0.7]], [0.5])
    with cc.steer(setup.model, steering_map, scope):
        batch_logits = setup.generate_logits()
    for logits, prompt_ids in zip(batch_logits, setup.tokenizer(PROMPTS)["input_ids"], strict=True):
        positions_by_scope = {
            "prompt": slice(1, len(prompt_ids)),
            "generated": slice(len(prompt_ids) - 1, None),
            "both": slice(1, None),
        }
        edit = build_partial_edit(steering_map, positions_by_scope[scope])
        new_ids = logits.argmax(1).tolist()
        expected_logits, _ = run_with_layer_hook(
            setup.model, prompt_ids + new_ids[:-1], layer, edit
        )
        torch.testing.assert_close(logits, expected_logits[-NEW_TOKEN_COUNT:], atol=1e-4, rtol=0)


def test_no_hook_stays_on_the_model_after_an_exception(rank_two_setup):
    model = rank_two_setup.model
    steering_map = cc.shift(rank_two_setup.subspace)
    expected_state = get_hook_state(model)
    with pytest.raises(KeyError), cc.steer(model, steering_map):
        raise KeyError
    with pytest.raises(cc.InputError, match="never fired"), cc.steer(model, steering_map):
        pass
    assert get_hook_state(model) == expected_state


def test_the_map_fires_once_if_the_first_new_token_ends_generation(rank_two_setup):
    setup = rank_two_setup
    every_token_id = list(range(44))
    with cc.steer(setup.model, cc.shift(setup.subspace), "generated") as state:
        output = setup.model.generate(
            **setup.prompt_inputs, max_new_tokens=5, eos_token_id=every_token_id
        )
    assert output.shape[1] == setup.prompt_inputs["input_ids"].shape[1] + 1
    assert state.fired == {cc.Site(1): 1}


def test_a_map_can_be_called_in_a_users_own_trace():
    setup = SteeringSetup("gpt2")  # Not shared, because nnsight changes the model that it wraps.
    steering_map = cc.ablate(setup.subspace)
    ids = [4, 6, 11, 15]
    expected_logits, _ = run_with_layer_hook(setup.model, ids, 1, steering_map)
    traced = NNsight(setup.model)
    with traced.trace(torch.tensor([ids])):
        traced.transformer.h[1].output = steering_map(traced.transformer.h[1].output)
        logits = traced.output.logits.save()
    torch.testing.assert_close(logits[0], expected_logits)


@pytest.mark.parametrize("scope", SCOPES)
def test_steer_step_equals_steer_and_edits_only_its_own_invoke(scope):
    setup = SteeringSetup("llama", k=1)
    steering_map = cc.shift(setup.subspace, 5)
    unsteered_logits = setup.generate_logits()
    with cc.steer(setup.model, steering_map, scope):
        expected_logits = setup.generate_logits()

    traced = TransformersModel(setup.model, tokenizer=setup.tokenizer, task="text-generation")
    step_logits = []
    with traced.generate(max_new_tokens=NEW_TOKEN_COUNT, do_sample=False) as tracer:
        with tracer.invoke(PROMPTS):
            for step in tracer.iter[:NEW_TOKEN_COUNT]:
                cc.steer_step(traced, steering_map, scope, step)
                step_logits.append(traced.lm_head.output[:, -1])
        with tracer.invoke(PROMPTS):
            other_invoke_logits = traced.lm_head.output[:, -1].save()
    torch.testing.assert_close(torch.stack(step_logits, dim=1), expected_logits, atol=1e-5, rtol=0)
    torch.testing.assert_close(other_invoke_logits, unsteered_logits[:, 0], atol=1e-5, rtol=0)
    assert not torch.allclose(expected_logits, unsteered_logits, atol=1e-3)
