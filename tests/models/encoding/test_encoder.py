"""`Encoder` against plain transformers forward passes of one text at a time."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from nnsight import NNsight
from tiny import DECODERS, build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc

MODEL_TYPES = ["bert", "mpnet", "gpt2", "llama"]
TEXTS = sample_sentences(24)


def build_encoder(model_type, *arguments, **options):
    tokenizer = build_tokenizer(model_type)
    return cc.Encoder(build_model(model_type), *arguments, tokenizer=tokenizer, **options)


@torch.no_grad()
def compute_reference_states(model, ids, layer):
    """Return one text's (tokens, d) states from transformers, with a plain hook for a block."""
    backbone = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    input_ids = torch.tensor([ids])
    if layer == "last":
        return backbone(input_ids).last_hidden_state[0].numpy()
    if layer == -1:
        return backbone(input_ids, output_hidden_states=True).hidden_states[0][0].numpy()
    outputs = []
    blocks = next(
        module for module in backbone.modules() if isinstance(module, torch.nn.ModuleList)
    )
    with blocks[layer].register_forward_hook(lambda _, __, output: outputs.append(output)):
        backbone(input_ids)
    states = outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]
    return states[0].numpy()


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["mean", "last", "first"])
@pytest.mark.parametrize("model_type", [*MODEL_TYPES, "roberta", "t5", "convbert"])
def test_activations_equal_transformers_on_each_text_alone(model_type, pooling):
    model = build_model(model_type)
    tokenizer = build_tokenizer(model_type)
    layers = [2, -1, "last", 0]
    encoder = cc.Encoder(model, layers, pooling, tokenizer=tokenizer)
    if model_type == "convbert":  # its convolutions read padding, so it must never be padded
        assert not encoder.network.ignores_padding
    first_pooled = 1 if model_type in DECODERS else 0
    token_ranges = {"mean": slice(first_pooled, None), "last": slice(-1, None), "first": slice(1)}
    expected = []
    for ids in tokenizer(TEXTS)["input_ids"]:
        layer_states = [compute_reference_states(model, ids, layer) for layer in layers]
        expected.append(np.hstack(layer_states)[token_ranges[pooling]].mean(0))
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=3e-5, rtol=1e-5)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_batch_size_row_order_and_padding_side_change_nothing(model_type):
    expected = build_encoder(model_type, [1]).encode(TEXTS)
    indices = np.random.default_rng(0).integers(len(TEXTS), size=200)
    resampled = build_encoder(model_type, [1]).encode([TEXTS[index] for index in indices])
    np.testing.assert_array_equal(resampled, expected[indices])
    model = build_model(model_type)
    tokenizer = build_tokenizer(model_type, padding_side="left")
    for token_budget in (1, 40, 100_000):
        encoder = cc.Encoder(model, [1], tokenizer=tokenizer, batch_tokens=token_budget)
        np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=2e-5)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_the_users_model_is_unchanged(model_type):
    model = build_model(model_type).train()
    tokenizer = build_tokenizer(model_type, truncation_side="left")

    def snapshot_state():
        module_states = [
            (type(module), set(vars(module)), module.training, len(module._forward_hooks))
            for module in model.modules()
        ]
        weight_sums = [parameter.sum().item() for parameter in model.parameters()]
        return module_states, weight_sums, tokenizer.truncation_side

    initial_state = snapshot_state()
    random_state = torch.get_rng_state()
    activations = cc.Encoder(model, tokenizer=tokenizer).encode(TEXTS)
    assert snapshot_state() == initial_state
    assert torch.equal(torch.get_rng_state(), random_state)
    without_dropout = build_encoder(model_type).encode(TEXTS)
    np.testing.assert_array_equal(activations, without_dropout)
    assert type(copy.deepcopy(model)) is type(pickle.loads(pickle.dumps(model)))


def test_each_text_runs_once_and_the_pass_stops_at_the_layer():
    model = build_model("gpt2")
    modules = {
        "first": model.transformer.h[0],
        "deeper": model.transformer.h[2],
        "head": model.lm_head,
    }
    row_counts = dict.fromkeys(modules, 0)

    def build_row_counter(name):
        def count_rows(_, arguments):
            row_counts[name] += len(arguments[0])

        return count_rows

    for name, module in modules.items():
        module.register_forward_pre_hook(build_row_counter(name))
    encoder = cc.Encoder(model, [1], tokenizer=build_tokenizer("gpt2"))
    encoder.encode(TEXTS[:1])  # runs the capability checks
    row_counts["first"] = 0
    encoder.encode(TEXTS * 5)
    assert row_counts == {"first": len(TEXTS), "deeper": 0, "head": 0}


def test_a_model_that_nnsight_has_wrapped_still_traces():
    envoy = NNsight(build_model("gpt2"))
    encoder = cc.Encoder(envoy, [1], "last", tokenizer=build_tokenizer("gpt2"))
    activations = encoder.encode(["the cat"])
    with envoy.trace(torch.tensor([[4, 6]])):
        expected = envoy.transformer.h[1].output.save()
    np.testing.assert_allclose(activations[0], expected[0, -1].detach(), atol=1e-5)


def test_later_weight_updates_are_seen():
    model = build_model("bert")
    encoder = cc.Encoder(model, tokenizer=build_tokenizer("bert"))
    before = encoder.encode(TEXTS)
    model.load_state_dict(build_model("bert", seed=1).state_dict())
    after = encoder.encode(TEXTS)
    assert after.source.weights != before.source.weights
    expected = cc.Encoder(model, tokenizer=build_tokenizer("bert")).encode(TEXTS)
    np.testing.assert_array_equal(after, expected)


def test_bfloat16_is_supported_but_never_the_default(tmp_path):
    model = build_model("llama").to(torch.bfloat16)
    model.save_pretrained(tmp_path)
    build_tokenizer("llama").save_pretrained(tmp_path)
    encoder = cc.Encoder(model, tokenizer=build_tokenizer("llama"))
    from_loaded_model = encoder.encode(TEXTS)
    from_directory = cc.Encoder(tmp_path).encode(TEXTS)
    assert encoder.network.is_causal
    assert from_loaded_model.source.dtype == "bfloat16"
    assert from_directory.source.dtype == "float32"
    np.testing.assert_allclose(from_loaded_model, from_directory, atol=0.1)


def test_span_pooling_averages_the_tokens_of_the_span():
    encoder = build_encoder("bert", [1], "span")
    text = "the food was very good today"
    assert encoder.selected_tokens(text, (13, 22)) == ["very", "good"]
    ids = build_tokenizer("bert")(text)["input_ids"]
    states = compute_reference_states(build_model("bert"), ids, 1)
    activations = encoder.encode([text, text], [(13, 22), (0, 3)])
    np.testing.assert_allclose(activations, [states[4:6].mean(0), states[1]], atol=1e-5)
    with pytest.raises(cc.InputError, match="span"):
        encoder.encode([text], [(40, 50)])


def test_a_chat_has_one_bos_token_and_keeps_its_suffix_when_truncated():
    encoder = build_encoder("llama", [1], "mean", chat_template=True, max_length=7)
    short, long = encoder.tokenize(["the cat", "the cat was very very slow"])
    convert_ids = encoder.network.tokenizer.convert_ids_to_tokens
    assert convert_ids(short.ids) == ["<s>", "user", "the", "cat", "</s>", "bot"]
    assert convert_ids(long.ids) == ["<s>", "user", "the", "cat", "was", "</s>", "bot"]
    assert encoder.selected_tokens("the cat") == ["the", "cat"]


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_long_texts_are_truncated_and_counted(model_type):
    with pytest.warns(UserWarning, match="1 of 2 texts were cut"):
        activations = build_encoder(model_type).encode(["the cat " * 100, "the cat"])
    assert activations.tokens[0] == (46 if model_type == "mpnet" else 48)


def test_a_model_with_shared_blocks_is_read_at_its_final_state_alone():
    assert build_encoder("albert").encode(TEXTS).shape == (24, 32)
    with pytest.raises(cc.InputError, match="layers: last"):
        build_encoder("albert", [1]).encode(TEXTS)


@pytest.mark.parametrize(
    ("options", "texts", "message"),
    [
        ({"layers": [3]}, TEXTS, "blocks 0 to 2"),
        ({"layers": [-2]}, TEXTS, "blocks 0 to 2"),
        ({"layers": [1, 1]}, TEXTS, "must be distinct"),
        ({"pooling": "maen"}, TEXTS, "Did you mean 'mean'"),
        ({"pooling": "span"}, TEXTS, "needs `spans`"),
        ({}, "the cat", "not one string"),
        ({}, ["the cat", None], "Text 1"),
        ({}, [], "no texts"),
        ({}, ["a" * 1_000_001], "limit"),
    ],
)
def test_invalid_input_is_rejected(options, texts, message):
    with pytest.raises(cc.InputError, match=message):
        build_encoder("bert", **options).encode(texts)


def test_pickled_weights_are_rejected(tmp_path):
    model = build_model("bert")
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(cc.InputError, match="safetensors"):
        cc.Encoder(tmp_path)


@pytest.mark.download
@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"], ids=["gpt2", "llama"]
)
def test_a_pretrained_decoders_first_token_does_not_dominate_the_mean(name):
    encoder = cc.Encoder(name, [5])
    texts = ["Hello", "Hello there", "The weather was fine, so we walked to the harbour."]
    first_states = cc.Encoder(encoder.network, [5], "first").encode(texts)
    mean_norms = np.linalg.norm(encoder.encode(texts), axis=1)
    assert np.linalg.norm(first_states, axis=1).min() > 4 * mean_norms.max()
    assert len(first_states.source.revision) == 40


@pytest.mark.download
def test_a_pretrained_sentence_model_gives_its_published_embedding_and_length_limit():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    text = "This is an example sentence"
    ids = transformers.AutoTokenizer.from_pretrained(name)(text)["input_ids"]
    model = transformers.AutoModel.from_pretrained(name)
    expected = compute_reference_states(model, ids, "last").mean(0)
    encoder = cc.Encoder(name, normalize=True)
    actual = encoder.encode([text, "Short"])[0]
    np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), atol=1e-5)
    assert encoder.tokenizer.token_limit == 256


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_cuda_agrees_with_the_cpu(model_type):
    encoder = cc.Encoder(build_model(model_type).cuda(), tokenizer=build_tokenizer(model_type))
    expected = build_encoder(model_type).encode(TEXTS)
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-4)


@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta", "mpnet"])
def test_packed_batches_on_several_threads_equal_padded_batches(model_type, request):
    packed = build_encoder(model_type, [0, "last"], batch_tokens=30, progress=False)
    padded = build_encoder(model_type, [0, "last"], batch_tokens=30, progress=False)
    assert packed.network.supports_packing
    padded.network.supports_packing = False
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    np.testing.assert_allclose(packed.encode(TEXTS), padded.encode(TEXTS), atol=2e-5)
    assert torch.get_num_threads() == 3
