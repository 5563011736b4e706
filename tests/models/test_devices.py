"""Memory limits, precision and device placement do not change the results."""

import re
from itertools import product

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny import DECODERS, build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.models.model_wrapper import ModelWrapper

TEXTS = sample_sentences(40)


def save_tiny_model(kind, directory, **model_options):
    build_model(kind, **model_options).save_pretrained(directory)
    build_tokenizer(kind).save_pretrained(directory)


def compute_pair_difference_norm(activations):
    """Return the norm of the second half of the rows minus the first half."""
    pair_count = len(activations) // 2
    return np.linalg.norm(activations[pair_count:] - activations[:pair_count])


@pytest.mark.parametrize("is_packed", [True, False])
def test_the_batch_shrinks_when_memory_runs_out(tiny_model_path, monkeypatch, is_packed):
    encoder = cc.Encoder(tiny_model_path)
    encoder.network.supports_packing &= is_packed
    expected = encoder.encode(TEXTS)
    module = encoder.network.blocks[0]._module.output.dense
    original_forward = module.forward
    token_capacity = 40

    def forward_with_limited_memory(states):
        if states[..., 0].numel() > token_capacity:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return original_forward(states)

    monkeypatch.setattr(module, "forward", forward_with_limited_memory)
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-5)
    assert encoder.batch_tokens <= token_capacity
    token_capacity = 3
    with pytest.raises(cc.InputError, match="does not fit"):
        encoder.encode(TEXTS)


def test_reduced_precision_reports_its_error(tiny_model_path):
    exact = cc.Encoder(tiny_model_path).encode(TEXTS[:32])
    with pytest.warns(UserWarning, match="bfloat16") as caught:
        approximate = cc.Encoder(tiny_model_path, precision="bfloat16").encode(TEXTS[:32])
    error = np.asarray(approximate - exact)
    relative_error = compute_pair_difference_norm(error) / compute_pair_difference_norm(exact)
    reported_percent = float(re.search(r"([\d.]+)%", str(caught[0].message))[1])
    assert reported_percent == pytest.approx(100 * relative_error, abs=0.06)
    assert relative_error > 0.001


@pytest.mark.parametrize("gpu_count", [0, 2])
def test_a_device_map_does_not_change_the_activations(tiny_model_path, gpu_count):
    if torch.cuda.device_count() < gpu_count:
        pytest.skip("needs two CUDA devices")
    two_gpu_map = {
        "embeddings": 0,
        "encoder.layer.0": 0,
        "encoder.layer.1": 1,
        "encoder.layer.2": 1,
        "pooler": 1,
    }
    encoder = cc.Encoder(tiny_model_path, [0, 2], device=two_gpu_map if gpu_count else "auto")
    expected = cc.Encoder(tiny_model_path, [0, 2], device="cpu").encode(TEXTS)
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-4)


def test_simulated_remote_execution_gives_the_local_results(tmp_path):
    save_tiny_model("llama", tmp_path)
    remote_encoder = cc.Encoder(str(tmp_path), [1, -1], remote="local")
    local_encoder = cc.Encoder(str(tmp_path), [1, -1], remote=False)
    np.testing.assert_allclose(remote_encoder.encode(TEXTS), local_encoder.encode(TEXTS), atol=1e-5)


@pytest.fixture(scope="module", params=DECODERS)
def decoder(request):
    return ModelWrapper(build_model(request.param), build_tokenizer(request.param))


@pytest.mark.slow
@given(st.integers(0, 999), st.sampled_from(["mean", "last"]), st.integers(16, 300))
def test_texts_with_shared_prefixes_are_encoded_as_if_alone(decoder, seed, pooling, batch_tokens):
    prefixes = sample_sentences(2, seed)
    suffixes = ["", *sample_sentences(4, seed + 1, 5)]
    texts = [f"{prefix} {suffix}" for prefix, suffix in product(prefixes, suffixes)]
    encoder = cc.Encoder(decoder, [1], pooling, batch_tokens=batch_tokens, progress=False)
    expected = np.vstack([encoder.encode([text]) for text in texts])
    np.testing.assert_allclose(encoder.encode(texts), expected, atol=2e-5)


@pytest.mark.download
def test_bfloat16_has_less_error_in_pair_differences_than_casting_the_whole_model():
    model_name = "sentence-transformers/all-MiniLM-L6-v2"
    word_pairs = product(("bad", "good"), sample_sentences(12))
    texts = [f"The food was {word}, and {sentence}." for word, sentence in word_pairs]

    cast_model = transformers.AutoModel.from_pretrained(model_name, dtype=torch.bfloat16)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    cast_rows = []
    for text in texts:
        output = cast_model(torch.tensor([tokenizer.encode(text)]))
        cast_rows.append(output.last_hidden_state[0].detach().float().mean(0))

    def encode_at_precision(precision):
        encoder = cc.Encoder(model_name, precision=precision, device="cpu")
        return np.asarray(encoder.read(texts)[0])

    exact = encode_at_precision("float32")
    signal_norm = compute_pair_difference_norm(exact)
    encoder_error = compute_pair_difference_norm(encode_at_precision("bfloat16") - exact)
    cast_error = compute_pair_difference_norm(np.array(cast_rows) - exact)
    assert 0.002 * signal_norm < encoder_error < 0.015 * signal_norm
    assert encoder_error < 0.8 * cast_error


@pytest.mark.slow
def test_das_trains_through_norms_that_stay_in_float32(tmp_path):
    save_tiny_model("bert", tmp_path, head="AutoModelForSequenceClassification")
    negative = [f"bad {text}" for text in TEXTS]
    positive = [f"good {text}" for text in TEXTS]

    def fit_das_basis(precision):
        network = ModelWrapper(tmp_path, with_head=True, device="cpu", precision=precision)
        task = cc.InterchangeTask(network, negative, positive, label="LABEL_1", position="span")
        activations = task.activations([0])
        return cc.fit_subspace(*activations, method="das", options={"task": task}, splits=2).basis

    cosine = (fit_das_basis("float32").T @ fit_das_basis("bfloat16")).item()
    assert abs(cosine) > 0.95
