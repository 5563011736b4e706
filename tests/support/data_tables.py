"""Small tables and survey files, for the tests of reading data."""

import csv
import re

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
import yaml
from tiny import sample_sentences

import causalab_concepts as cc
from causalab_concepts.data.observations import read_observations
from causalab_concepts.data.observations_spec import ObservationsSpec

ROW_COUNT = 120
FIVE_POINTS = dict(enumerate(["çok kötü", "kötü", "orta", "iyi", "çok iyi"], 1))
UNLISTED_NON_ANSWER = "ez dakit"  # Basque for "I don't know", which is in no word list
AGREEMENT_SCALE = [
    "Strongly disagree",
    "Disagree",
    "Neither agree nor disagree",
    "Agree",
    "Strongly agree",
]
REGIONS = ["south", "north", "west"]
SURVEY_VALUE_LABELS = {
    "rating": dict(enumerate(AGREEMENT_SCALE, 1)) | {8: "Don't know"},
    "region": dict(enumerate(REGIONS)),
}
QUALTRICS_COLUMNS = ["ResponseId", "Status", "Q1", "Q2"]


def read_data(source, **settings):
    return read_observations(ObservationsSpec(path=source, **settings))


def capture_error_message(source, **settings):
    """Return the message of the `InputError` that `read_data` must raise."""
    with pytest.raises(cc.InputError) as error:
        read_data(source, **settings)
    return str(error.value)


def parse_remedy(message, key):
    """Return the first setting `key` that `message` advises, as a user would paste it."""
    return yaml.safe_load(re.search(rf"`(?:data\.)?({key}: .*?)`", message)[1])


def build_frame(**columns):
    """Return `ROW_COUNT` distinct texts, beside columns that cycle through the given values."""
    columns = {"outcome": [1, 2, 3, 4, 5], **columns}
    cells = {name: (list(values) * ROW_COUNT)[:ROW_COUNT] for name, values in columns.items()}
    return pd.DataFrame({"text": [f"a longer text {row}" for row in range(ROW_COUNT)], **cells})


def build_untyped_frame(**columns):
    """Return the same with columns of Python objects, as a workbook's reader gives them."""
    return build_frame(**columns).astype(dict.fromkeys(["outcome", *columns], object))


def write_file(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_rows(path, rows):
    if path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    else:
        pd.DataFrame(rows).to_excel(path, header=False, index=False)
    return path


def write_labelled_column(directory, values, labels, column="outcome", suffix="sav"):
    path = directory / f"survey.{suffix}"
    write_frame = getattr(pyreadstat, f"write_{suffix}")
    write_frame(build_frame(**{column: values}), path, variable_value_labels={column: labels})
    return path


def build_qualtrics_responses(statuses):
    """Return a row of `QUALTRICS_COLUMNS` for each status."""
    return [
        [f"R_{index}", status, f"bad {index}", f"good {index}"]
        for index, status in enumerate(statuses)
    ]


def build_survey(row_count=300):
    """Return coded answers whose rating is 2 higher for a "good" text, and 8 in every 50th row."""
    rng = np.random.default_rng(0)
    is_good = rng.random(row_count) < 0.5
    ratings = 1 + 2 * is_good + rng.integers(3, size=row_count)
    is_non_answer = np.arange(row_count) % 50 == 7
    return pd.DataFrame(
        {
            "text": np.where(is_good, "good ", "bad ") + np.array(sample_sentences(row_count, 1)),
            "rating": np.where(is_non_answer, 8, ratings),
            "region": rng.integers(3, size=row_count),
            "age": rng.integers(18, 80, row_count),
        }
    )


def write_qualtrics_csv(frame, path):
    """Write three header rows, one preview, and then the rows of `frame`."""
    names = ["StartDate", "Status", "ResponseId", *frame]
    questions = [f"Your {column},\nplease?" for column in frame]
    rows = [
        names,
        ["Start Date", "Response Type", "Response ID", *questions],
        [f'{{"ImportId":"{name}"}}' for name in names],
        ["2024-03-01", "Survey Preview", "R_0", *frame.iloc[0]],
    ]
    for number, row in enumerate(frame.itertuples(index=False), 1):
        rows.append(["2024-03-02", "IP Address", f"R_{number}", *row])
    write_rows(path, rows)


def write_survey_in_every_format(directory, survey):
    """Write the result of `build_survey` as five programs would, and return the file names."""
    labelled = survey.copy()
    for column, labels in SURVEY_VALUE_LABELS.items():
        labelled[column] = survey[column].map(labels)
    labelled.to_csv(directory / "a.csv", index=False)
    pyreadstat.write_dta(survey, directory / "a.dta", variable_value_labels=SURVEY_VALUE_LABELS)
    pyreadstat.write_sav(survey, directory / "a.sav", variable_value_labels=SURVEY_VALUE_LABELS)
    write_qualtrics_csv(labelled, directory / "qualtrics.csv")
    factors = labelled.astype({"text": object, "rating": "category", "region": "category"})
    rdata.write_rds(directory / "a.rds", factors)
    return ["a.csv", "a.dta", "a.sav", "qualtrics.csv", "a.rds"]
