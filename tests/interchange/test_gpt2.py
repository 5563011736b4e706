"""Interchange recovers known mechanisms of GPT-2, through the API and from a study file."""

import json
from itertools import product

import pandas as pd
import pytest
import yaml
from interchange_tasks import UNEQUAL_NEGATIVE, UNEQUAL_POSITIVE
from tiny import build_model, build_tokenizer

import causalab_concepts as cc
from causalab_concepts.cli import main

pytestmark = pytest.mark.download

MODEL_NAME = "openai-community/gpt2"
HEADS = "attention_heads"
NOUNS = [
    "dog", "cat", "author", "pilot", "doctor", "farmer", "teacher", "student", "lawyer", "singer",
    "driver", "king", "boy", "girl", "bird",
]  # fmt: skip


def build_number_pairs(nouns, phrases=("near the car",)):
    """Return the singular and the plural text for each noun and prepositional phrase."""
    singular = [f"The {noun} {phrase}" for noun, phrase in product(nouns, phrases)]
    plural = [f"The {noun}s {phrase}" for noun, phrase in product(nouns, phrases)]
    return singular, plural


SINGULAR, PLURAL = build_number_pairs(NOUNS)
TWO_PHRASE_SINGULAR, TWO_PHRASE_PLURAL = build_number_pairs(
    [noun for noun in NOUNS if noun != "driver"], ("near the car", "by the door")
)


@pytest.fixture(scope="module")
def number_task():
    return cc.InterchangeTask(MODEL_NAME, SINGULAR, PLURAL, " is", " are")


@pytest.fixture(scope="module")
def number_subspace(number_task):
    return cc.fit_subspace(*number_task.activations([9]))


@pytest.fixture(scope="module")
def gpt2(number_task):
    return number_task.network


def test_one_axis_carries_grammatical_number(gpt2, number_subspace):
    singular, plural = build_number_pairs(["key", "nurse", "road", "guard"])
    held_out_task = cc.InterchangeTask(gpt2, singular, plural, " is", " are")
    result = cc.run_interchange(held_out_task, number_subspace)
    assert result.subspace.recovered > 0.6 * result.full.recovered > 0.3
    # For "key", half of the effect is in the complement.
    assert result.complement.recovered < result.subspace.recovered / 2
    assert abs(result.random.recovered) < 0.05
    assert result.finding.verdict == "clean"
    assert "Everything else" in result._repr_html_()


def test_validation_fails_for_a_random_subspace(number_task):
    random_subspace = cc.fit_subspace(*number_task.activations([9]), method="random")
    assert random_subspace.verdict == "none"
    assert "subspace recovers" in cc.cross_validate(number_task, random_subspace).finding.reason


def test_validation_fails_at_a_site_that_the_model_does_not_use(number_task):
    early_subspace = cc.fit_subspace(*number_task.activations([0]))
    assert "even the whole vector" in cc.cross_validate(number_task, early_subspace).finding.reason


def test_validation_fails_for_reversed_answers(gpt2, number_subspace):
    reversed_task = cc.InterchangeTask(gpt2, SINGULAR, PLURAL, " are", " is")
    result = cc.cross_validate(reversed_task, number_subspace)
    assert result.subspace.recovered is None
    assert number_subspace.with_findings(result.finding).reasons[0].startswith("Interchange failed")


def test_a_subspace_of_another_model_is_refused(number_subspace):
    tiny_task = cc.InterchangeTask(
        build_model("gpt2"), UNEQUAL_NEGATIVE, UNEQUAL_POSITIVE, tokenizer=build_tokenizer("gpt2")
    )
    with pytest.raises(cc.InputError, match="weights"):
        cc.run_interchange(tiny_task, number_subspace)


def test_compared_methods_recover_number_and_a_random_subspace_does_not(number_task):
    cells = cc.compare_methods(number_task, 9, options={"das": {"steps": 12}})
    recovered_by_method = {cell.method: cell.recovered for cell in cells}
    for method in ("minimal_pair_pca", "mean_difference", "das"):
        assert recovered_by_method[method] > 0.5
    assert abs(recovered_by_method["random"]) < 0.1
    assert "path" in cells.skipped["sae"]
    assert "mean_difference" in cells._repr_html_()


def test_name_mover_heads_are_identified(gpt2):
    first_names = ["Mary", "John", "Tom", "Anna", "Paul", "Kate", "Mark", "Lisa"]
    second_names = first_names[3:] + first_names[:3]
    negative = []
    positive = []
    for first_name, second_name in zip(first_names, second_names, strict=True):
        context = f"When {first_name} and {second_name} went to the store,"
        negative.append(f"{context} {second_name} gave a drink to")
        positive.append(f"{context} {first_name} gave a drink to")
    negative_answers = [f" {name}" for name in first_names]
    positive_answers = [f" {name}" for name in second_names]
    task = cc.InterchangeTask(gpt2, negative, positive, negative_answers, positive_answers)

    cells = cc.interchange_sweep(task, [9, 10], method="full", component=HEADS, head="each")
    sorted_cells = sorted(cells, key=lambda cell: -cell.recovered)
    assert sorted_cells[0].site == cc.Site(9, HEADS, 9)  # A name mover.
    assert sorted_cells[-1].site == cc.Site(10, HEADS, 7)  # A negative name mover.
    assert "<img" in cells._repr_html_()
    ranked = cc.rank_sites(task, [9, 10], "full", component=HEADS, head="each", confirm=2)
    assert ranked[0].site == cc.Site(9, HEADS, 9)
    name_movers = [cc.Site(9, HEADS, 9), cc.Site(9, HEADS, 6), cc.Site(10, HEADS, 0)]
    assert cc.swap_sites(task, name_movers).recovered > sorted_cells[0].recovered


@pytest.fixture(scope="module")
def two_phrase_task(gpt2):
    return cc.InterchangeTask(gpt2, TWO_PHRASE_SINGULAR, TWO_PHRASE_PLURAL, " is", " are")


def test_isolation_fails_when_the_second_concept_is_the_swapped_one(two_phrase_task):
    activations = two_phrase_task.activations([10])
    subspace = cc.fit_subspace(*activations, method="logistic_probe", splits=2)
    result = cc.run_interchange(two_phrase_task, subspace)
    assert result.subspace.accuracy > 0.9
    assert cc.isolation(result, subspace, two_phrase_task).isolation < 0.1


def test_subspaces_at_two_layers_recover_more_than_one(two_phrase_task):
    subspace = cc.fit_subspace(*two_phrase_task.activations([8, 9]), layers="each", splits=2)
    two_layer_result = cc.cross_validate(two_phrase_task, subspace)
    one_layer_result = cc.cross_validate(two_phrase_task, subspace.layers["8"])
    assert two_layer_result.also == [cc.Site(9)]
    assert one_layer_result.subspace.recovered < two_layer_result.subspace.recovered < 1


def run_study_file(study, directory):
    """Run `study` by the command, and return its parsed results.json and its report's HTML."""
    study_path = directory / "study.yaml"
    output_directory = directory / "out"
    study_path.write_text(yaml.safe_dump(study))
    assert main(["run", str(study_path), "--out", str(output_directory)]) == 0
    results = json.loads((output_directory / "results.json").read_text())
    return results, (output_directory / "report.html").read_text()


def test_a_study_validates_sweeps_and_compares_methods(tmp_path):
    pairs = pd.DataFrame({"negative": SINGULAR, "positive": PLURAL, "verb": "are"})
    pairs.to_csv(tmp_path / "pairs.csv")
    study = {
        "model": MODEL_NAME,
        "subspace": {"layers": [9], "pooling": "last"},
        "concepts": {"number": {"pairs": "pairs.csv"}},
        "interchange": {
            "negative_answer": " is",
            "positive_answer": {"column": "verb"},
            "sweep": {"layers": [0, 9], "positions": ["span", "last"]},
            "compare_methods": ["pca", "random"],
        },
    }
    results, report = run_study_file(study, tmp_path)
    interchange = results["interchange"]["number"]
    recovered = interchange["subspace"]["recovered"]
    assert recovered > 0.6
    assert abs(interchange["random"]["recovered"]) < 0.1
    recovered_by_site = {
        (cell["position"], cell["layer"]): cell["recovered"] for cell in interchange["sweep"]
    }
    assert recovered_by_site["span", 0] > recovered_by_site["span", 9]
    assert recovered_by_site["last", 9] == pytest.approx(recovered, abs=0.05)
    assert "Interchange passed" in " ".join(results["concepts"]["number"]["reasons"])
    assert "Does the model use" in report


def test_a_study_selects_the_causal_layer_and_preserves_a_second_concept(tmp_path):
    number_pairs = pd.DataFrame({"negative": TWO_PHRASE_SINGULAR, "positive": TWO_PHRASE_PLURAL})
    number_pairs.to_csv(tmp_path / "number.csv")
    noun_pairs = [("king", "queen"), ("boy", "girl"), ("man", "woman"), ("father", "mother")]
    gender_rows = [
        [f"The {noun} {verb} because" for noun in nouns]
        for nouns, verb in product(noun_pairs, ("left", "ran", "won"))
    ]
    pd.DataFrame(gender_rows, columns=["negative", "positive"]).to_csv(tmp_path / "gender.csv")
    study = {
        "model": MODEL_NAME,
        "concepts": {"number": {"pairs": "number.csv"}},
        "interchange": {
            "negative_answer": " is",
            "positive_answer": " are",
            "isolate": {"pairs": "gender.csv"},
            "isolate_answers": [" he", " she"],
        },
        "paper": False,
    }
    results, report = run_study_file(study, tmp_path)
    interchange = results["interchange"]["number"]
    assert results["layers"] in ([10], [11])
    assert 0.9 < interchange["subspace"]["recovered"] < 1.1
    assert interchange["isolation"]["isolation"] == interchange["isolation"]["baseline"] > 0.9
    vocabulary = pd.DataFrame(results["analyses"]["vocabulary"]["table"])
    assert " are" in set(vocabulary["promoted"])
    assert vocabulary["suppressed"].str.endswith("s").mean() > 0.8
    assert "Token by token" in report
