"""The `sae` method, its autoencoders, and the sites at which they are trained."""

import json

import numpy as np
import planted
import pytest
import safetensors.numpy
import torch
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.subspace.autoencoder import load_autoencoder

FEATURES = planted.draw_orthonormal_axes(32, 32)


def save_autoencoder(directory, weight_overrides=None, **config):
    """Write an autoencoder whose directions are FEATURES, and return its `directory`."""
    weights = {"W_enc": FEATURES.T, "W_dec": FEATURES, "b_enc": np.zeros(32), "b_dec": np.zeros(32)}
    weights.update(weight_overrides or {})
    tensors = {name: np.ascontiguousarray(weight, np.float32) for name, weight in weights.items()}
    directory.mkdir()
    (directory / "cfg.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors, directory / "sae_weights.safetensors")
    return directory


def test_sae_selects_the_features_that_the_pairs_change(tmp_path):
    negative, positive = planted.simulate_pairs(2 * FEATURES[7] - FEATURES[3])
    path = save_autoencoder(tmp_path / "sae")
    subspace = cc.fit_subspace(negative, positive, k=2, method="sae", options={"path": path})
    np.testing.assert_allclose(subspace.basis.T, [FEATURES[7], -FEATURES[3]], atol=1e-6)
    assert subspace.verdict == "clean"


@pytest.mark.parametrize(
    ("config", "weights", "expected"),
    [
        ({}, {"b_dec": FEATURES[0]}, [2, 2, 1, 0]),
        ({"apply_b_dec_to_input": False}, {"b_dec": FEATURES[0]}, [3, 2, 1, 0]),
        ({"architecture": "jumprelu"}, {"threshold": np.full(32, 1.5)}, [3, 2, 0, 0]),
        ({"architecture": "topk", "k": 1}, {}, [3, 0, 0, 0]),
        ({"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 2}}, {}, [3, 2, 0, 0]),
        (
            {"architecture": "gated"},
            {"b_gate": np.full(32, -1.5), "r_mag": np.full(32, np.log(2)), "b_mag": np.ones(32)},
            [7, 5, 0, 0],
        ),
    ],
)
def test_each_architecture_encodes_as_defined(config, weights, expected, tmp_path):
    autoencoder = load_autoencoder(save_autoencoder(tmp_path / "sae", weights, **config))
    feature_activations = autoencoder.encode(np.array([[3, 2, 1, -1]]) @ FEATURES[:4])
    np.testing.assert_allclose(feature_activations[0, :4], expected, atol=1e-5)


def test_an_autoencoder_for_another_site_or_without_files_is_rejected(tmp_path):
    path = save_autoencoder(tmp_path / "sae", metadata={"hook_name": "blocks.2.hook_resid_pre"})
    encoder = cc.Encoder(build_model("gpt2"), [2], tokenizer=build_tokenizer("gpt2"))
    negative = encoder.encode(sample_sentences(20, 0))
    positive = encoder.encode(sample_sentences(20, 1))
    with pytest.raises(cc.InputError, match=r"layers: \[1\]"):
        cc.fit_subspace(negative, positive, method="sae", options={"path": path})
    with pytest.raises(cc.InputError, match=r"cfg\.json"):
        cc.fit_subspace(negative, positive, method="sae", options={"path": tmp_path})


@pytest.mark.parametrize(
    ("architecture", "component", "module_name", "hooked_tensor"),
    [
        ("gpt2", "mlp", "h.1.mlp", "output"),
        ("gpt2", "attention_heads", "h.1.attn.c_proj", "input"),
        ("llama", "attention_heads", "layers.1.self_attn.o_proj", "input"),
        ("bert", "mlp", "encoder.layer.1.output.dense", "output"),
    ],
)
def test_component_activations_equal_those_of_a_forward_hook(
    architecture, component, module_name, hooked_tensor
):
    model = build_model(architecture)
    tokenizer = build_tokenizer(architecture)
    encoder = cc.Encoder(model, [1], "last", component=component, tokenizer=tokenizer)
    activations = encoder.encode(["the cat left"])
    captured_tensors = []

    def capture_tensor(module, inputs, output):
        captured_tensors.append(inputs[0] if hooked_tensor == "input" else output)

    with model.base_model.get_submodule(module_name).register_forward_hook(capture_tensor):
        model(torch.tensor([tokenizer("the cat left")["input_ids"]]))
    expected = captured_tensors[0][0, -1].detach()
    np.testing.assert_allclose(activations[0], expected, atol=1e-5)
