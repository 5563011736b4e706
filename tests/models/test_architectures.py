"""Architectures whose blocks, components or configuration differ from the usual ones."""

import json

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from families import BASE_CONFIG, GROUPED_QUERY_WITH_HEAD_DIM, build_family_model
from tiny import build_tokenizer, sample_sentences

import causalab_concepts as cc

TOKENIZER = build_tokenizer("llama")
TEXTS = ["the cat left", "we saw a big dog today"]


def assert_final_states_equal_a_plain_pass(model, trunk):
    states = cc.Encoder(model, pooling="last", tokenizer=TOKENIZER).encode(TEXTS)
    for text, actual in zip(TEXTS, states, strict=True):
        with torch.no_grad():
            expected = trunk(input_ids=torch.tensor([TOKENIZER.encode(text)]))[0][0, -1]
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_model_with_several_streams_is_read_at_its_final_state_alone():
    config = transformers.Gemma3nTextConfig(
        **BASE_CONFIG | GROUPED_QUERY_WITH_HEAD_DIM,
        vocab_size_per_layer_input=BASE_CONFIG["vocab_size"],
        hidden_size_per_layer_input=4,
        num_kv_shared_layers=0,
        laurel_rank=2,
        activation_sparsity_pattern=[0.0] * BASE_CONFIG["num_hidden_layers"],
    )
    model = transformers.AutoModel.from_config(config).eval()
    assert_final_states_equal_a_plain_pass(model, model)
    with pytest.raises(cc.InputError, match="Use `layers: last`"):
        cc.Encoder(model, [1], tokenizer=TOKENIZER).encode(TEXTS)


def test_an_encoder_with_its_own_configuration_is_read_by_that():
    config = transformers.T5GemmaConfig(
        encoder=BASE_CONFIG | GROUPED_QUERY_WITH_HEAD_DIM,
        decoder=BASE_CONFIG | GROUPED_QUERY_WITH_HEAD_DIM | {"num_hidden_layers": 1},
        vocab_size=BASE_CONFIG["vocab_size"],
    )
    model = transformers.AutoModel.from_config(config).eval()
    assert_final_states_equal_a_plain_pass(model, model.get_encoder())
    assert cc.Encoder(model, [3], tokenizer=TOKENIZER).encode(TEXTS).shape == (2, 32)


def test_nested_blocks_and_a_forward_without_a_cache_are_read_at_the_final_state():
    funnel_config = transformers.FunnelConfig(
        vocab_size=50, d_model=32, n_head=4, d_head=8, d_inner=32, block_sizes=[1, 1]
    )
    funnel = transformers.FunnelModel(funnel_config).eval()
    assert_final_states_equal_a_plain_pass(funnel, funnel)
    fsmt_config = transformers.FSMTConfig(d_model=32, encoder_layers=1, decoder_layers=1)
    fsmt = transformers.FSMTModel(fsmt_config).eval()
    assert_final_states_equal_a_plain_pass(fsmt, fsmt.get_encoder())


@pytest.mark.parametrize(
    ("family", "component", "hook", "is_refused"),
    [
        ("gemma2", "mlp", "hook_mlp_out", True),
        ("gemma2", "attention", "hook_attn_out", True),
        ("olmo2", "mlp", "hook_mlp_out", True),
        ("gemma2", "mlp", "mlp", False),
        ("llama", "mlp", "hook_mlp_out", False),
        ("llama", "attention", "hook_attn_out", False),
    ],
)
def test_an_autoencoder_behind_a_post_norm_is_refused(
    family, component, hook, is_refused, tmp_path
):
    features = np.eye(32, dtype=np.float32)
    bias = np.zeros(32, np.float32)
    weights = {"W_enc": features, "W_dec": features, "b_enc": bias, "b_dec": bias}
    safetensors.numpy.save_file(weights, tmp_path / "sae_weights.safetensors")
    (tmp_path / "cfg.json").write_text(json.dumps({"hook_name": f"blocks.1.{hook}"}))
    encoder = cc.Encoder(
        build_family_model(family, tmp_path), [1], component=component, tokenizer=TOKENIZER
    )
    sides = [encoder.encode(sample_sentences(12, seed)) for seed in (0, 1)]
    options = {"method": "sae", "options": {"path": tmp_path}, "splits": 2}
    if is_refused:
        with pytest.raises(cc.InputError, match="after a normalisation layer"):
            cc.fit_subspace(*sides, **options)
    else:
        assert np.count_nonzero(cc.fit_subspace(*sides, **options).basis.round(6)) == 1
