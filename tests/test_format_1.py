"""The files that release c5fb43e saved, in tests/format_1, load without loss."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
import transformers

import causalab_concepts as cc
from causalab_concepts.models.cache.shards import ActivationCache

SUBSPACE_PATH = "results/subspaces/praise"


@pytest.fixture
def saved_results(tmp_path, monkeypatch):
    """Change to a copy of the saved study, and return the content of its results.json."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "saved"))
    return json.loads(Path("results/results.json").read_bytes())


def test_a_subspace_loads_with_every_saved_value(saved_results):
    subspace = cc.Subspace.load(SUBSPACE_PATH)
    saved_tensors = safetensors.numpy.load_file(f"{SUBSPACE_PATH}.safetensors")
    for name, values in saved_tensors.items():
        np.testing.assert_array_equal(getattr(subspace, name), values)

    # The keys that format 1 lacks have their defaults.
    summary = subspace.summary()
    assert summary["diagnostics"].pop("wording") is None
    assert summary["diagnostics"].pop("unread") is None
    assert {finding.pop("kind") for finding in summary["findings"]} == {"diagnostic"}
    assert summary["source"].pop("sketch") is None
    assert summary["source"].pop("tokenizer") is None
    assert summary["source"].pop("projected") is False
    expected_summary = saved_results["concepts"]["praise"]
    assert {key: summary[key] for key in expected_summary} == expected_summary


def test_a_loaded_subspace_gives_the_saved_effect(saved_results):
    subspace = cc.Subspace.load(SUBSPACE_PATH)
    data = pd.read_csv("data.csv")
    activations = cc.Encoder("model", [0]).encode(data["text"])
    ridge_effect = cc.estimate_effect(
        data["outcome"], activations, subspace, texts=data["text"], learner="ridge", repeats=5
    )
    for key, expected in saved_results["effects"]["praise"]["per_edit"].items():
        assert getattr(ridge_effect.per_edit, key) == pytest.approx(expected, rel=1e-4, abs=1e-9)
    default_effect = cc.estimate_effect(data["outcome"], activations, subspace)
    assert 0.4 < default_effect.per_edit.ci_low < 1 < default_effect.per_edit.ci_high < 2
    assert "saved without its pairs" in default_effect.notes[-1]


def test_a_map_loads_and_steers(saved_results):
    steering_map = cc.SteeringMap.load("map")
    subspace = cc.Subspace.load(SUBSPACE_PATH)
    model = transformers.AutoModelForCausalLM.from_pretrained("model")
    axis = subspace.basis[:, 0]

    def compute_last_token_coordinate():
        output = model(torch.tensor([[4, 5, 6]]), output_hidden_states=True)
        return output.hidden_states[1][0, -1].detach().numpy() @ axis

    shifted_coordinate = compute_last_token_coordinate() + 2 * subspace.edit @ axis
    expected = (shifted_coordinate + subspace.midpoint() @ axis) / 2
    with cc.steer(model, steering_map):
        assert compute_last_token_coordinate() == pytest.approx(expected, abs=1e-4)


def test_a_rerun_reads_the_cache_and_preserves_the_earlier_files(saved_results, monkeypatch):
    saved_files = {name: Path("results", name).read_bytes() for name in saved_results["files"]}
    # The version of transformers is part of the cache key.
    if saved_results["versions"]["transformers"] == transformers.__version__:
        monkeypatch.delattr(ActivationCache, "write_shard")
    format_1_defaults = ["effect.learner=ridge", "subspace.method=minimal_pair_pca"]
    results = cc.run_study("study.yaml", "results", format_1_defaults)
    expected = saved_results["effects"]["praise"]["per_edit"]["estimate"]
    assert results.effect.per_edit.estimate == pytest.approx(expected, rel=1e-4)
    preserved_files = {name: Path("results/earlier-1", name).read_bytes() for name in saved_files}
    assert preserved_files == saved_files
