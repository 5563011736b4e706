"""Every format gives the same observations, and each error names its cause."""

import csv
import subprocess
import sys
from functools import partial

import pandas as pd
import pytest
from data_tables import read_data, write_file

import causalab_concepts as cc

REVIEWS = pd.DataFrame(
    {
        "text": ['She said "no", twice; then left.', "NA", "Two\nlines | café", "007"],
        "stars": [1.5, 2.0, -3.25, 1200.0],
        "region": ["north", "south", "north", "east"],
    }
)


def write_below_title(path):
    path.write_text("Survey, wave 2\n\n" + REVIEWS.to_csv(index=False) + ",,\n\n")


def write_on_second_sheet(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="About")
        REVIEWS.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)


def write_with_upper_case_header(path):
    REVIEWS.rename(columns=lambda column: f" {column.upper()}").to_csv(path, sep="|")


def write_with_unnormalized_labels(path):
    REVIEWS.assign(region=["North", "ＳOUTH. ", "north", "east"]).to_csv(path)


def assert_reads_as_reviews(source):
    data = read_data(source, outcome="stars", covariates=["region"])
    assert data.texts == REVIEWS["text"].tolist()
    assert data.outcome.tolist() == REVIEWS["stars"].tolist()
    assert data.covariates["region"].tolist() == REVIEWS["region"].tolist()


@pytest.mark.parametrize(
    ("file_name", "write_reviews"),
    [
        ("a.csv", partial(REVIEWS.to_csv, index=False)),
        ("a.CSV", partial(REVIEWS.to_csv, encoding="utf-8-sig", lineterminator="\r\n")),
        ("a.csv", partial(REVIEWS.to_csv, sep=";", decimal=",", index=False)),
        ("a.csv", write_with_upper_case_header),
        ("a.csv", write_with_unnormalized_labels),
        ("a.csv", write_below_title),
        ("a.tsv", partial(REVIEWS.to_csv, sep="\t", quoting=csv.QUOTE_ALL)),
        ("a.xlsx", write_on_second_sheet),
        ("a.parquet", REVIEWS.to_parquet),
        ("a.jsonl", partial(REVIEWS.to_json, orient="records", lines=True)),
    ],
)
def test_every_format_gives_the_same_table(file_name, write_reviews, tmp_path):
    write_reviews(tmp_path / file_name)
    assert_reads_as_reviews(tmp_path / file_name)


def test_a_data_frame_gives_the_same_table():
    assert_reads_as_reviews(REVIEWS)


def test_dropped_rows_are_listed_by_reason(tmp_path):
    path = write_file(tmp_path / "a.csv", "text,outcome\na,1\n ,2\n\nb,NA\nc,\nd,5\nTotal,8\n")
    data = read_data(path)
    assert data.dropped == {"empty_text": [3], "missing_outcome": [5, 6], "total_row": [8]}
    assert data.rows.tolist() == [2, 7]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("text,star\na,1\n", {}, "no column 'stars'. Did you mean 'star'"),
        ("text,stars\na,1\nb,good\n", {}, "row 3 has 'good'"),
        ("text;stars\na;1,234\n", {}, "fraction or thousands"),
        ("text,stars\na,inf\n", {}, "row 2"),
        ("text,stars\nyes, really,1\n", {}, "Row 2 .* 3 cells"),
        ('text,stars\na,1\n"open,2\nb,3\n', {}, "quotation mark .* Row 3"),
        ("text,stars,stars\na,1,2\n", {}, "2 columns named"),
        ("text,stars\ncafé,1\n".encode("cp1252"), {}, "encoding"),
        ("text,stars\na,1\n".encode("utf-16-le"), {}, "encoding"),
        ("", {}, "empty"),
        ("text,stars,id\na,1,\n", {"cluster": "id"}, "empty in row 2"),
        ("text,stars,w\na,1,-1\n", {"weights": "w"}, "negative"),
        ("text,stars,age\na,1,3\nb,1,4\nc,1,old\n", {"covariates": ["age"]}, "categorical"),
    ],
)
def test_the_error_for_an_invalid_table_names_its_cause(content, settings, message, tmp_path):
    path = write_file(tmp_path / "table.csv", content)
    with pytest.raises(cc.InputError, match=message):
        read_data(path, outcome="stars", **settings)


def test_file_options_resolve_the_encoding_and_the_decimal_mark(tmp_path):
    path = write_file(tmp_path / "a.csv", "text;outcome\ncafé;1,234\n".encode("cp1252"))
    data = read_data(path, encoding="cp1252", decimal=",")
    assert data.texts == ["café"]
    assert data.outcome.tolist() == [1.234]


def test_reading_a_csv_imports_no_parser_of_another_format(tmp_path):
    path = write_file(tmp_path / "a.csv", "text,outcome\na,1\n")
    script = (
        "import pathlib, sys\n"
        "from causalab_concepts.data.tables import read_table\n"
        "read_table(pathlib.Path(sys.argv[1]), [])\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert "pandas" in modules
    assert {"openpyxl", "pyreadstat", "rdata", "python_calamine"}.isdisjoint(modules)
