"""`steer_texts`, directly and through the command `steer`."""

import json
from functools import partial
from itertools import product

import pandas as pd
import pytest
import yaml
from steering_setup import NEGATIVE_TEXTS, POSITIVE_TEXTS, SteeringSetup
from tiny import sample_sentences

import causalab_concepts as cc
from causalab_concepts.cli import main


def write_steering_study(directory):
    setup = SteeringSetup("llama")
    setup.model.save_pretrained(directory / "model")
    setup.tokenizer.save_pretrained(directory / "model")
    pairs = pd.DataFrame({"negative": NEGATIVE_TEXTS, "positive": POSITIVE_TEXTS})
    pairs.to_csv(directory / "pairs.csv")
    pd.DataFrame({"text": ["=the cat", *sample_sentences(11, 3)]}).to_csv(directory / "texts.csv")
    study = {
        "model": "model",
        "subspace": {"layers": [1]},
        "concepts": {"praise": {"pairs": "pairs.csv"}},
        "steering": {"instruction": "again {text}", "max_new_tokens": 8},
    }
    (directory / "study.yaml").write_text(yaml.safe_dump(study))


@pytest.mark.slow
def test_the_steer_command_writes_rewrites_and_an_assignment(tmp_path):
    write_steering_study(tmp_path)
    output_directory = tmp_path / "out"

    def run_steer_command(*extra_arguments):
        arguments = ["steer", str(tmp_path / "study.yaml")]
        arguments += ["--out", str(output_directory)]
        arguments += ["--texts", str(tmp_path / "texts.csv")]
        assert main([*arguments, *extra_arguments]) == 0

    def read_assignment():
        return pd.read_csv(output_directory / "assignment.csv")

    run_steer_command("--doses", "-2", "2")
    rewrites = pd.read_csv(output_directory / "rewrites.csv")
    assert len(rewrites) == 36
    assert rewrites["original"][0] == "'=the cat"
    assert rewrites["failed"].str.contains("cut off").all()  # This model has no end token.
    assignment = read_assignment()
    assert assignment["dose"].value_counts().tolist() == [4, 4, 4]
    assert sorted(assignment["index"]) == list(range(12))

    run_steer_command("--doses", "-2", "2")
    assert read_assignment().equals(assignment)
    run_steer_command("seed=1", "--doses", "-2", "2")
    assert not read_assignment().equals(assignment)
    assert cc.SteeringMap.load(output_directory / "steering_map").layers == [1]

    run_steer_command("steering.map=gaussian_transport")
    summary = json.loads((output_directory / "results.json").read_text())["steering"]["praise"]
    for row in summary["doses"]:
        if summary["strongest_negative_dose"] <= row["dose"] <= summary["strongest_dose"]:
            assert row["fluent"]
    assert summary["doses"][0]["dose"] < 0 < summary["doses"][-1]["dose"]


@pytest.mark.download
def test_sentiment_rises_with_dose_in_gpt2(gpt2_network):
    topics = "film food hotel show book music service trip meal room game story"
    encoder = cc.Encoder(gpt2_network, [6])

    def encode_reviews(adjectives):
        word_pairs = product(topics.split(), adjectives)
        return encoder.encode([f"The {topic} was {word} and I" for topic, word in word_pairs])

    negative = encode_reviews(["awful", "boring", "terrible"])
    positive = encode_reviews(["great", "wonderful", "lovely"])
    subspace = cc.fit_subspace(negative, positive)
    classifier = cc.Scorer("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "positive")
    nouns = ["phone", "city", "class", "plan", "car", "song"]
    continue_prompts = partial(
        cc.steer_texts,
        gpt2_network,
        subspace,
        [f"I think this {noun} is" for noun in nouns],
        mode="continue",
        classifiers={"sentiment": classifier},
        max_new_tokens=10,
    )

    direct_response = continue_prompts([-2, 2, 40], steering_map="shift")
    table = direct_response.table().set_index("dose")
    assert table.loc[-2, "score_sentiment"] < 0 < table.loc[2, "score_sentiment"]
    assert table.loc[-2, "dose_realised"] < 0 < table.loc[2, "dose_realised"]
    assert not table.loc[40, "fluent"]
    assert "Dose realised" in direct_response._repr_html_()

    anchored_response = continue_prompts([-8, 0.01, 8])
    sentiment = anchored_response.table().set_index("dose")["score_sentiment"]
    assert sentiment[-8] < 0 < sentiment[8]
    assert (anchored_response.texts.query("dose == 0.01")["failed"] == "unchanged").all()
