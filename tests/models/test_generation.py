"""Our greedy decoding against transformers' `generate`, under a model's `generation_config`."""

import pytest
import torch
from tiny import WORDS, build_model, build_tokenizer, sample_sentences
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GenerationConfig, PreTrainedTokenizerFast

import causalab_concepts as cc
from causalab_concepts.models.generation.greedy import generate_continuations
from causalab_concepts.models.generation.scopes import compute_scope_mask
from causalab_concepts.models.model_wrapper import ModelWrapper

PROMPTS = ["the cat", "we saw the big dog and the food", "a a room"]
MAX_NEW_TOKENS = 8


def build_metaspace_tokenizer():
    """As in SentencePiece, a token holds its leading space, which decoding drops from the first."""
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *(f"▁{word}" for word in WORDS)]
    tokens[-1] = "▁abcdef"  # transformers encodes this word to prepare stop strings
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.decoder = decoders.Metaspace()
    special_tokens = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **special_tokens)


TOKENIZER = build_metaspace_tokenizer()


def generate_with_transformers(model, **settings):
    """Return each prompt with its greedy continuation, decoded together."""
    model.generation_config = GenerationConfig(eos_token_id=2, suppress_tokens=[3], **settings)
    texts = []
    for prompt in PROMPTS:
        ids = torch.tensor([TOKENIZER.encode(prompt)])
        output = model.generate(ids, max_new_tokens=MAX_NEW_TOKENS, tokenizer=TOKENIZER)
        texts.append(TOKENIZER.decode(output[0], skip_special_tokens=True))
    return texts


def generate_full_texts(network):
    continuations = generate_continuations(network, PROMPTS, False, MAX_NEW_TOKENS)
    return [prompt + new.text for prompt, new in zip(PROMPTS, continuations, strict=True)]


@pytest.mark.parametrize("kind", ["llama", "bloom"])  # with branches, and with a row for each text
def test_continuations_join_their_prompts_and_follow_the_config(kind):
    model = build_model(kind)
    network = ModelWrapper(model, TOKENIZER)
    unconstrained = generate_with_transformers(model)
    assert generate_full_texts(network) == unconstrained
    second_new_word = unconstrained[0].split()[3]
    for settings in ({"no_repeat_ngram_size": 1}, {"stop_strings": [second_new_word]}):
        expected = generate_with_transformers(model, **settings)
        assert expected != unconstrained
        assert generate_full_texts(network) == expected
    assert generate_continuations(network, PROMPTS, False, MAX_NEW_TOKENS)[0].finished


@pytest.mark.parametrize(
    "settings",
    [
        {"do_sample": True, "num_return_sequences": 2, "temperature": 3.0},
        {"num_beams": 3, "num_return_sequences": 2},
        {"penalty_alpha": 0.6, "top_k": 4},
        {"prompt_lookup_num_tokens": 3, "max_time": 1e-9, "cache_implementation": "static"},
    ],
)
def test_greedy_decoding_replaces_another_strategy(settings):
    model = build_model("bloom")
    expected = generate_with_transformers(model)
    model.generation_config = GenerationConfig(eos_token_id=2, suppress_tokens=[3], **settings)
    assert generate_full_texts(ModelWrapper(model, TOKENIZER)) == expected


@pytest.mark.parametrize(("key", "value"), [("guidance_scale", 2.0), ("token_healing", True)])
def test_a_setting_that_cannot_be_applied_is_refused(key, value):
    model = build_model("llama")
    setattr(model.generation_config, key, value)
    with pytest.raises(cc.InputError, match=key):
        generate_full_texts(ModelWrapper(model, TOKENIZER))


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_batched_generation_equals_one_prompt_at_a_time(kind):
    model = build_model(kind)
    model.generation_config.eos_token_id = None
    network = ModelWrapper(model, build_tokenizer(kind, padding_side="left"))
    prompts = sample_sentences(4, 5)
    expected = [generate_continuations(network, [prompt], False, 6)[0] for prompt in prompts]
    assert generate_continuations(network, prompts, False, 6) == expected


@pytest.mark.parametrize(
    ("scope", "is_causal", "expected_positions"),
    [
        ("prompt", True, [2, 3]),
        ("prompt", False, [1, 2, 3]),
        ("generated", True, [3, 4, 5]),
        ("both", True, [2, 3, 4, 5]),
    ],
)
def test_each_scope_selects_its_documented_positions(scope, is_causal, expected_positions):
    positions = torch.arange(6)  # One padding token, three of the prompt and two new ones.
    mask = compute_scope_mask(scope, positions, prompt_end=4, text_start=1, is_causal=is_causal)
    assert positions[mask].tolist() == expected_positions
