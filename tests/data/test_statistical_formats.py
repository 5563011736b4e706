"""Files of Stata, SPSS and R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import yaml
from data_tables import (
    AGREEMENT_SCALE,
    build_survey,
    read_data,
    write_file,
    write_survey_in_every_format,
)
from studies import run_study_command

import causalab_concepts as cc


@pytest.mark.slow
def test_one_study_gives_identical_results_from_every_format(study):
    config = yaml.safe_load(study.read_text())
    config["data"] = {
        "outcome": "rating",
        "covariates": ["region", "age"],
        "missing": ["Don't know"],
    }
    effects_by_file = {}
    for file_name in write_survey_in_every_format(study.parent, build_survey()):
        has_value_labels = file_name.endswith(("dta", "sav"))
        config["data"]["path"] = file_name
        config["data"]["levels"] = {} if has_value_labels else {"rating": AGREEMENT_SCALE}
        study.write_text(yaml.safe_dump(config))
        exit_status, results = run_study_command(study)
        assert exit_status == 0
        assert results["stage2"]["rows"] == 294
        effects_by_file[file_name] = results["effects"]
    csv_effects = effects_by_file["a.csv"]
    assert all(effects == csv_effects for effects in effects_by_file.values())
    assert csv_effects["praise"]["per_edit"]["estimate"] == pytest.approx(2, abs=0.4)


def test_spss_user_missing_values_are_missing_and_yes_is_one(tmp_path):
    frame = pd.DataFrame(
        {"text": ["é" * 900, "b", "c", "d"], "outcome": [1, 2, 7, 1], "trust": [1, 4, 7, 2]}
    )
    labels = {"outcome": {1: "Yes", 2: "No"}, "trust": {1: "None", 7: "Complete"}}
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges={"outcome": [7]})
    data = read_data(path, covariates=["trust"])
    assert data.texts[0] == "é" * 900
    assert data.outcome.tolist() == [1, 0, 1]
    assert data.covariates["trust"].tolist() == [1, 4, 2]


def test_a_workspace_written_by_r_keeps_its_factors_labels_and_dates():
    """`exports/make.R` wrote the file."""
    path = Path(__file__).parent / "exports" / "survey.RData"
    with pytest.raises(cc.InputError, match=r"Choose a data frame.*answers"):
        read_data(path)
    data = read_data(
        path, sheet="answers", outcome=["ordered", "labelled"], covariates=["kind", "day"]
    )
    assert data.texts == ["café one", "two", "three"]
    np.testing.assert_array_equal(data.outcomes, [[1, 2], [3, 1], [2, np.nan]])
    assert data.covariates["kind"].tolist() == ["x", "y", "x"]
    assert data.covariates["day"].iloc[1].startswith("2024-03-02")


@pytest.mark.parametrize("suffix", ["dta", "sav", "rds"])
def test_a_csv_with_the_suffix_of_another_format_is_rejected(tmp_path, suffix):
    path = write_file(tmp_path / f"a.{suffix}", "text,outcome\na,1\n")
    with pytest.raises(cc.InputError, match="Cannot read"):
        read_data(path)
