"""Steering a tiny language model along paths, through the API and from a study."""

import json

import numpy as np
import pytest
from reference_hooks import run_with_layer_hook
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc

VALUES = ["old", "new", "red", "blue", "big"]
ANSWERS = [f" {value}" for value in VALUES]
TEMPLATES = [f"{stem} {{}}" for stem in sample_sentences(14)]


def test_path_probabilities_equal_those_under_the_routes_steering_map():
    model = build_model("gpt2")
    tokenizer = build_tokenizer("gpt2")
    table = cc.fill_templates(TEMPLATES, VALUES)
    activations = cc.Encoder(model, [1], "last", tokenizer=tokenizer).encode(table["text"])
    manifold = cc.fit_manifold(activations, table["value"], order=VALUES)
    path_experiment = cc.PathExperiment(
        model, manifold, table["text"], ANSWERS, tokenizer=tokenizer
    )
    route = path_experiment.route("old", "blue", 5)

    def steer_last_token(hidden_states):
        hidden_states[-1] = route.at(0.5)(hidden_states[-1])
        return hidden_states

    first_prompt = path_experiment.experiment.prompts[0]
    logits = run_with_layer_hook(model, first_prompt.ids, 1, steer_last_token).logits[-1]
    expected = logits.softmax(0)[tokenizer.convert_tokens_to_ids(VALUES)]
    midpoint_probabilities = path_experiment.probabilities(route.z)[2]
    np.testing.assert_allclose(midpoint_probabilities[0, :-1], expected, atol=1e-5)


@pytest.mark.slow
def test_a_study_scores_paths_estimates_the_effect_and_steers(tmp_path):
    rng = np.random.default_rng(0)
    table = cc.fill_templates([f"{stem} {{}}" for stem in sample_sentences(120, 2)], VALUES)
    table["outcome"] = table["value"].map(VALUES.index) * 0.5 + 0.1 * rng.normal(size=len(table))
    config = {
        "subspace": {
            "layers": [0],
            "pooling": "last",
            "k_features": 4,
            "method": "mean_difference",
        },
        "concepts": {"kind": {"templates": TEMPLATES, "values": VALUES}},
        "data": {"path": table},
        "manifold": {
            "answers": ANSWERS,
            "geometries": ["linear", "spline", "density", "pullback"],
            "endpoints": [["old", "new"], ["old", "blue"]],
            "steps": 7,
        },
        "steering": {
            "texts": table[:6],
            "mode": "continue",
            "max_new_tokens": 3,
            "doses": [0.5, 1],
            "path": {"start": "old", "end": "big"},
        },
    }
    results = cc.run_study(
        config, tmp_path, model=build_model("gpt2"), tokenizer=build_tokenizer("gpt2")
    )
    analyses = json.loads((tmp_path / "results.json").read_text())["analyses"]
    assert [row["values_between"] for row in analyses["paths"]["table"]] == [0] * 4 + [2] * 4
    assert analyses["manifold_effect"]["theta"] == pytest.approx([0.5], abs=0.1)
    assert len(results.steering["kind"].texts) == 18
    assert "Paths between" in (tmp_path / "report.html").read_text()


def test_the_scores_of_a_surface_do_not_depend_on_the_order_of_its_values():
    model = build_model("gpt2")
    tokenizer = build_tokenizer("gpt2")
    words = ["old", "new", "red", "blue", "big", "small"]
    point_by_word = {word: divmod(index, 3) for index, word in enumerate(words)}
    table = cc.fill_templates(TEMPLATES, words)
    activations = cc.Encoder(model, [1], "last", tokenizer=tokenizer).encode(table["text"])
    labels = [point_by_word[word] for word in table["value"]]
    endpoints = [((0, 0), (1, 2)), ((0, 1), (1, 0)), ((0, 2), (1, 1))]

    def score_paths(ordered_words):
        order = [point_by_word[word] for word in ordered_words]
        manifold = cc.fit_manifold(activations, labels, order=order)
        answers = [f" {word}" for word in ordered_words]
        experiment = cc.PathExperiment(model, manifold, table["text"], answers, tokenizer=tokenizer)
        return experiment.evaluate(endpoints, ["spline"], 5)

    expected = score_paths(words)
    permuted = score_paths(["blue", "old", "small", "red", "big", "new"])
    assert permuted.figures == pytest.approx(expected.figures, rel=1e-3)
    np.testing.assert_allclose(
        permuted.table()["length_ratio"], expected.table()["length_ratio"], rtol=1e-3
    )
