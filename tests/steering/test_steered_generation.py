"""`generate_steered` against reference decoders that run one prompt and one dose at a time."""

import copy
from typing import NamedTuple

import numpy as np
import pytest
import torch
from reference_hooks import run_with_layer_hook
from steering_setup import NEGATIVE_TEXTS, POSITIVE_TEXTS
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.models.model_wrapper import ModelWrapper

PROMPTS = ["the", *(f"the cat {text}" for text in sample_sentences(5, 5, 8))]
DOSES = [-6, 1, 3, 12]
DOSES_WITH_ZERO = sorted([0, *DOSES])
MAX_NEW_TOKENS = 12
END_TOKEN_IDS = [2, 9, 20]


class FittedModel(NamedTuple):
    model: torch.nn.Module
    network: ModelWrapper
    unit_map: cc.SteeringMap


@pytest.fixture(scope="module", params=["gpt2", "llama", "bloom", "mistral"])
def fitted_model(request):
    """bloom cannot branch because it has no position ids, nor mistral, with its short window."""
    model = build_model(request.param)
    model.generation_config.eos_token_id = list(END_TOKEN_IDS)
    network = ModelWrapper(model, build_tokenizer(request.param))
    can_branch = network.supports_branched_generation and network.max_tree_length > 30
    assert can_branch == (request.param in ("gpt2", "llama"))
    encoder = cc.Encoder(network, [1], progress=False)
    subspace = cc.fit_subspace(encoder.encode(NEGATIVE_TEXTS), encoder.encode(POSITIVE_TEXTS))
    return FittedModel(model, network, cc.shift(subspace))


def compute_next_logits(model, ids, steering_map, edited_positions):
    def edit_positions(states):
        states[edited_positions] = steering_map(states[edited_positions])
        return states

    logits, _ = run_with_layer_hook(model, ids, 1, edit_positions)
    return logits[-1]


def get_edited_positions(prompt_ids, scope):
    start = max(len(prompt_ids) - 1, 1) if scope == "generated" else 1
    stop = len(prompt_ids) if scope == "prompt" else None
    return slice(start, stop)


def generate_token_ids(prompt_ids, select_next_token):
    """Return the new token ids, with the end token if there is one."""
    new_ids = []
    for _ in range(MAX_NEW_TOKENS):
        new_ids.append(select_next_token(prompt_ids + new_ids))
        if new_ids[-1] in END_TOKEN_IDS:
            break
    return new_ids


def generate_direct_reference(model, steering_map, prompt_ids, scope):
    positions = get_edited_positions(prompt_ids, scope)

    def select_argmax(ids):
        return int(compute_next_logits(model, ids, steering_map, positions).argmax())

    return generate_token_ids(prompt_ids, select_argmax)


def generate_anchored_reference(model, unit_map, prompt_ids, dose, anchor_ids):
    """Return the new token ids under the anchored score of docs/steering.md."""
    positions = get_edited_positions(prompt_ids, "generated")
    window_start = 0
    window_stop = 1

    def select_anchored_token(ids):
        nonlocal window_start, window_stop
        unsteered_logits = compute_next_logits(model, ids, 0 * unit_map, positions)
        perturbed_logits = compute_next_logits(model, ids, 0.1 * unit_map, positions)
        window_ids = anchor_ids[window_start:window_stop]
        bonuses = torch.zeros(len(unsteered_logits))
        bonuses[unsteered_logits.argmax()] = 1
        bonuses[window_ids] = 2
        scores = unsteered_logits + dose * (perturbed_logits - unsteered_logits) / 0.1 + bonuses
        token_id = int(scores.argmax())
        if token_id in window_ids:
            window_start += window_ids.index(token_id) + 1
            window_stop = window_start + 1
        else:
            window_stop += 1
        return token_id

    return generate_token_ids(prompt_ids, select_anchored_token)


def assert_texts_match_token_ids(table, expected_new_ids, tokenizer):
    expected_finished = []
    expected_sequences = []
    all_prompt_ids = tokenizer(table["prompt"].tolist())["input_ids"]
    for prompt_ids, new_ids in zip(all_prompt_ids, expected_new_ids, strict=True):
        is_finished = new_ids[-1] in END_TOKEN_IDS
        expected_finished.append(is_finished)
        text_ids = new_ids[:-1] if is_finished else new_ids
        expected_sequences.append(prompt_ids + text_ids)
    full_texts = (table["prompt"] + table["text"]).tolist()
    assert full_texts == tokenizer.batch_decode(expected_sequences, skip_special_tokens=True)
    assert table["finished"].tolist() == expected_finished
    assert table.groupby("index")["text"].nunique().mean() > 1.2  # The doses change the texts.


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["generated", "prompt", "both"])
def test_batched_doses_equal_one_prompt_and_one_dose_at_a_time(fitted_model, scope):
    model, network, unit_map = fitted_model
    expected = []
    for prompt_ids in network.tokenizer(PROMPTS)["input_ids"]:
        for dose in DOSES_WITH_ZERO:
            expected.append(generate_direct_reference(model, dose * unit_map, prompt_ids, scope))
    table = cc.generate_steered(
        network,
        unit_map,
        PROMPTS,
        DOSES,
        anchored=False,
        scope=scope,
        max_new_tokens=MAX_NEW_TOKENS,
    )
    assert_texts_match_token_ids(table, expected, network.tokenizer)


@pytest.mark.slow
def test_anchored_decoding_follows_the_documented_score(fitted_model):
    model, network, unit_map = fitted_model
    expected = []
    for prompt_ids in network.tokenizer(PROMPTS)["input_ids"]:
        anchor_ids = generate_anchored_reference(model, unit_map, prompt_ids, 0, [])
        for dose in DOSES_WITH_ZERO:
            new_ids = generate_anchored_reference(model, unit_map, prompt_ids, dose, anchor_ids)
            expected.append(new_ids)
    table = cc.generate_steered(network, unit_map, PROMPTS, DOSES, max_new_tokens=MAX_NEW_TOKENS)
    assert_texts_match_token_ids(table, expected, network.tokenizer)


def test_the_repetition_penalty_equals_that_of_transformers(fitted_model):
    model, network, unit_map = fitted_model
    options = {"max_new_tokens": MAX_NEW_TOKENS, "repetition_penalty": 3.0}
    expected = []
    for prompt_ids in network.tokenizer(PROMPTS[1:])["input_ids"]:
        for dose in (0, 3):
            with cc.steer(model, dose * unit_map, "generated"):
                ids = model.generate(torch.tensor([prompt_ids]), do_sample=False, **options)
            expected.append(ids[0, len(prompt_ids) :].tolist())
    table = cc.generate_steered(network, unit_map, PROMPTS[1:], [3], anchored=False, **options)
    assert_texts_match_token_ids(table, expected, network.tokenizer)


def test_a_nan_dose_or_another_model_is_refused(fitted_model):
    _, network, unit_map = fitted_model
    with pytest.raises(cc.InputError, match="finite doses"):
        cc.generate_steered(network, unit_map, PROMPTS, [np.nan])
    other_model = build_model("gpt2", 1)
    with pytest.raises(cc.InputError, match="fitted on"):
        cc.generate_steered(other_model, unit_map, PROMPTS, [1], tokenizer=network.tokenizer)


def test_in_half_precision_dose_zero_is_unsteered_and_a_large_dose_is_not(fitted_model):
    model, network, unit_map = fitted_model
    half_model = copy.deepcopy(model).bfloat16()
    table = cc.generate_steered(
        half_model, unit_map, PROMPTS, [12], tokenizer=network.tokenizer, max_new_tokens=1
    )
    unsteered_texts = cc.generate_steered(network, unit_map, PROMPTS, [0], max_new_tokens=1)["text"]
    zero_dose_texts = table.query("dose == 0")["text"].to_numpy()
    large_dose_texts = table.query("dose == 12")["text"].to_numpy()
    assert (zero_dose_texts == unsteered_texts).mean() > 0.8
    assert (large_dose_texts == unsteered_texts).mean() < 0.8


def test_a_text_ends_at_an_end_token_whose_id_is_zero(fitted_model):
    model = copy.deepcopy(fitted_model.model)
    model.generation_config.eos_token_id = 0
    model.generation_config.suppress_tokens = list(range(1, model.config.vocab_size))
    tokenizer = fitted_model.network.tokenizer
    table = cc.generate_steered(
        model, fitted_model.unit_map, PROMPTS, [1], tokenizer=tokenizer, max_new_tokens=3
    )
    assert table["finished"].all()
