"""A value that could be a code for no answer is rejected until a setting explains it."""

import numpy as np
import pandas as pd
import pytest
from data_tables import (
    FIVE_POINTS,
    UNLISTED_NON_ANSWER,
    build_frame,
    build_untyped_frame,
    capture_error_message,
    parse_remedy,
    read_data,
    write_labelled_column,
)
from hypothesis import given
from hypothesis import strategies as st

import causalab_concepts as cc
from causalab_concepts.data.pairs import read_pairs
from causalab_concepts.data.pairs_spec import PairsSpec
from causalab_concepts.data.parsing.scales import find_off_scale_codes


@pytest.mark.parametrize(
    ("values", "code"),
    [([1, 2, 3, 4, 5], -99), ([1, 2, 3, 4, 5], 99), ([18, 40, 90], 999), ([0, 5e4, 2e5], -9999)],
)
def test_a_missing_value_code_must_be_declared(values, code):
    cells = [*values * 3, code]
    frame = build_untyped_frame(outcome=cells, age=cells).head(60)
    for settings in ({}, {"covariates": ["age"], "missing": {"outcome": [code]}}):
        with pytest.raises(cc.InputError, match=rf"data.missing: \[{code}\]"):
            read_data(frame, **settings)
    data = read_data(frame, missing=[code])
    assert set(data.outcome) == set(values)
    assert len(data.dropped["missing_outcome"]) == (frame["outcome"] == code).sum()
    assert code in read_data(frame, missing=[]).outcome.tolist()


@pytest.mark.parametrize("values", [[0, 45, 99], [-9, -3, 4], [-1, 0, 1], [0, 1]])
def test_ordinary_values_are_not_missing_value_codes(values):
    assert set(read_data(build_untyped_frame(outcome=values)).outcome) == set(values)


@pytest.mark.parametrize(
    ("scale", "labels", "code"),
    [
        (range(1, 6), FIVE_POINTS, 7),
        (range(1, 6), FIVE_POINTS, -1),
        (range(1, 6), {1: "txarra", 5: "ona"}, 9),
        (range(1, 6), {}, 6),
        (range(1, 6), {}, 0),
        (range(11), {0: "ezker", 10: "eskuin"}, 11),
        (range(11), {0: "ezker", 10: "eskuin"}, 88),
        (range(11), {0: "ezker", 10: "eskuin"}, -1),
        (range(-2, 3), dict(zip(range(-2, 3), "abcde", strict=True)), -8),
        (range(10, 51, 10), dict(zip(range(10, 51, 10), "abcde", strict=True)), 90),
        (range(18, 98), {}, 98),
    ],
)
def test_a_labelled_code_outside_the_scale_must_be_declared(tmp_path, scale, labels, code):
    path = write_labelled_column(tmp_path, [code, *scale], labels | {code: UNLISTED_NON_ANSWER})
    message = capture_error_message(path)
    assert f"survey.sav has 'ez dakit' in row 1, which would count as {code};" in message
    assert set(read_data(path, **parse_remedy(message, "missing")).outcome) == set(scale)
    assert set(read_data(path, **parse_remedy(message, "valid_values")).outcome) == {code, *scale}


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (range(1, 6), FIVE_POINTS),
        ([1, 5], FIVE_POINTS),
        ([1, 2.5, 3, 4, 5], FIVE_POINTS),
        (range(1, 6), FIVE_POINTS | {8: "a", 9: "b"}),
        (range(11), {0: "low", 10: "high"}),
        (range(11), {code: str(code) for code in range(1, 10)} | {0: "0 low", 10: "10 high"}),
        ([0, 6, 7, 8, 9, 10], {0: "low", 5: "middle", 10: "high"}),
        (range(1, 10), {1: "low", 9: "high"}),
        (range(-5, 6), {-5: "low", 5: "high"}),
        (range(101), {0: "cold", 50: "neutral", 100: "warm"}),
        ([-2, -1, 1, 2], dict(zip([-2, -1, 1, 2], "abcd", strict=True))),
        ([1, 2, 4, 5], dict(zip([1, 2, 4, 5], "abcd", strict=True))),
        ([5, 15, 30, 75], dict(zip([5, 15, 30, 75], "abcd", strict=True))),
        (range(5), {4: "4 or more"}),
        ([0, 1], {0: "control", 1: "treated"}),
        ([1, 2, 3], {1: "No", 2: "Sometimes", 3: "Yes"}),
    ],
)
def test_an_ordinary_scale_needs_no_setting(tmp_path, values, labels):
    assert set(read_data(write_labelled_column(tmp_path, values, labels)).outcome) == set(values)


@given(st.integers(0, 1), st.integers(3, 11), st.integers(2, 90), st.booleans())
def test_only_the_detached_code_is_off_the_scale(start, point_count, gap, labels_every_point):
    scale = np.arange(start, start + point_count, dtype=float)
    code = scale[-1] + gap
    anchors = scale if labels_every_point else scale[[0, -1]]
    labelled = np.r_[anchors, code]
    assert find_off_scale_codes(labelled, scale).size == 0
    assert find_off_scale_codes(labelled, np.r_[scale, code]).tolist() == [code]


def test_a_non_answer_that_adjoins_the_scale_is_found_by_its_words(tmp_path):
    path = write_labelled_column(tmp_path, range(1, 7), FIVE_POINTS | {6: "Weiß nicht"})
    settings = parse_remedy(capture_error_message(path), "missing")
    assert set(read_data(path, **settings).outcome) == set(FIVE_POINTS)


@pytest.mark.parametrize("role", ["outcome", "covariates", "moderators", "weights"])
@pytest.mark.parametrize("second_code", [-98, 999, 9])
def test_declaring_one_code_leaves_the_check_on_for_others(role, second_code):
    frame = build_frame(age=[1, 2, 3, 4, 5, second_code], other=[1, 2, -99])
    settings = {"outcome": "other", role: ["age"] if role == "covariates" else "age"}
    message = capture_error_message(frame, missing=[-99], **settings)
    assert f"'age' of the DataFrame has {second_code} in row 6" in message
    assert parse_remedy(message, "missing") == {"missing": {"age": [-99, second_code]}}
    data = read_data(frame, missing=[-99, second_code], **settings)
    assert {summary.column: summary.range for summary in data.column_summaries}["age"] == (1, 5)


def test_a_recurring_99_is_a_code_only_beyond_a_gap():
    spike = [99] * 10
    assert "has 99 in row" in capture_error_message(build_frame(outcome=[*range(18, 80), *spike]))
    assert read_data(build_frame(outcome=[*range(18, 99), *spike])).outcome.max() == 99


def test_one_value_can_be_missing_in_one_column_and_real_in_another():
    frame = build_frame(outcome=[1, 2, 99], age=[1, 2, 3, 99])
    data = read_data(frame, covariates=["age"], missing=[99], valid_values={"age": [99]})
    assert set(data.outcome) == {1, 2}
    assert set(data.covariates["age"]) == {1, 2, 3, 99}
    assert "in both" in capture_error_message(frame, missing=[99], valid_values=[99])


def test_declaring_a_code_leaves_na_missing():
    frame = build_frame(region=["EU", "NA"])
    assert "'NA' means no value" in capture_error_message(frame, cluster="region", missing=[-99])
    data = read_data(frame, cluster="region", missing=[-99], valid_values=["NA"])
    assert set(data.cluster["region"]) == {"eu", "na"}


def test_the_measures_of_pairs_are_checked_for_codes():
    frame = pd.DataFrame({"negative": list("abcd"), "positive": list("efgh")})
    frame["rating"] = [1, 2, -99, 3]
    with pytest.raises(cc.InputError, match="-99 in row 3") as error:
        read_pairs(PairsSpec(pairs=frame, score="rating"))
    for key, expected in (("missing", np.nan), ("valid_values", -99)):
        spec = PairsSpec(pairs=frame, score="rating", **parse_remedy(str(error.value), key))
        np.testing.assert_array_equal(read_pairs(spec).score, [1, 2, expected, 3])
    with pytest.raises(ValueError, match="`missing` needs a column"):
        PairsSpec(pairs=frame, missing=[-99])
