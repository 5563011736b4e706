"""A subspace of two layers: its blocks, its files, and the activations that it accepts."""

import json
import subprocess
import sys

import numpy as np
import pytest
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc

RESAVE_SCRIPT = (
    "import sys, causalab_concepts as cc; cc.Subspace.load(sys.argv[1]).save(sys.argv[2])"
)


@pytest.fixture(scope="module")
def encoder():
    return cc.Encoder(build_model("bert"), [0, 2], tokenizer=build_tokenizer("bert"))


@pytest.fixture(scope="module")
def subspace(encoder):
    negative = encoder.encode([f"bad {text}" for text in sample_sentences(40)])
    positive = encoder.encode([f"good {text}" for text in sample_sentences(40)])
    return cc.fit_subspace(negative, positive, layers="each")


def test_the_basis_has_one_block_for_each_layer(subspace):
    np.testing.assert_allclose(subspace.basis[:32, :1], subspace.layers["0"].basis)
    np.testing.assert_allclose(subspace.basis[32:, 1:], subspace.layers["2"].basis)
    assert not subspace.basis[32:, 0].any()
    assert subspace.layers["2"].source.layers == (2,)


def test_a_subspace_round_trips_through_another_process(subspace, tmp_path):
    subspace.save(tmp_path / "v1.2")
    command = [sys.executable, "-c", RESAVE_SCRIPT, tmp_path / "v1.2.json", tmp_path / "resaved"]
    subprocess.run(command, check=True)
    loaded = cc.Subspace.load(tmp_path / "resaved")
    assert loaded.summary() == subspace.summary()
    np.testing.assert_array_equal(loaded.basis, subspace.basis)
    np.testing.assert_array_equal(loaded.layers["2"].half_bases, subspace.layers["2"].half_bases)


def test_corrupt_files_and_newer_formats_are_rejected(subspace, tmp_path):
    tensor_path = subspace.save(tmp_path / "subspace")
    tensor_path.write_bytes(tensor_path.read_bytes()[:-1] + b"x")
    with pytest.raises(cc.InputError, match="damaged"):
        cc.Subspace.load(tensor_path)
    record_path = tmp_path / "subspace.json"
    record = json.loads(record_path.read_bytes())
    record_path.write_text(json.dumps({**record, "format_version": 99}))
    with pytest.raises(cc.InputError, match="version 99"):
        cc.Subspace.load(tensor_path)


@pytest.mark.parametrize(
    ("model_seed", "encoder_options", "message"),
    [
        (0, {"layers": [0, 1]}, "layers"),
        (0, {"layers": [0, 2], "pooling": "last"}, "pooling"),
        (0, {"layers": [0, 2], "normalize": True}, "normalize"),
        (1, {"layers": [0, 2]}, "weights"),
    ],
)
def test_activations_from_another_source_are_rejected(
    subspace, encoder, model_seed, encoder_options, message
):
    coordinates, _ = subspace.decompose(encoder.encode(sample_sentences(3)))
    assert coordinates.shape == (3, 2)
    other_model = build_model("bert", model_seed)
    other_encoder = cc.Encoder(other_model, tokenizer=build_tokenizer("bert"), **encoder_options)
    with pytest.raises(cc.InputError, match=message):
        subspace.decompose(other_encoder.encode(sample_sentences(3))[1:])
