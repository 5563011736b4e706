"""The extra header rows and the previews of Qualtrics exports."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from data_tables import (
    QUALTRICS_COLUMNS,
    build_qualtrics_responses,
    build_survey,
    read_data,
    write_qualtrics_csv,
    write_rows,
)

import causalab_concepts as cc
from causalab_concepts.data.pairs import read_pairs
from causalab_concepts.data.pairs_spec import PairsSpec
from causalab_concepts.data.tables import read_table

QUESTIONS = ["Response ID", "Response Type", "Before", "After"]
TRANSLATED_QUESTIONS = ["Antwort-ID", "Antworttyp", "Vorher", "Nachher"]
IMPORT_IDS = [f'{{"ImportId":"{name}"}}' for name in ("_recordId", "status", "QID1", "QID2")]
LEGACY_HEADER = [["V1", "V7", "Q1", "Q2"], ["ResponseID", "Status", "Before", "After"]]
KEPT_STATUSES = [0, 4, 16, 32, 48, "IP Address", "Imported", "Offline", "EX"]
EXCLUDED_STATUSES = [1, 2, 8, 9, 12, 17, 40, "Survey Test", "Offline Survey Preview", "EX Spam"]


@pytest.mark.parametrize(
    ("name", "header_rows"),
    [
        ("a.csv", [QUALTRICS_COLUMNS, QUESTIONS, IMPORT_IDS]),
        ("a.csv", [QUALTRICS_COLUMNS, TRANSLATED_QUESTIONS, IMPORT_IDS]),
        ("a.csv", [["Kennung", "Typ", "Q1", "Q2"], TRANSLATED_QUESTIONS, IMPORT_IDS]),
        ("a.xlsx", [QUALTRICS_COLUMNS, TRANSLATED_QUESTIONS]),
        ("a.csv", LEGACY_HEADER),
        ("a.csv", [*LEGACY_HEADER, [cell.replace('"', "'") for cell in IMPORT_IDS]]),
        ("a.csv", [QUALTRICS_COLUMNS]),
    ],
)
def test_qualtrics_previews_are_dropped_and_listed(tmp_path, name, header_rows):
    responses = build_qualtrics_responses([*EXCLUDED_STATUSES, *KEPT_STATUSES])
    path = write_rows(tmp_path / name, [*header_rows, *responses])
    expected_texts = [row[2] for row in responses[len(EXCLUDED_STATUSES) :]]
    frame = pd.DataFrame([*header_rows[1:], *responses], columns=header_rows[0])
    frame.astype(str).to_parquet(tmp_path / "a.parquet")
    extra_row_count = len(header_rows) - 1
    for source, first_row in ((path, 2), (frame, 1), (tmp_path / "a.parquet", 1)):
        pairs = read_pairs(PairsSpec(pairs=source, negative="Q1", positive="Q2"))
        expected_rows = first_row + extra_row_count + np.arange(len(EXCLUDED_STATUSES))
        assert pairs.negative == expected_texts
        assert pairs.dropped["survey_preview"] == expected_rows.tolist()


def test_a_csv_has_three_header_rows_and_a_workbook_has_two(tmp_path):
    csv_path = tmp_path / "a.csv"
    workbook_path = tmp_path / "a.xlsx"
    write_qualtrics_csv(build_survey(40)[["text", "age"]], csv_path)
    pd.read_csv(csv_path, skiprows=[2]).to_excel(workbook_path, index=False)
    for path, preview_row in ((csv_path, 4), (workbook_path, 3)):
        data = read_data(path, outcome="age")
        assert len(data.texts) == 40
        assert data.dropped["survey_preview"] == [preview_row]


def test_a_status_column_outside_qualtrics_excludes_nothing():
    frame = pd.DataFrame({"ResponseId": [7, 8], "Status": [1, 2], "text": ["a", "b"]})
    assert read_table(frame, ["text"]).frame["text"].tolist() == ["a", "b"]


@pytest.mark.parametrize("first_row", [["NA", "a", "high"], ["manual", "a", 3]])
def test_a_first_response_without_its_id_is_not_a_header(first_row):
    frame = pd.DataFrame([first_row, ["R_1", "b", 4]], columns=["ResponseId", "text", "outcome"])
    assert read_table(frame, ["text"]).frame["text"].tolist() == ["a", "b"]


def test_translated_statuses_are_resolved_by_the_channel_or_rejected():
    frame = pd.DataFrame(
        build_qualtrics_responses(["Umfragevorschau", "IP-Adresse"]), columns=QUALTRICS_COLUMNS
    )
    with pytest.raises(cc.InputError, match="'umfragevorschau' in row 1"):
        read_table(frame, ["Q1"])
    for source in (
        frame.assign(DistributionChannel=["preview", "anonymous"]),
        frame.assign(Status=[1, 0]),
        frame.drop(index=0, columns="Status"),
    ):
        assert read_table(source, ["Q1"]).frame["Q1"].tolist() == ["bad 1"]


def test_an_spss_export_is_filtered_by_its_status_codes(tmp_path):
    frame = pd.DataFrame(build_qualtrics_responses([17, 0, 40]), columns=QUALTRICS_COLUMNS)
    labels = {"Status": {0: "IP-Adresse", 17: "Offline-Vorschau", 40: "EX-Müll"}}
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels=labels)
    assert read_table(tmp_path / "a.sav", ["Q1"]).previews == [1, 3]
