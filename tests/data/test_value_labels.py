"""Value labels and `levels` give each answer its intended number."""

import pandas as pd
import pytest
from data_tables import (
    AGREEMENT_SCALE,
    REGIONS,
    UNLISTED_NON_ANSWER,
    build_survey,
    capture_error_message,
    parse_remedy,
    read_data,
    write_labelled_column,
    write_survey_in_every_format,
)

import causalab_concepts as cc


@pytest.mark.parametrize("suffix", ["sav", "dta"])
@pytest.mark.parametrize(
    ("yes_code", "no_code", "yes", "no"),
    [
        (1, 2, "Yes", "No"),
        (2, 1, "Yes", "No"),
        (0, 1, "Ja", "Nein"),
        (1, 2, "是", "否"),
        (1, 2, "EVET", "HAYIR"),
        (1, 5, "1. Yes, I voted", "5. No, I did not"),
    ],
)
def test_yes_is_one_whatever_the_codes(tmp_path, suffix, yes_code, no_code, yes, no):
    labels = {yes_code: yes, no_code: no, 8: UNLISTED_NON_ANSWER}
    path = write_labelled_column(tmp_path, [yes_code, no_code, no_code], labels, suffix=suffix)
    data = read_data(path)
    assert data.outcome[:3].tolist() == [1, 0, 0]
    assert data.column_summaries[0].ends == (no, yes)


def test_a_third_answer_beside_yes_and_no_must_be_declared(tmp_path):
    path = write_labelled_column(tmp_path, [1, 2, 3], {1: "Oui", 2: "Non", 3: "Peut-être"})
    message = capture_error_message(path)
    assert "'Peut-être' in row 3" in message
    for settings in (parse_remedy(message, "missing"), {"missing": [3]}):
        assert read_data(path, **settings).outcome[:4].tolist() == [1, 0, 1, 0]
    for settings in (parse_remedy(message, "valid_values"), {"missing": []}):
        assert "data.levels" in capture_error_message(path, **settings)
    levels = {"outcome": ["Non", "Peut-être", "Oui"]}
    assert read_data(path, levels=levels).outcome[:3].tolist() == [3, 1, 2]


def test_two_unknown_labels_need_an_order_only_where_it_sets_a_sign(tmp_path):
    path = write_labelled_column(
        tmp_path, [1, 2], {1: "Bai", 2: "Ez", 9: UNLISTED_NON_ANSWER}, "voted"
    )
    levels = {"voted": ["Ez", "Bai"]}
    for role in ("outcome", "moderators"):
        assert "'Bai' in row 1, 'Ez' in row 2" in capture_error_message(path, **{role: "voted"})
    assert read_data(path, outcome="voted", levels=levels).outcome[:2].tolist() == [1, 0]
    assert read_data(path, covariates=["voted"]).covariates["voted"][:2].tolist() == ["bai", "ez"]


def test_levels_override_the_meaning_of_yes(tmp_path):
    path = write_labelled_column(tmp_path, [1, 2], {1: "Yes", 2: "No"})
    assert read_data(path, levels={"outcome": ["Yes", "No"]}).outcome[:2].tolist() == [0, 1]


def test_numerals_as_labels_keep_their_value_beside_a_non_answer(tmp_path):
    labels = {1: "0", 2: "5", 3: "10", 4: UNLISTED_NON_ANSWER}
    path = write_labelled_column(tmp_path, [1, 2, 3, 4], labels)
    settings = parse_remedy(capture_error_message(path), "missing")
    assert read_data(path, **settings).outcome[:4].tolist() == [0, 5, 10, 0]


@pytest.mark.parametrize("file_name", ["a.dta", "a.sav"])
def test_a_labelled_non_answer_is_never_a_point_on_the_scale(tmp_path, file_name):
    survey = build_survey(60)
    write_survey_in_every_format(tmp_path, survey)
    path = tmp_path / file_name
    with pytest.raises(cc.InputError, match=r"Don't know.* in row 8, which would count as 8"):
        read_data(path, outcome="rating")
    expected_ratings = survey["rating"][survey["rating"] < 8]
    for code in (8, "don't know"):
        data = read_data(path, outcome="rating", missing=[code], subgroup="region")
        assert data.outcome.tolist() == expected_ratings.tolist()
        assert "(Strongly disagree to Strongly agree)" in str(data.column_summaries[0])
        assert set(data.subgroup) == set(REGIONS)
    reversed_levels = {"rating": AGREEMENT_SCALE[::-1]}
    data = read_data(path, outcome="rating", missing=[8], levels=reversed_levels)
    assert data.outcome.tolist() == (6 - expected_ratings).tolist()


def test_levels_match_normalized_labels_and_an_unlisted_label_is_rejected():
    frame = pd.DataFrame({"text": list("abcd"), "outcome": ["none", " A LOT", "Some.", "Other"]})
    levels = {"outcome": ["None", "Some", "A lot"]}
    assert read_data(frame, levels=levels, missing=["other"]).outcome.tolist() == [1, 3, 2]
    with pytest.raises(cc.InputError, match="'Other' in row 4"):
        read_data(frame, levels=levels)
    with pytest.raises(cc.InputError, match=r"data.levels"):
        read_data(frame)
