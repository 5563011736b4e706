"""One study gives the same numbers, analyses and report through every front end."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import yaml
from front_ends import (
    SITE,
    apply_overrides,
    run_hydra_analysis,
    run_script_step,
    run_study_config,
    save_subspace_cell,
)

import causalab_concepts as cc
from causalab_concepts.cli import main

pytestmark = pytest.mark.usefixtures("fronts")

COLUMN_ROLES = {"covariates": ["other"], "cluster": "shop", "subgroup": "half"}
ANALYSIS_SECTIONS = {
    "sensitivity": {"k_features": [2], "methods": ["mean_difference"], "matching": True},
    "panel": {"unit": "unit", "time": "week", "treated": 0, "start": 3, "aggregate": "mean"},
}
STAGE_TWO = apply_overrides(
    ANALYSIS_SECTIONS,
    {
        "data": {"path": "data.csv", "labels": {"praise": "label"}, **COLUMN_ROLES},
        "sensitivity.negative_controls.control": {"pairs": "colours.csv"},
    },
)
STUDY = {"concepts": {"praise": {"pairs": "pairs.csv"}}, **STAGE_TWO}
EMBEDDING_FILES = {
    "concepts.praise.embeddings": ["negative.npy", "positive.npy"],
    "data.embeddings": "acts.npy",
    "sensitivity.negative_controls.control.embeddings": [
        "control_negative.npy",
        "control_positive.npy",
    ],
}
EMBEDDINGS_STUDY = {
    "concepts": {"praise": {"pairs": "pairs.csv", "embeddings": ["negative.npy", "positive.npy"]}},
    "data": {"path": "data.csv", "embeddings": "acts.npy"},
}


def iterate_floats(node):
    if isinstance(node, float):
        yield node
    elif isinstance(node, dict):
        yield from iterate_floats(list(node.values()))
    elif isinstance(node, list):
        for child in node:
            yield from iterate_floats(child)


def read_results(directory):
    """Return results.json, with the script steps' concept renamed to that of the study."""
    text = (directory / "results.json").read_text()
    return json.loads(text.replace('"concept"', '"praise"').replace("/concept", "/praise"))


def list_stage_two_floats(results):
    sections = [results[key] for key in ("effects", "stage2", "domain_shift", "analyses")]
    return list(iterate_floats(sections))


def count_report_headings(directory):
    """Count the headings, except the one that needs a model's tokens."""
    headings = re.findall("<h[23]>(.*?)<", (directory / "report.html").read_text())
    headings = [re.sub("concept|praise", "", heading) for heading in headings]
    return len(headings) - headings.count("Token by token")


def build_step_inputs():
    pairs = pd.read_csv("pairs.csv")
    harvests = ["negative", "positive", "acts", "control_negative", "control_positive"]
    data = {"text": "text", "outcome": "outcome", "labels": {"concept": "label"}, **COLUMN_ROLES}
    return {
        **{name: f"{name}.safetensors" for name in harvests},
        **ANALYSIS_SECTIONS,
        "texts": [pairs["negative"].tolist(), pairs["positive"].tolist()],
        "control_texts": pd.read_csv("colours.csv").T.to_numpy().tolist(),
        "outcome": "rows.json",
        "data": data,
    }


def estimate_with_python_api():
    pairs = pd.read_csv("pairs.csv")
    data = pd.read_csv("data.csv")
    encode = cc.Encoder("lm", **SITE).encode
    return cc.estimate_effect(
        data["outcome"],
        encode(data["text"]),
        cc.fit_subspace(encode(pairs["negative"]), encode(pairs["positive"])),
        data[["other"]],
        cluster=data["shop"].astype(str),
        texts=data["text"],
        labels={"concept": data["label"].astype(float)},
    )


def run_embeddings_study(overrides):
    return cc.run_study(apply_overrides(EMBEDDINGS_STUDY, overrides), progress=False)


@pytest.mark.slow
def test_one_study_gives_the_same_numbers_in_every_front_end(fronts, tmp_path):
    study = STUDY | {"model": "lm", "subspace": SITE}
    (fronts / "study.yaml").write_text(yaml.safe_dump(study))
    assert main(["run", "study.yaml", "--out", str(tmp_path / "file")]) == 0
    expected = read_results(tmp_path / "file")
    expected_floats = list_stage_two_floats(expected)
    assert len(expected["analyses"]) == 8

    save_subspace_cell(tmp_path)
    for directory in (
        run_study_config(study, tmp_path / "python"),
        run_study_config(apply_overrides(STUDY, EMBEDDING_FILES), tmp_path / "embeddings"),
        run_hydra_analysis("concept_dml", tmp_path, STAGE_TWO, tmp_path / "hydra"),
        run_script_step("dml", build_step_inputs(), tmp_path / "step"),
    ):
        results = read_results(directory)
        assert list(results["analyses"]) == list(expected["analyses"]), directory
        assert count_report_headings(directory) == count_report_headings(tmp_path / "file")
        floats = list_stage_two_floats(results)
        assert floats == pytest.approx(expected_floats, rel=1e-3, abs=1e-5), directory

    per_edit = list(dict(estimate_with_python_api().per_edit).values())
    assert per_edit[:4] == pytest.approx(expected_floats[:4], rel=1e-3)


def test_every_embeddings_format_gives_the_same_effect(tmp_path):
    values = np.load("acts.npy")
    texts = pd.read_csv("data.csv")["text"]
    np.save(tmp_path / "fortran.npy", np.asfortranarray(values, np.float64))
    safetensors.torch.save_file({"x": torch.tensor(values)}, tmp_path / "tensor.safetensors")
    pd.DataFrame(values).add_prefix("d").to_parquet(tmp_path / "wide.parquet")
    keyed = pd.DataFrame({"id": range(len(texts)), "Text": texts, "embedding": list(values)})
    keyed.sample(frac=1, random_state=0).to_parquet(tmp_path / "shuffled.parquet")
    expected = cc.run_study(EMBEDDINGS_STUDY).effect.per_edit.estimate
    for name in ("fortran.npy", "tensor.safetensors", "wide.parquet", "shuffled.parquet"):
        effect = run_embeddings_study({"data.embeddings": tmp_path / name}).effect
        assert effect.per_edit.estimate == expected, name


def test_embeddings_stay_aligned_when_rows_are_dropped():
    data = pd.read_csv("data.csv")
    data.loc[[0, 7], "outcome"] = np.nan
    data.loc[3, "text"] = ""
    effect = run_embeddings_study({"data.path": data}).effect
    np.testing.assert_array_equal(effect.activations, np.delete(np.load("acts.npy"), [0, 3, 7], 0))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda values: values[1:], "239 rows, and its table has 240"),
        (lambda values: values[:, 1:], "31 dimensions"),
        (lambda values: values[:, 0], "one row of numbers"),
        (lambda values: np.where(np.arange(240)[:, None] == 5, np.nan, values), "missing value"),
        (lambda values: values.astype(object), "Cannot read"),
    ],
)
def test_invalid_embeddings_are_refused(tmp_path, corrupt, message):
    np.save(tmp_path / "bad.npy", corrupt(np.load("acts.npy")))
    with pytest.raises(cc.InputError, match=message):
        run_embeddings_study({"data.embeddings": tmp_path / "bad.npy"})


def test_a_duplicate_text_reveals_misordered_embeddings():
    data = pd.read_csv("data.csv")
    data.loc[9, "text"] = data.loc[4, "text"]
    with pytest.raises(cc.InputError, match="two different vectors"):
        run_embeddings_study({"data.path": data})


@pytest.mark.parametrize("name", ["concept_dml", "concept_interchange", "concept_steering"])
def test_a_rejected_subspace_stops_each_analysis_with_its_report(tmp_path, name):
    save_subspace_cell(tmp_path, rejected=True)
    with pytest.raises(cc.NoSubspaceError):
        run_hydra_analysis(name, tmp_path, {}, tmp_path / "out")
    assert "found no subspace" in (tmp_path / "out/ours/praise/report.html").read_text()
