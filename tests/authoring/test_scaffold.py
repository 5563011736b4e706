"""The `init` command."""

import contextlib
import re

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import yaml
from data_tables import (
    AGREEMENT_SCALE,
    FIVE_POINTS,
    ROW_COUNT,
    UNLISTED_NON_ANSWER,
    build_frame,
    build_survey,
    read_data,
    write_survey_in_every_format,
)
from studies import run_study_command

from causalab_concepts.authoring.scaffold.study_yaml import build_study_yaml
from causalab_concepts.cli import main
from causalab_concepts.models import loading
from causalab_concepts.study.inputs import read_inputs
from causalab_concepts.study.study_file import load_study


@pytest.mark.slow
def test_init_writes_a_study_that_checks_and_runs(study, tiny_model_path, capsys, monkeypatch):
    directory = study.parent
    pairs_path = directory / "pairs_praise.csv"
    new_study = directory / "new.yaml"
    model_override = f"model.name={tiny_model_path}"
    pairs = pd.read_csv(directory / "pairs.csv").set_axis(["Curt: #1", "Kind"], axis=1)
    pairs.to_csv(pairs_path, sep=";", index=False)
    command = ["init", str(pairs_path), "--data", str(directory / "data.csv")]
    assert main([*command, "--out", str(study)]) == 2
    assert main([*command, "--out", str(new_study)]) == 0

    exit_status, results = run_study_command(new_study, model_override)
    assert exit_status == 0
    assert results["effects"]["praise"]["per_edit"]["ci_low"] > 0.3

    monkeypatch.delattr(loading, "load_weights")
    capsys.readouterr()
    assert main(["check", str(new_study), model_override]) == 0
    assert "598 usable" in capsys.readouterr().out
    assert main(["check", str(new_study), model_override, "subspace.layers=9"]) == 2


def test_init_leaves_an_ambiguous_outcome_to_the_user(study, capsys):
    frame = build_frame(index=range(ROW_COUNT), Finished=[1], impressions=[900, 800])
    data_path = study.parent / "survey.csv"
    frame.rename(columns={"outcome": "Q3"}).to_csv(data_path, index=False)
    pairs_path = study.parent / "pairs.csv"
    new_study = study.parent / "new.yaml"
    assert main(["init", str(pairs_path), "--data", str(data_path), "--out", str(new_study)]) == 0
    assert 'one of ["Q3", "Finished", "impressions"]' in capsys.readouterr().out
    assert main(["check", str(new_study)]) == 2
    assert "set `outcome`" in capsys.readouterr().err


def run_init_and_check(data_path, model_path):
    """Return the study that `init` writes for the pairs.csv beside `data_path`, once it checks."""
    pairs_path = data_path.parent / "pairs.csv"
    new_study = data_path.parent / "new.yaml"
    with contextlib.chdir(data_path.parent):
        assert main(["init", pairs_path.name, "--data", data_path.name, "--out", "new.yaml"]) == 0
        assert main(["check", "new.yaml", f"model.name={model_path}"]) == 0
    return yaml.safe_load(new_study.read_text())


@pytest.mark.parametrize("file_name", ["a.dta", "a.sav", "qualtrics.csv", "a.rds"])
def test_init_infers_the_missing_codes_and_levels_of_a_survey(study, tiny_model_path, file_name):
    write_survey_in_every_format(study.parent, build_survey())
    config = run_init_and_check(study.parent / file_name, tiny_model_path)
    assert config["data"]["missing"] == ["Don't know"]
    expected_levels = {"rating": AGREEMENT_SCALE}
    assert config["data"].get("levels", expected_levels) == expected_levels


def test_init_infers_trials_and_pools_long_texts(study, tiny_model_path):
    survey = build_survey()
    frame = pd.DataFrame(
        {
            "text": survey["text"] + " the cat" * 200,
            "test_id": np.arange(len(survey)) // 4,
            "clicks": survey["rating"],
            "impressions": survey["age"],
        }
    )
    data_path = study.parent / "tests.csv.gz"
    frame.to_csv(data_path, index=False)
    config = run_init_and_check(data_path, tiny_model_path)
    assert config["data"]["trials"] == "impressions"
    assert config["model"]["long_texts"] == "pool"


def test_init_comments_on_each_column_that_needs_a_setting(tmp_path):
    frame = build_frame(outcome=[1, 2, 3, 4, 5, 9], voted=[1, 2], media=["1", "1,3", "2,4"])
    labels = {"outcome": FIVE_POINTS | {9: UNLISTED_NON_ANSWER}, "voted": {1: "Bai", 2: "Ez"}}
    path = tmp_path / "survey.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels=labels)
    pairs_path = tmp_path / "pairs.csv"
    pairs_path.write_text("negative,positive\nbad,good\n")
    text = build_study_yaml([pairs_path], path, tmp_path)
    uncommented = re.sub("# (missing|levels|categorical):", r"\1:", text)
    settings = yaml.safe_load(uncommented)["data"]
    del settings["path"]
    data = read_data(path, moderators="voted", **settings)
    assert set(data.outcome) == set(FIVE_POINTS)
    assert set(data.moderators["voted"]) == {0, 1}
    assert set(data.covariates["media"]) == {"1", "1,3", "2,4"}


def test_init_reads_a_table_in_the_encoding_that_its_error_asks_for(tmp_path, capsys):
    stems = [f"Le café numéro {index} était vraiment" for index in range(12)]
    rows = [f"{stem} mauvais,{stem} très bon" for stem in stems]
    (tmp_path / "pairs.csv").write_text("\n".join(["negative,positive", *rows]), "cp1252")
    command = ["init", str(tmp_path / "pairs.csv"), "--out", str(tmp_path / "study.yaml")]
    assert main(command) == 2
    assert "`--encoding`" in capsys.readouterr().err
    assert main([*command, "--encoding", "nonsense"]) == 2
    assert main([*command, "--encoding", "cp1252"]) == 0
    pairs = read_inputs(load_study(tmp_path / "study.yaml")).pairs["pairs"]
    assert pairs.positive[0] == "Le café numéro 0 était vraiment très bon"
