"""The `check` command."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from data_tables import build_frame
from studies import run_study_command

from causalab_concepts.cli import main


def test_check_and_the_report_summarize_columns_without_paths_or_escape_codes(study, capsys):
    title = json.dumps("\x1b[2Jhello")
    overrides = ["data.categorical=[shop]", f"title={title}"]
    assert main(["check", str(study), *overrides]) == 0
    exit_status, results = run_study_command(study, *overrides)
    assert exit_status == 0
    assert results["columns"]["Observations"][0]["missing"] == 1

    terminal_output = capsys.readouterr().out
    report_html = (study.parent / "out" / "report.html").read_text()
    for text in (terminal_output, report_html):
        assert "shop (covariate): 50 labels" in text
        assert re.search(r"y \(outcome\): numbers from -[01]\.", text)
    assert "[2Jhello" in terminal_output
    assert "\x1b" not in terminal_output
    assert str(study.parents[1]) not in report_html


@pytest.mark.slow
def test_check_rejects_too_many_covariates(study, capsys):
    row_count = 60
    covariates = pd.DataFrame(np.random.default_rng(0).random((row_count, 1001))).add_prefix("x")
    frame = build_frame(y=[1, 2], shop=range(row_count)).head(row_count)
    pd.concat([frame, covariates], axis=1).to_csv(study.parent / "data.csv")
    assert main(["check", str(study), f"data.covariates={list(covariates)}"]) == 2
    assert "more than 1000 columns" in capsys.readouterr().err
