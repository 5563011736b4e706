"""When oneDNN replaces the default kernel, and that it gives the same results."""

from unittest import mock

import numpy as np
import pytest
import torch
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.models import kernels
from causalab_concepts.models.generation.greedy import generate_continuations
from causalab_concepts.models.model_wrapper import ModelWrapper

TEXTS = sample_sentences(24)
CPU = torch.device("cpu")
requires_onednn = pytest.mark.skipif(
    not torch.backends.mkldnn.is_available(), reason="needs oneDNN"
)


def select_kernel(monkeypatch, use_onednn):
    monkeypatch.setattr(kernels, "is_amd_with_avx512", lambda: use_onednn)


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({"cpu_name": "AMD EPYC 9654", "avx512_f": True}, True),
        ({"cpu_name": "AMD EPYC 7763", "avx512_f": False}, False),
        ({"cpu_name": "Intel Xeon Platinum 8480", "avx512_f": True}, False),
        ({"cpu_name": "Apple M2", "neon": True}, False),
    ],
)
def test_float32_uses_onednn_only_on_amd_with_avx512(capabilities, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(kernels, "check_onednn_accuracy", lambda: kernels.PASSED)
    assert kernels.check_onednn_applies(CPU, torch.float32).has_passed == expected


@requires_onednn
@pytest.mark.parametrize("model_type", ["bert", "mpnet", "gpt2", "llama"])
def test_both_kernels_give_the_same_activations(model_type, monkeypatch):
    tokenizer = build_tokenizer(model_type)
    select_kernel(monkeypatch, use_onednn=False)
    expected = cc.Encoder(build_model(model_type), tokenizer=tokenizer).encode(TEXTS)
    select_kernel(monkeypatch, use_onednn=True)
    encoder = cc.Encoder(build_model(model_type), tokenizer=tokenizer)
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=2e-5)
    assert encoder.network.list_fast_paths()["onednn_kernel"] == {"used": True, "reason": None}
    rewrapped = cc.Encoder(encoder.network.model, tokenizer=tokenizer)
    np.testing.assert_allclose(rewrapped.encode(TEXTS), expected, atol=2e-5)


@requires_onednn
def test_onednn_layers_see_weights_that_change_in_place(monkeypatch):
    select_kernel(monkeypatch, use_onednn=True)
    model = build_model("bert")
    tokenizer = build_tokenizer("bert")
    encoder = cc.Encoder(model, tokenizer=tokenizer)
    before = encoder.encode(TEXTS)
    model.encoder.layer[1].output.dense.weight.data *= 3
    output = model(torch.tensor([tokenizer.encode(TEXTS[0])]))
    expected = output.last_hidden_state[0].mean(0).detach().numpy()
    np.testing.assert_allclose(encoder.encode(TEXTS)[0], expected, atol=2e-5)
    assert np.abs(before[0] - expected).max() > 0.01


@requires_onednn
@pytest.mark.parametrize("use_onednn", [False, True])
@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_weights_are_prepacked_anew_for_each_generation(model_type, use_onednn, monkeypatch):
    select_kernel(monkeypatch, use_onednn)
    model = build_model(model_type)
    tokenizer = build_tokenizer(model_type)
    network = ModelWrapper(model, tokenizer)
    prepack_weight = mock.Mock(wraps=kernels._prepack_weight)
    monkeypatch.setattr(kernels, "_prepack_weight", prepack_weight)
    input_ids = torch.tensor([tokenizer.encode(TEXTS[0])])
    for _ in range(2):
        expected_ids = model.generate(input_ids, max_new_tokens=12, do_sample=False)[0]
        expected_text = tokenizer.decode(expected_ids, skip_special_tokens=True)
        (continuation,) = generate_continuations(network, TEXTS[:1], False, 12)
        assert TEXTS[0] + continuation.text == expected_text
        for weight in model.parameters():
            weight.data += 0.1 * torch.randn(weight.shape, generator=torch.manual_seed(0))
    assert prepack_weight.call_count > 2 * 12


def test_a_failing_onednn_kernel_falls_back_to_the_default_with_a_reason(monkeypatch):
    select_kernel(monkeypatch, use_onednn=True)
    monkeypatch.setattr(kernels, "_prepack_weight", lambda weight: weight)
    monkeypatch.setattr(
        kernels, "_apply_onednn_linear", mock.Mock(side_effect=RuntimeError("gone"))
    )
    monkeypatch.setattr(kernels, "check_onednn_accuracy", kernels.check_onednn_accuracy.__wrapped__)
    encoder = cc.Encoder(build_model("gpt2"), tokenizer=build_tokenizer("gpt2"))
    with encoder.network.use_prepacked_weights():
        assert encoder.encode(TEXTS).shape == (24, 32)
    expected = {"used": False, "reason": "the check raised RuntimeError: gone"}
    assert encoder.network.list_fast_paths()["onednn_kernel"] == expected
    assert encoder.network.list_fast_paths()["prepacked_weights"] == expected
