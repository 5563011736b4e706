"""The files that release 16b7503 saved load without loss.

They are its results, a subspace, a map, and an archive of format 1. Its study read the model, the
pairs and the data of tests/format_1.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import causalab_concepts as cc
from causalab_concepts.core.config_traversal import walk_dotted_keys

TESTS_DIRECTORY = Path(__file__).parent


@pytest.fixture
def saved_results(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(TESTS_DIRECTORY / "format_2", tmp_path / "saved"))
    shutil.copytree(TESTS_DIRECTORY / "format_1" / "model", "model")
    for name in ("pairs.csv", "data.csv"):
        shutil.copy(TESTS_DIRECTORY / "format_1" / name, name)
    return json.loads(Path("results/results.json").read_bytes())


def test_a_subspace_loads_without_loss_and_gives_the_saved_effect(saved_results):
    subspace = cc.Subspace.load("results/subspaces/praise")
    saved_tensors = safetensors.numpy.load_file("results/subspaces/praise.safetensors")
    resaved_tensors = safetensors.numpy.load_file(subspace.save("resaved"))
    assert resaved_tensors.keys() == saved_tensors.keys()
    for name, values in saved_tensors.items():
        np.testing.assert_array_equal(resaved_tensors[name], values)
    summary = dict(walk_dotted_keys(subspace.summary()))
    for key, value in walk_dotted_keys(saved_results["concepts"]["praise"]):
        assert isinstance(value, dict | list) or summary[key] == value
    assert [finding.kind for finding in subspace.findings].count("interchange") == 1
    data = pd.read_csv("data.csv")
    activations = cc.Encoder("model", [0], "last").encode(data["text"])
    effect = cc.estimate_effect(
        data["outcome"], activations, subspace, texts=data["text"], allow_rejected=True
    )
    expected = saved_results["effects"]["praise"]["per_edit"]
    assert effect.per_edit.model_dump() == pytest.approx(expected, rel=1e-3, abs=1e-6)


def test_a_map_loads_and_generates_the_saved_texts(saved_results):
    steering_map = cc.SteeringMap.load("results/steering_map")
    prompts = pd.read_csv("texts.csv")["text"].tolist()
    generated = cc.generate_steered("model", steering_map, prompts, [2], max_new_tokens=4)
    rewrites = pd.read_csv("results/rewrites.csv").query("dose == 2")
    continuations = generated.query("dose == 2")["text"]
    for expected, continuation in zip(rewrites["text"], continuations, strict=True):
        assert continuation.strip() and expected.endswith(continuation.strip())


def test_an_archive_replicates_and_lists_what_it_did_not_record(saved_results):
    replication = cc.replicate("results/paper/replication.zip", files=".", progress=False)
    assert replication.agrees
    assert "effects.praise.per_edit" in set(replication.table()["finding"])
    assert "steering.praise.texts" in replication.not_compared


def test_a_rerun_replaces_the_saved_results_with_equal_ones(saved_results):
    results = cc.run_study("study.yaml", "results", ["paper=false"], progress=False)
    expected = saved_results["effects"]["praise"]["per_edit"]["estimate"]
    assert results.effect.per_edit.estimate == pytest.approx(expected, rel=1e-3)
    assert not Path("results/paper/replication.zip").exists()
