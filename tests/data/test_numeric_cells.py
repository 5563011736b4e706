"""Decimal marks, digit grouping and units."""

import json

import pytest
from data_tables import (
    build_frame,
    build_untyped_frame,
    capture_error_message,
    read_data,
    write_file,
)

import causalab_concepts as cc


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234,5", "2"], [1234.5, 2]),
        (["1,234.5", "1,000,000"], [1234.5, 1e6]),
        (["1 234,5", "−2"], [1234.5, -2]),
        (["$5.50", "($2)"], [5.5, -2]),
        (["12%", "7.5 %"], [12, 7.5]),
        (["TRUE", "no"], [1, 0]),
        (["1E-3", "0.125"], [0.001, 0.125]),
    ],
)
def test_formatted_numbers_are_parsed(cells, expected, tmp_path):
    content = "text;outcome\n" + "".join(f"a;{cell}\n" for cell in cells)
    assert read_data(write_file(tmp_path / "a.csv", content)).outcome.tolist() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([0.45, 0.5, "55%"], "percentages"),
        (["$100", "¥10000"], "one unit"),
        (["$100", "-"], "zero or no answer"),
    ],
)
def test_mixed_units_are_rejected(cells, message, tmp_path):
    build_untyped_frame(outcome=cells).to_excel(tmp_path / "a.xlsx")
    with pytest.raises(cc.InputError, match=message):
        read_data(tmp_path / "a.xlsx")


def test_an_accounting_dash_is_zero(tmp_path):
    content = 'text,outcome\na," $1,200.50 "\nb, $-   \nc, -   \nd, $(3.00)\n'
    path = write_file(tmp_path / "a.csv", content)
    assert read_data(path).outcome.tolist() == [1200.5, 0, 0, -3]


def test_an_integer_that_overflows_a_float_is_rejected(tmp_path):
    path = write_file(tmp_path / "a.jsonl", json.dumps({"text": "a", "outcome": 10**400}))
    with pytest.raises(cc.InputError, match="infinite in row 1"):
        read_data(path)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_multi_select_answer_is_not_a_decimal(tmp_path, separator):
    answers = ["1", "1,3", "2", "2,4", "1,2"]
    path = tmp_path / "survey.csv"
    build_frame(media=answers).to_csv(path, sep=separator, index=False)
    assert "'1,3' in row 3, which could be a" in capture_error_message(path, outcome="media")
    for settings in ({}, {"decimal": ","}):
        assert "data.categorical" in capture_error_message(path, covariates=["media"], **settings)
    assert read_data(path, categorical=["media"]).covariates["media"][:5].tolist() == answers
    decimals = read_data(path, numeric=["media"], decimal=",").covariates["media"]
    assert decimals[:5].tolist() == [1, 1.3, 2, 2.4, 1.2]


@pytest.mark.parametrize("values", [[1, 1.5, 2.5, 3.5], [1.3, 2.2], [0.4, 1.2], [3.14, 2.75]])
def test_ordinary_decimal_commas_need_no_setting(tmp_path, values):
    path = tmp_path / "survey.tsv"
    build_frame(outcome=values).to_csv(path, sep="\t", decimal=",", index=False)
    assert set(read_data(path).outcome) == set(values)
