"""Each fast path reports whether it is used, and why not."""

import json
from unittest import mock

import numpy as np
import pytest
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.models import capability_checks
from causalab_concepts.models.model_wrapper import ModelWrapper

TEXTS = sample_sentences(6)
USED = {"used": True, "reason": None}
# The fast path's name, the attribute that evaluates it, and the name of its check.
DECODER_FAST_PATHS = [
    ("prefix_trees", "max_tree_length", "check_tree_masks"),
    ("resumed_interchange", "supports_resumed_passes", "check_resumed_pass"),
    ("forks", "supports_forks", "check_forks"),
    ("branched_generation", "supports_branched_generation", "check_branched_generation"),
    ("selected_logits", "supports_selected_logits", "check_selected_logits"),
]


def build_wrapper(model_type):
    return ModelWrapper(build_model(model_type), build_tokenizer(model_type))


def test_listing_fast_paths_runs_no_check(monkeypatch):
    network = build_wrapper("llama")
    monkeypatch.setattr(network.backbone._module, "forward", None)
    assert set(network.list_fast_paths()) == {"onednn_kernel"}


def test_a_standard_decoder_uses_every_decoder_fast_path():
    network = build_wrapper("llama")
    for name, attribute, _ in DECODER_FAST_PATHS:
        assert name not in network.list_fast_paths()
        assert getattr(network, attribute)
        assert network.list_fast_paths()[name] == USED
    assert not network.supports_packing
    statuses = json.loads(json.dumps(network.list_fast_paths()))
    assert statuses["packing"] == {"used": False, "reason": "the model is causal"}


@pytest.mark.parametrize(("name", "attribute", "check_name"), DECODER_FAST_PATHS)
def test_a_check_that_raises_is_reported(name, attribute, check_name, monkeypatch):
    monkeypatch.setattr(capability_checks, check_name, mock.Mock(side_effect=TypeError("no mask")))
    network = build_wrapper("llama")
    assert not getattr(network, attribute)
    expected = {"used": False, "reason": "the check raised TypeError: no mask"}
    assert network.list_fast_paths()[name] == expected


def test_encoding_falls_back_when_a_check_raises_and_reports_no_path(monkeypatch, tmp_path):
    packed = cc.Encoder(build_wrapper("bert"))
    expected = packed.encode(TEXTS)
    assert packed.network.list_fast_paths()["packing"] == USED
    failing_pass = mock.Mock(side_effect=AttributeError(f"no attribute in {tmp_path}"))
    monkeypatch.setattr(capability_checks, "encode_packed_batch", failing_pass)
    padded = cc.Encoder(build_wrapper("bert"))
    np.testing.assert_allclose(padded.encode(TEXTS), expected, atol=2e-5)
    status = padded.network.list_fast_paths()["packing"]
    assert status == {"used": False, "reason": "the check raised AttributeError"}


def test_a_check_that_gives_other_values_reports_its_error(monkeypatch):
    monkeypatch.setattr(capability_checks, "encode_packed_batch", lambda *_: np.zeros((2, 32)))
    network = build_wrapper("bert")
    assert not network.supports_packing
    reason = network.list_fast_paths()["packing"]["reason"]
    assert reason.startswith("the relative error against a plain forward pass is 1,")


def test_checks_run_again_after_the_users_model_changes():
    model = build_model("bert")
    network = ModelWrapper(model, build_tokenizer("bert"))
    assert network.supports_packing
    with model.encoder.layer[0].register_forward_hook(lambda *_: None):
        assert not network.refresh().supports_packing
        assert "hooks" in network.list_fast_paths()["packing"]["reason"]
    assert network.refresh().supports_packing


def test_flash_attention_is_never_given_a_tree_mask():
    network = build_wrapper("llama")
    assert network.is_causal
    network.config._attn_implementation_internal = "flash_attention_2"
    with mock.patch.object(network, "read_states") as read_states:
        assert network.max_tree_length == 0
    read_states.assert_not_called()
