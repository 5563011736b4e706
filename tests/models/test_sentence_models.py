"""Sentence models give the vectors of sentence-transformers, or are refused."""

import json

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc

TEXTS = ["The Food was very GOOD", "a dog was bad and the cat was quite slow today"]
PROMPTS = {"query": "we saw ", "document": ""}
TRANSFORMER_FILE = "sentence_bert_config.json"
MODEL_FILE = "config_sentence_transformers.json"


@pytest.fixture
def save_model(tmp_path):
    """Saves a sentence model with `later_modules`, and merges `edits` into its JSON files."""
    tokenizer = build_tokenizer("bert")
    tokenizer.chat_template = None
    tokenizer.save_pretrained(tmp_path / "base")
    build_model("bert").save_pretrained(tmp_path / "base")

    def save(later_modules=None, edits=None, **options):
        transformer = modules.Transformer(str(tmp_path / "base"), max_seq_length=10)
        later_modules = later_modules or [modules.Pooling(32)]
        model = SentenceTransformer(modules=[transformer, *later_modules], device="cpu", **options)
        directory = tmp_path / "model"
        model.save(str(directory), create_model_card=False)
        for filename, entries in (edits or {}).items():
            path = directory / filename
            path.write_text(json.dumps(json.loads(path.read_text()) | entries))
        return str(directory)

    return save


def assert_equal_to_library(directory, **options):
    model = SentenceTransformer(directory, device="cpu")
    expected = model.encode(TEXTS, **options)
    for source in (directory, model):
        states, _ = cc.Encoder(source, **options).read(TEXTS)
        np.testing.assert_allclose(states, expected, atol=1e-4)
    return expected


@pytest.mark.parametrize(
    "edits",
    [
        {TRANSFORMER_FILE: {"do_lower_case": True}},
        {MODEL_FILE: {"truncate_dim": 8}},
        {"tokenizer_config.json": {"truncation_side": "left"}},
    ],
)
def test_a_saved_setting_acts_as_in_the_library(edits, save_model, tmp_path):
    plain_states, _ = cc.Encoder(save_model(), cache=tmp_path / "cache").read(TEXTS)
    directory = save_model(edits=edits)
    expected = assert_equal_to_library(directory)
    assert expected.shape != plain_states.shape or not np.allclose(
        expected, plain_states, atol=1e-3
    )
    states, _ = cc.Encoder(directory, cache=tmp_path / "cache").read(TEXTS)
    np.testing.assert_allclose(states, expected, atol=1e-4)


def test_normalisation_inside_the_head_is_applied(save_model):
    head = [modules.Normalize(), modules.Dense(32, 12), modules.Dropout(), modules.Normalize()]
    assert_equal_to_library(save_model([modules.Pooling(32, "cls"), *head], truncate_dim=5))


@pytest.mark.parametrize("options", [{"prompt_name": "query"}, {"prompt": "the old "}])
def test_a_prompt_acts_as_in_the_library_and_is_part_of_the_identity(options, save_model):
    directory = save_model(prompts=PROMPTS)
    assert_equal_to_library(directory, **options)
    encoder = cc.Encoder(directory, **options)
    assert encoder.identity.describe_differences(cc.Encoder(directory).identity)
    assert cc.Encoder.like(encoder.identity, encoder.network).identity == encoder.identity


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        (PROMPTS, {"prompt_name": "qeury"}, "Did you mean 'query'"),
        (PROMPTS, {"prompt_name": "query", "prompt": "a "}, "not both"),
        (None, {"prompt_name": "query"}, "defines no prompts"),
    ],
)
def test_a_prompt_that_cannot_act_is_refused(prompts, options, message, save_model):
    with pytest.raises(cc.InputError, match=message):
        cc.Encoder(save_model(prompts=prompts), **options)


def test_pooling_without_the_prompt_is_refused_only_with_a_prompt(save_model):
    directory = save_model([modules.Pooling(32, include_prompt=False)])
    assert_equal_to_library(directory)
    with pytest.raises(cc.InputError, match="pooling without the prompt"):
        cc.Encoder(directory, prompt="we saw ")


@pytest.mark.parametrize(
    ("filename", "key", "value", "affects_blocks"),
    [
        (TRANSFORMER_FILE, "processing_kwargs", {"text": {"max_length": 3}}, True),
        (TRANSFORMER_FILE, "config_args", {"hidden_act": "relu"}, True),
        (TRANSFORMER_FILE, "future_setting", False, True),
        (TRANSFORMER_FILE, "module_output_name", "sentence_embedding", False),
        (MODEL_FILE, "future_setting", 3, False),
        ("1_Pooling/config.json", "future_setting", True, False),
        ("2_Dense/config.json", "module_input_name", "token_embeddings", False),
        ("2_Dense/config.json", "activation_function", "custom.Tanh", False),
    ],
)
def test_an_unknown_setting_is_refused(filename, key, value, affects_blocks, save_model):
    directory = save_model([modules.Pooling(32), modules.Dense(32, 32)], {filename: {key: value}})
    with pytest.raises(cc.InputError, match=key.removesuffix("_function")):
        cc.Encoder(directory)
    if affects_blocks:
        with pytest.raises(cc.InputError, match=key):
            cc.Encoder(directory, [0])
    else:
        assert cc.Encoder(directory, [0]).encode(TEXTS[:1]).shape == (1, 32)


def test_a_loaded_module_that_differs_from_its_config_is_refused(save_model):
    class Pooling(modules.Pooling):
        pass

    model = SentenceTransformer(save_model(), device="cpu")
    model.append(modules.Dense(32, 4, activation_function=torch.nn.LeakyReLU(0.5)))
    with pytest.raises(cc.InputError, match="LeakyReLU"):
        cc.Encoder(model)
    model[1] = Pooling(32)
    with pytest.raises(cc.InputError, match=r"test_sentence_models\.Pooling module"):
        cc.Encoder(model)


def test_a_model_without_a_transformer_is_refused_by_its_cause(tmp_path):
    embedding = modules.StaticEmbedding(build_tokenizer("bert").backend_tokenizer, embedding_dim=8)
    model = SentenceTransformer(modules=[embedding], device="cpu")
    model.save(str(tmp_path), create_model_card=False)
    for source in (model, tmp_path):
        with pytest.raises(cc.InputError, match="starts with a StaticEmbedding module"):
            cc.Encoder(source)


@pytest.mark.parametrize("variant", ["cls", "dense", "prompt", "limit", "max", "chat"])
def test_a_saved_or_loaded_model_gives_its_own_embeddings_or_is_refused(variant, tmp_path):
    texts = sample_sentences(6, 1)
    tokenizer = build_tokenizer("bert")
    if variant != "chat":
        tokenizer.chat_template = None
    tokenizer.save_pretrained(tmp_path / "base")
    build_model("bert").save_pretrained(tmp_path / "base")
    max_length = 6 if variant == "limit" else 40
    pooling_mode = variant if variant in ("cls", "max") else "mean"
    model_modules = [
        modules.Transformer(str(tmp_path / "base"), max_seq_length=max_length),
        modules.Pooling(32, pooling_mode),
    ]
    if variant == "dense":
        model_modules.append(modules.Dense(32, 9))
    options = {}
    if variant == "prompt":
        options = {"prompts": {"query": "we saw "}, "default_prompt_name": "query"}
    model = SentenceTransformer(modules=model_modules, device="cpu", **options)
    model.save(str(tmp_path), create_model_card=False)
    for source in (model, tmp_path):
        if variant in ("max", "chat"):
            with pytest.raises(cc.InputError, match=f"uses (a )?{variant} "):
                cc.Encoder(source)
        else:
            states, _ = cc.Encoder(source).read(texts)
            np.testing.assert_allclose(states, model.encode(texts), atol=1e-4)
