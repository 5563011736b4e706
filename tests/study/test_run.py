"""Whole studies, from their files to their output directories."""

import io
import json
import re
import shutil
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import yaml
from studies import MARKUP, run_study_command, write_planted_study
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.study.demo import TOPICS, demo_tables, sample_reply_pair


class CompletedRun(NamedTuple):
    study_path: Path
    results: dict
    stdout: str


@pytest.fixture(scope="module")
def default_run(tmp_path_factory, tiny_model_path):
    """A run of the planted study with default settings. Tests must not change its files."""
    study_path = write_planted_study(tmp_path_factory.mktemp("default-run"), tiny_model_path)
    with redirect_stdout(io.StringIO()) as stdout:
        status, results = run_study_command(study_path)
    assert status == 0
    return CompletedRun(study_path, results, stdout.getvalue())


@pytest.fixture
def completed_study(default_run, tmp_path):
    """The study file in a private copy of `default_run`, with its output directory."""
    directory = shutil.copytree(default_run.study_path.parent, tmp_path / "study")
    return directory / "study.yaml"


def get_per_edit_estimate(results):
    return results["effects"]["praise"]["per_edit"]


def test_the_default_settings_find_the_effect(default_run):
    results = default_run.results
    assert results["concepts"]["praise"]["verdict"] != "none"
    assert get_per_edit_estimate(results)["ci_low"] > 0.3
    assert results["config"]["subspace"]["method"] == "auto"


def test_dropped_and_truncated_rows_are_reported(default_run):
    inputs = default_run.results["inputs"]
    expected_observation_rows = {"missing_outcome": [2], "empty_text": [3], "truncated": [4]}
    expected_pair_rows = {"identical": [62], "identical_to_model": [63], "truncated": [63]}
    assert inputs["observations"]["rows"] == expected_observation_rows
    assert inputs["pairs"]["praise"]["rows"] == expected_pair_rows
    assert "missing outcome (row 2)" in " ".join(default_run.stdout.split())


def test_the_results_list_every_written_file(default_run):
    output_directory = default_run.study_path.parent / "out"
    paths = output_directory.rglob("*.*")
    file_names = {path.relative_to(output_directory).as_posix() for path in paths}
    uncached_names = {name for name in file_names if not name.startswith("cache/")}
    assert uncached_names == set(default_run.results["files"])


def test_the_saved_files_reproduce_the_activations_and_the_effect(default_run, tiny_model_path):
    results = default_run.results
    output_directory = default_run.study_path.parent / "out"
    observations = pd.read_csv(default_run.study_path.parent / "data.csv")[2:]
    assert results["config"]["model"]["name"] == tiny_model_path.name
    encoder = cc.Encoder(tiny_model_path, results["layers"])
    with pytest.warns(UserWarning, match="cut"):
        activations = encoder.encode(observations["text"])
    decomposition = safetensors.numpy.load_file(output_directory / "decomposition.safetensors")
    residual = np.load(output_directory / "residual.npy")
    reconstructed = decomposition["Z"] @ decomposition["U"].T + residual
    np.testing.assert_allclose(reconstructed, activations, atol=1e-5)

    subspace = cc.Subspace.load(output_directory / "subspaces" / "praise")
    effect = cc.estimate_effect(
        observations["y"], activations, subspace, cluster=observations["shop"]
    )
    expected = get_per_edit_estimate(results)
    assert effect.per_edit.estimate == pytest.approx(expected["estimate"], abs=expected["se"] / 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["subspace.layers=last", "subspace.normalize=true", "subspace.k_features=auto"],
        ["subspace.layers=[0,2]", "subspace.per_layer=true", "effect.min_overlap=0.001"],
        ["subspace.method=mean_difference", "effect.learner=lasso", "effect.repeats=1"],
        ["subspace.pooling=span", "data.span=word", "concepts.praise.group=null"],
    ],
)
def test_other_settings_find_the_effect_too(study, overrides):
    pairs_path = study.parent / "pairs.csv"
    usable_pairs = pd.read_csv(pairs_path)[:60]
    usable_pairs.to_csv(pairs_path, index=False)
    status, results = run_study_command(study, *overrides, "effect.min_overlap=0.001")
    assert status == 0
    assert get_per_edit_estimate(results)["ci_low"] > 0.2


def test_the_effect_ignores_row_order_and_the_layer_ignores_the_outcome(
    default_run, completed_study
):
    for file_name in ("data.csv", "pairs.csv"):
        path = completed_study.parent / file_name
        shuffled_table = pd.read_csv(path).sample(frac=1, random_state=0)
        shuffled_table.to_csv(path, index=False)
    _, shuffled_results = run_study_command(completed_study)
    expected = get_per_edit_estimate(default_run.results)
    assert get_per_edit_estimate(shuffled_results) == pytest.approx(expected)
    _, other_outcome_results = run_study_command(completed_study, "data.outcome=shop")
    assert other_outcome_results["layer_separation"] == shuffled_results["layer_separation"]


def test_a_placebo_stops_stage_two_and_leaves_no_earlier_effect(completed_study):
    output_directory = completed_study.parent / "out"
    user_file = output_directory / "notes.txt"
    user_file.write_text("mine")
    placebo_pairs = pd.DataFrame(
        {"negative": sample_sentences(60, 2), "positive": sample_sentences(60, 3)}
    )
    placebo_pairs.to_csv(completed_study.parent / "pairs.csv", index=False)
    status, results = run_study_command(completed_study)
    assert status == 3
    assert results["concepts"]["praise"]["verdict"] == "none"
    assert results["effects"] == {}
    assert "No effect was estimated" in (output_directory / "report.html").read_text()
    assert not (output_directory / "tables" / "effects.csv").exists()
    assert user_file.read_text() == "mine"

    status, results = run_study_command(completed_study, "effect.allow_rejected=true")
    assert status == 0
    assert results["effects"]["praise"]["exploratory"] is True


def test_the_users_text_is_escaped_in_every_output(study):
    concept = f"={MARKUP}$x^$/../[bold]"
    config = yaml.safe_load(study.read_text())
    config["title"] = MARKUP
    config["concepts"] = {concept: {"pairs": "pairs.csv"}}
    study.write_text(yaml.safe_dump(config))
    status, results = run_study_command(study)
    assert status == 0
    report = (study.parent / "out" / "report.html").read_text()
    assert "&lt;script&gt;" in report
    assert "<script" not in report
    assert not re.search(r'(src|href)="(?!data:)', report)
    effects_table = pd.read_csv(study.parent / "out" / "tables" / "effects.csv")
    assert effects_table["concept"][0] == f"'{concept}"
    assert not any(".." in file_name for file_name in results["files"])


def test_a_study_takes_dataframes_a_loaded_model_and_a_nuisance_model(study, tmp_path):
    build_model("gpt2").save_pretrained(tmp_path / "lm")
    build_tokenizer("gpt2").save_pretrained(tmp_path / "lm")
    config = {
        "concepts": {"praise": {"pairs": pd.read_csv(tmp_path / "pairs.csv")}},
        "data": {"path": pd.read_csv(tmp_path / "data.csv"), "outcome": "y"},
        "nuisance_models": {"perplexity": str(tmp_path / "lm")},
    }
    results = cc.run_study(config, model=build_model("bert"), tokenizer=build_tokenizer("bert"))
    subspace = results.subspaces["praise"]
    assert set(subspace.diagnostics.nuisances) == {"length", "perplexity"}
    assert str(results.effect.per_edit) in results._repr_html_()
    assert str(results.effect.per_sd) in results.effect._repr_html_()
    assert subspace.reasons[0] in subspace._repr_html_()


def test_the_best_layers_equal_those_layers_given_by_index(study):
    _, searched_results = run_study_command(study, "subspace.best_layers=2")
    separation = searched_results["layer_separation"]["praise"]
    layers_by_separation = sorted(separation, key=separation.get)
    best_layers = sorted(map(int, layers_by_separation[-2:]))
    assert searched_results["layers"] == best_layers
    _, explicit_results = run_study_command(study, f"subspace.layers={best_layers}")
    expected = get_per_edit_estimate(explicit_results)
    assert get_per_edit_estimate(searched_results) == pytest.approx(expected, rel=1e-3, abs=1e-9)


def simulate_office_panel():
    """Return the demo's replies from 8 offices over 10 weeks, with an effect of 1.

    Office 0 is always respectful from week 6. About 15% of the replies have a label. The second
    value is the change in rating for each of the demo's pairs.
    """
    rng = np.random.default_rng(1)
    rows = []
    for office, week, _ in np.ndindex(8, 10, 25):
        topic = rng.choice(list(TOPICS)[1:4])
        is_treated = office == 0 and week >= 6
        respect_probability = 1 if is_treated else TOPICS[topic].respect_probability * 0.6
        side_index = int(rng.random() < respect_probability)
        outcome = TOPICS[topic].base_satisfaction / 4 + side_index + rng.normal(scale=0.2)
        is_labelled = rng.random() < 0.15
        label = ["negative", "positive"][side_index] if is_labelled else ""
        text = sample_reply_pair(topic, rng)[side_index]
        rows.append((text, outcome, office, week, topic, label))
    observations = pd.DataFrame(
        rows, columns=["text", "outcome", "office", "week", "topic", "label"]
    )
    rating_changes = rng.normal(1, 0.2, 200)
    return observations, rating_changes


@pytest.mark.download
def test_every_analysis_recovers_the_planted_effect_from_text(tmp_path):
    observations, rating_changes = simulate_office_panel()
    pairs, _ = demo_tables()
    pairs["change"] = rating_changes
    control_pairs = pd.DataFrame(
        {
            "negative": pairs["negative"] + " Logged in March.",
            "positive": pairs["negative"] + " Logged in October.",
        }
    )
    config = {
        "model": "sentence-transformers/all-MiniLM-L6-v2",
        "subspace": {"layers": [3]},
        "concepts": {"respect": {"pairs": pairs, "outcome": "change"}},
        "data": {
            "path": observations,
            "subgroup": "topic",
            "fixed_effects": "week",
            "labels": {"respect": "label"},
        },
        "sensitivity": {
            "k_features": [2, 300],
            "layers": [1],
            "methods": ["mean_difference"],
            "learners": ["sklearn.linear_model.Ridge"],
            "negative_controls": {"month": {"pairs": control_pairs}},
            "confounding": 0.03,
            "matching": True,
            "transport": True,
        },
        "panel": {"unit": "office", "time": "week", "treated": 0, "start": 6, "aggregate": "mean"},
    }
    results = cc.run_study(config, tmp_path)
    analyses = results.analyses
    assert results.not_run == {}
    for key in ("subgroups", "labelled", "rated_pairs", "matching/respect", "transport/respect"):
        np.testing.assert_allclose(analyses[key].rows["estimate"], 1, atol=0.25, err_msg=key)
    for key in ("synthetic_control", "difference_in_differences"):
        assert analyses[key].per_edit == pytest.approx(1, abs=0.25)
    assert len(analyses["specifications"].rows) == 7
    assert "rank" in analyses["specifications"].details["refused"]["reason"][0]
    saved_results = json.loads((tmp_path / "results.json").read_text())
    assert set(saved_results["analyses"]) == set(analyses)
    assert (tmp_path / "tables" / "specifications.tex").exists()
    assert analyses["negative_controls"].figures["failed"] == []
